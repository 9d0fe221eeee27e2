// Lays unsaved edits over the saved board, and finds their conflicts. It is pure.
//
// The edits are a list of steps, each of which Undo takes back whole. A step is a list of changes:
// `{task, field, base, value}`, where `base` is the saved value that the person began from. The field
// `exists` creates or removes a task, and with null gives up one that somebody else has removed.
//
// Nothing is ever merged into the steps: the saved board is simply replaced, and the two are laid over each
// other again. So somebody else's change shows at once in every field that has no edit, and a field whose
// saved value is no longer its `base` is a conflict.

import { parsed } from "../forms/fields.js";
import { family, lineage } from "./links.js";

const NEW_TASK = {
  title: "",
  description: "",
  status: "draft",
  parent: null,
  after: [],
  inherited: {},
  notes: [],
  denials: [],
};

/** The fields to which the daemon gives a value if a new task has none. */
const FILLED_IN = ["name", "status", "priority", "cwd", "into"];

/** Returns the daemon's tasks by id, with their settings as fields, and with ids in their links. */
export function byId(tasks) {
  const ids = new Map(tasks.map((task) => [task.name, task.taskId]));
  const linked = (task) => ({
    parent: ids.get(task.parent) ?? null,
    after: task.after.map((name) => ids.get(name)),
  });
  return new Map(
    tasks.map((task) => [task.taskId, { ...task, ...task.settings, ...linked(task), exists: true }]),
  );
}

/** Returns whether two values of the field mean the same to the daemon. */
export function same(field, one, other) {
  const plain = (value) =>
    JSON.stringify(field === "after" ? (value ?? []).toSorted() : parsed(field, value));
  return plain(one) === plain(other);
}

/** Returns the last change of each field, by task. */
function latest(steps) {
  const byTask = Map.groupBy(steps.flat(), (change) => change.task);
  return new Map(
    [...byTask].map(([id, changes]) => [id, Object.fromEntries(changes.map((each) => [each.field, each]))]),
  );
}

/**
 * Returns the board as it looks with the edits: the `tasks`, each with its pending `edits` and its
 * `conflicts` by field, and how many changes are `unsaved`. `seen` has each edited task as it was, for when
 * somebody else removes it. Such a task `isGone`; one that the edits create `isNew`, and one that they
 * remove, itself or with an ancestor, `isRemoved`.
 */
export function overlaid(saved, steps, seen) {
  const changes = latest(steps);
  const tasks = new Map();
  const stays = (own) => own.parent?.value && own.exists?.value !== false;
  const parents = new Set([...changes.values()].filter(stays).map((own) => own.parent.value));
  for (const id of new Set([...saved.keys(), ...changes.keys(), ...parents])) {
    const own = changes.get(id) ?? {};
    if (saved.has(id)) tasks.set(id, { ...saved.get(id) });
    else if (own.exists?.base === null && own.exists.value !== null)
      tasks.set(id, { ...NEW_TASK, taskId: id, isNew: true });
    else if (!own.exists && seen[id] && (parents.has(id) || Object.values(own).some(isWorthKeeping))) {
      tasks.set(id, { ...NEW_TASK, ...seen[id], taskId: id, isGone: true });
    }
  }
  for (const task of tasks.values()) applyChanges(Object.values(changes.get(task.taskId) ?? {}), task, tasks);
  for (const task of tasks.values())
    task.isRemoved = lineage(tasks, task.taskId).some((each) => each.exists === false);
  for (const task of tasks.values()) if (task.isRemoved && task.isNew) tasks.delete(task.taskId);
  for (const task of tasks.values()) {
    task.after = task.after.filter((id) => tasks.has(id));
    if (!tasks.has(task.parent)) task.parent = null;
    if (task.isRemoved) task.conflicts = {};
    const contents = task.exists === false && changes.get(task.taskId).exists.contents;
    if (contents && contents !== contentsOf(saved, task.taskId))
      task.conflicts.exists = { mine: false, theirs: true };
    task.unsaved = task.isNew || task.isRemoved || task.isGone ? 1 : Object.keys(task.edits).length;
  }
  return { tasks, unsaved: [...tasks.values()].reduce((sum, task) => sum + task.unsaved, 0) };
}

/** Returns a fingerprint of what removing the task takes. If that changes, the person is asked again. */
export function contentsOf(saved, id) {
  return JSON.stringify(
    family(saved, id).map((task) => [task.taskId, task.title, task.description, task.run]),
  );
}

function isWorthKeeping({ field, base, value }) {
  return field !== "position" && !same(field, base, value);
}

/** Applies one task's changes to it, and fills in its `edits` and its `conflicts`. */
function applyChanges(changes, task, tasks) {
  Object.assign(task, { edits: {}, conflicts: task.isGone ? { exists: { mine: true, theirs: null } } : {} });
  for (const { field, ...change } of changes) {
    // A link to a task that has been removed is gone on both sides.
    const [base, value] = [change.base, change.value].map((each) =>
      field === "after" ? each?.filter((id) => tasks.has(id)) : each,
    );
    const theirs = task[field];
    const differs = !same(field, value, theirs);
    if (differs && same(field, value, base)) continue; // The edit was taken back, and theirs has come since.
    task[field] = value; // The value is shown as it was typed, even if that means the same.
    if (differs) task.edits[field] = { base, value };
    if (differs && !task.isNew && !same(field, base, theirs)) task.conflicts[field] = { mine: value, theirs };
  }
}

/** Returns the params of `save-board`. */
export function asRequest(tasks) {
  const fields = (task) => Object.keys(task.edits).filter((field) => field !== "exists");
  const mine = (task) => Object.fromEntries(fields(task).map((field) => [field, parsed(field, task[field])]));
  const bases = (task) =>
    Object.fromEntries(fields(task).map((field) => [field, task.edits[field].base ?? null]));
  const {
    create = [],
    remove = [],
    edits = [],
  } = Object.groupBy(
    [...tasks.values()].filter((task) => task.unsaved),
    (task) => (task.isRemoved ? "remove" : task.isNew ? "create" : "edits"),
  );
  return {
    create: create.map((task) => ({ taskId: task.taskId, ...mine(task) })),
    edits: edits.map((task) => ({ task: task.taskId, set: mine(task), expected: bases(task) })),
    onlyNamed: true,
    remove: remove.filter((task) => !task.isGone).map((task) => task.taskId),
  };
}

/** Returns the steps that are left once the first `count` are saved, now based on what those saved. */
export function afterSaving(steps, count, saved) {
  const sent = latest(steps.slice(0, count));
  function rebased(change) {
    const { task, field } = change;
    const own = sent.get(task) ?? {};
    if (own[field]) return { ...change, base: parsed(field, own[field].value) };
    return own.exists && FILLED_IN.includes(field) ? { ...change, base: saved.get(task)?.[field] } : change;
  }
  return steps.slice(count).map((step) => step.map(rebased));
}

/** Drops the edits whose values the saved board now has, or they would come back with its next change. */
export function withoutFulfilled(steps, saved) {
  const changes = latest(steps);
  function isFulfilled({ task, field }) {
    const { base, value } = changes.get(task)[field];
    return saved.has(task) && !same(field, base, value) && same(field, value, saved.get(task)[field]);
  }
  return steps.map((step) => step.filter((change) => !isFulfilled(change))).filter((step) => step.length);
}
