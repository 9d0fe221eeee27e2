// This tab's unsaved edits of the board: making them, keeping them across a reload, and saving them.

import { Lost, request } from "../connection.js";
import { LABELS, inFormWords } from "../forms/fields.js";
import { keep, recall } from "../kept.js";
import { addressOf, go } from "../routes.js";
import { changed, notify, state } from "../state.js";
import { afterSaving, asRequest, byId, contentsOf, overlaid, same, withoutFulfilled } from "./draft.js";

const KEPT = "board.1";

// `sent` is a save whose outcome is not known yet: its idempotency key, and how many steps it had.
let draft = recall(KEPT, { steps: [], seen: {}, sent: null });
let undone = [];
let shown = {};

export const saving = { busy: false, problem: "" };

export const hasEdits = () => draft.steps.length > 0;
export const canUndo = () => hasEdits() && !saving.busy;

/** See `overlaid`. It is the same object until the board or the edits change. */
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

/** One step: for each task's id, its new values by field. With `afresh` they begin from what is saved now. */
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

/** What it takes to make the task again. */
function editable(task) {
  const fields = Object.keys(LABELS).filter(
    (field) => task[field] != null && !["status", "into"].includes(field),
  );
  return { ...task.settings, ...Object.fromEntries(fields.map((field) => [field, task[field]])) };
}

/** The page chooses the id, so that a task is the same one before and after its Save. */
export function create(values) {
  const id = `k-${crypto.randomUUID().slice(-12)}`;
  edit({ [id]: { ...values, exists: true } });
  select(id);
}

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

/** A step like any other, so that Undo brings the edits back. */
export function discard() {
  const { tasks, saved } = shownBoard();
  function asSaved({ taskId, isNew, edits }) {
    if (!saved.has(taskId)) return { exists: isNew ? false : null };
    return Object.fromEntries(Object.keys(edits).map((field) => [field, saved.get(taskId)[field] ?? null]));
  }
  edit(Object.fromEntries([...tasks.values()].map((task) => [task.taskId, asSaved(task)])), { afresh: true });
}

export async function save() {
  try {
    await requireSaved();
  } catch (error) {
    saving.problem = inFormWords(error.message);
    if (state.route.view !== "board") notify(saving.problem, { problem: true });
    changed();
  }
}

/** Throws unless all that was unsaved is saved. */
export async function requireSaved() {
  if (saving.busy) throw new Error("The board is still being saved.");
  if (!hasEdits()) return;
  Object.assign(saving, { busy: true, problem: "" });
  changed();
  try {
    if (draft.sent || !state.board) await fetchBoard();
    await send();
  } finally {
    await fetchBoard().catch(() => {}); // the next one, then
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

function likelyName({ title }) {
  return title
    .toLowerCase()
    .match(/[a-z0-9]+/g)
    ?.join("-");
}

function refuse(tasks, isAtFault, why) {
  const task = [...tasks.values()].find(isAtFault);
  if (!task) return;
  select(task.taskId);
  throw new Error(`${why} Nothing was saved.`);
}

/** The key is asked about first, so that the board which follows has the save if the key says so. */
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
  // Not while a save is under way, which knows its steps by their number.
  if (hasEdits() && !draft.sent) update({ steps: withoutFulfilled(draft.steps, state.board.tasks) });
  changed();
}

function update(changes) {
  draft = { ...draft, ...changes };
  if (!hasEdits() && !undone.length) draft = { steps: [], seen: {}, sent: null };
  keep(KEPT, draft);
  changed();
}
