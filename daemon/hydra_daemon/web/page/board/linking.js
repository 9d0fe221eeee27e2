// The edits that make tasks and link them, whether they are drawn or chosen in the inspector.

import { knownDirectories } from "../forms/settings.js";
import { afterDrawing, toast } from "../state.js";
import { create, edit, shownBoard } from "./editing.js";
import { lineage, mayFollow, mayJoin } from "./links.js";
import { reveal } from "./viewport.js";

/** The settings that a new task without a parent copies from the task that it is to come after. */
const COPIED_SETTINGS = [
  "agent",
  "allowedTools",
  "check",
  "effort",
  "model",
  "permissionMode",
  "protocol",
  "setup",
  "unattended",
];

/** Adds a task. With `kind` "after" it comes after `from`, and with "parent" it is a part of `from`. */
export function addTask({ kind, from, position = null } = {}) {
  create({ position, ...(from ? linkedTo(from, kind) : { cwd: knownDirectories()[0] }) });
  afterDrawing(() => {
    document.querySelector(".inspector [name=title]").focus();
    reveal();
  });
}

function linkedTo(from, kind) {
  if (kind === "parent") return { parent: from.taskId };
  if (from.parent) return { after: [from.taskId], parent: from.parent };
  return {
    after: [from.taskId],
    cwd: from.cwd,
    ...Object.fromEntries(COPIED_SETTINGS.map((name) => [name, from[name]])),
  };
}

/** Puts the task `id` after or under `fromId`, or says why not. Without `fromId` it loses its parent. */
export function link(kind, fromId, id) {
  const { tasks } = shownBoard();
  const [from, task] = [tasks.get(fromId), tasks.get(id)];
  const refusal = from && refusals(kind, task)(from);
  if (refusal) return toast(`${refusal}, so no link was made.`);
  if (kind === "after") return from && edit({ [id]: { after: [...task.after, fromId] } });
  const inherited = (each) => lineage(tasks, each.taskId).find(({ cwd }) => cwd)?.cwd ?? null;
  // The daemon sees to the directory of a task that it knows. A new task keeps the one that it had.
  const cwd = task.isNew && { cwd: from && inherited(from) === inherited(task) ? null : inherited(task) };
  edit({ [id]: { parent: from?.taskId ?? null, ...cwd } });
}

/** Returns whether the task can be given parts: it has some already, or its own work has not begun. */
export function takesParts(task) {
  return Boolean(task.counts) || (!task.run && (task.status === "draft" || "status" in task.edits));
}

/** Returns a function that says why `task` cannot be linked so to another task, or gives null if it can. */
export function refusals(kind, task) {
  const isSound = (kind === "after" ? mayFollow : mayJoin)(shownBoard().tasks, task.taskId);
  return (from) => {
    if (!isSound(from.taskId)) return "That would make a cycle";
    if (from.isRemoved || task.isRemoved) return "It is to be removed";
    if (kind === "after") return task.after.includes(from.taskId) ? "It comes after that already" : null;
    if (task.parent === from.taskId) return null;
    if (task.run) return "Work on it has begun";
    return takesParts(from) ? null : "That does work of its own";
  };
}
