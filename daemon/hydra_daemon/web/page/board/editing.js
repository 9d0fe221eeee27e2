// This tab's unsaved edits of the board: making them, keeping them across a reload, and saving them.

import { Lost, request } from "../connection.js";
import { LABELS, withFieldLabels } from "../forms/fields.js";
import { keep, recall } from "../kept.js";
import { addressOf, go } from "../routes.js";
import { changed, notify, state } from "../state.js";
import { afterSaving, asRequest, byId, contentsOf, overlaid, same, withoutFulfilled } from "./draft.js";

const STORAGE_KEY = "board.1";

// `sent` is a save whose outcome is not known yet: its idempotency key, and how many steps it had.
let draft = recall(STORAGE_KEY, { steps: [], seen: {}, sent: null });
/** The steps that Undo has taken back, for Redo. */
let undone = [];
let shown = {};

export const saving = { busy: false, problem: "" };

export const hasEdits = () => draft.steps.length > 0;
export const canUndo = () => hasEdits() && !saving.busy;

/** Returns the board with the edits, as `overlaid` gives it. It is the same object until either changes. */
export function shownBoard() {
  const saved = state.board?.tasks;
  if (shown.saved !== saved || shown.draft !== draft) {
    shown = { saved, draft, ...overlaid(saved ?? new Map(), draft.steps, draft.seen) };
  }
  return shown;
}

export function selectedTask() {
  const { tasks } = shownBoard();
  const { view, id } = state.route;
  if (view === "board" && id) return tasks.get(id) ?? [...tasks.values()].find((task) => task.name === id);
}

export function select(id) {
  go(addressOf("board", id));
}

/**
 * Adds one step, which gives new values by task id and field. With `typing` it may merge with the last step.
 * With `afresh` its changes begin from what is saved now, which settles their conflicts.
 */
export function edit(valuesByTask, { typing = false, afresh = false } = {}) {
  const { tasks, saved } = shownBoard();
  const seen = { ...draft.seen };
  const step = Object.entries(valuesByTask).flatMap(([task, values]) => {
    const concerned = Object.keys(values).length ? [task, values.parent] : [];
    for (const id of concerned) if (saved.has(id)) seen[id] = editable(saved.get(id));
    return Object.entries(values).map(([field, value]) => {
      const pending = !afresh && tasks.get(task)?.edits[field];
      const base = (pending ? pending.base : saved.get(task)?.[field]) ?? null;
      const isRemoval = field === "exists" && base && !value;
      return { task, field, value, base, ...(isRemoval && { contents: contentsOf(saved, task) }) };
    });
  });
  // Undo takes back all that was typed into one field, and not a letter.
  const last = draft.steps.length > (draft.sent?.count ?? 0) ? draft.steps.at(-1) : [];
  const goesOn =
    typing && last[0]?.typing && last[0].task === step[0].task && last[0].field === step[0].field;
  const steps = [...draft.steps.slice(0, goesOn ? -1 : undefined), typing ? [{ ...step[0], typing }] : step];
  undone = [];
  saving.problem = "";
  update({ steps, seen });
}

/** Returns the fields from which the task could be made again. */
function editable(task) {
  const fields = Object.keys(LABELS).filter(
    (field) => task[field] != null && !["status", "into"].includes(field),
  );
  return { ...task.settings, ...Object.fromEntries(fields.map((field) => [field, task[field]])) };
}

/** Adds a task and selects it. The page chooses the id, so that it is the same before and after the Save. */
export function create(values) {
  const id = `k-${crypto.randomUUID().slice(-12)}`;
  edit({ [id]: { ...values, exists: true } });
  select(id);
}

/** Settles the conflict in one field, with this tab's value or with the saved one. */
export function resolve(task, field, keepMine) {
  const { mine, theirs } = task.conflicts[field];
  const again = task.isGone && keepMine && editable(task);
  edit({ [task.taskId]: { ...again, [field]: keepMine ? mine : theirs } }, { afresh: true });
}

export function undo() {
  if (!canUndo()) return;
  undone.push(draft.steps.at(-1));
  const steps = draft.steps.slice(0, -1);
  saving.problem = "";
  update({ steps, sent: draft.sent && { ...draft.sent, count: Math.min(draft.sent.count, steps.length) } });
}

export function redo() {
  if (undone.length) update({ steps: [...draft.steps, undone.pop()] });
}

/** Discards all edits. That is a step like any other, so that Undo brings them back. */
export function discard() {
  const { tasks, saved } = shownBoard();
  function asSaved({ taskId, isNew, edits }) {
    if (!saved.has(taskId)) return { exists: isNew ? false : null };
    return Object.fromEntries(Object.keys(edits).map((field) => [field, saved.get(taskId)[field] ?? null]));
  }
  edit(Object.fromEntries([...tasks.values()].map((task) => [task.taskId, asSaved(task)])), { afresh: true });
}

/** Saves the edits, and shows the problem if that fails. */
export async function save() {
  try {
    await requireSaved();
  } catch (error) {
    saving.problem = withFieldLabels(error.message);
    if (state.route.view !== "board") notify(saving.problem, { problem: true });
    changed();
  }
}

/** Saves the edits, and throws unless all of them were saved. */
export async function requireSaved() {
  if (saving.busy) throw new Error("The board is still being saved.");
  if (!hasEdits()) return;
  Object.assign(saving, { busy: true, problem: "" });
  changed();
  try {
    if (draft.sent || !state.board) await fetchBoard();
    await send();
  } finally {
    await fetchBoard().catch(() => {}); // If this fails, the next fetch will do.
    saving.busy = false;
    changed();
  }
}

async function send() {
  const { tasks } = shownBoard();
  refuse(
    tasks,
    (task) => Object.keys(task.conflicts).length,
    "Somebody else has changed what you edited. Choose first.",
  );
  refuse(tasks, (task) => !task.isRemoved && same("title", task.title, null), "A task has no title.");
  const sent = { key: crypto.randomUUID(), count: draft.steps.length };
  update({ sent });
  try {
    notify(
      (await request("save-board", { ...asRequest(tasks), idempotencyKey: sent.key })).remarks.join("\n"),
    );
  } catch (error) {
    if (error instanceof Lost)
      throw new Error("The connection is lost. Your edits are kept here: save them once it is back.");
    update({ sent: null });
    const named = [...tasks.values()].find((task) =>
      error.message.startsWith(`${task.name ?? likelyName(task)}: `),
    );
    if (named) select(named.taskId);
    throw error;
  }
}

/** Guesses the name that the daemon gives a new task, by which its refusal names the task. */
function likelyName({ title }) {
  return title
    .toLowerCase()
    .match(/[a-z0-9]+/g)
    ?.join("-");
}

/** Selects the first task that is at fault, if there is one, and throws. */
function refuse(tasks, isAtFault, why) {
  const task = [...tasks.values()].find(isAtFault);
  if (!task) return;
  select(task.taskId);
  throw new Error(`${why} Nothing was saved.`);
}

/**
 * Fetches the saved board, and drops the edits that it now has. A save of unknown outcome is asked about
 * first, so that the board which follows has that save if its key says that it was done.
 */
export async function fetchBoard() {
  const key = draft.sent?.key;
  const isSaved = key && (await request("check-key", { key })).status === "completed";
  const { revision, tasks } = await request("board");
  if (revision >= (state.board?.revision ?? 0)) state.board = { revision, tasks: byId(tasks) };
  if (isSaved && draft.sent?.key === key) {
    undone = [];
    saving.problem = "";
    update({ steps: afterSaving(draft.steps, draft.sent.count, state.board.tasks), sent: null });
  }
  // No step is dropped while a save is under way, since the save knows its steps by their number.
  if (hasEdits() && !draft.sent) update({ steps: withoutFulfilled(draft.steps, state.board.tasks) });
  changed();
}

function update(changes) {
  draft = { ...draft, ...changes };
  if (!hasEdits() && !undone.length) draft = { steps: [], seen: {}, sent: null };
  keep(STORAGE_KEY, draft);
  changed();
}
