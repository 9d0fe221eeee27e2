// The edits that make tasks and link them, whether they are drawn or chosen in the inspector.

import { knownDirectories } from "../forms/settings.js";
import { afterDrawing, toast } from "../state.js";
import { create, edit, shownBoard } from "./editing.js";
import { lineage, mayFollow, mayJoin } from "./links.js";
import { reveal } from "./viewport.js";

/** What one that has no parent takes from the task that it is to come after. */
const LIKEWISE = [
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

/** A link's `kind` is "after", for a task that is to come after `from`, or "parent", for a part of it. */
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
    ...Object.fromEntries(LIKEWISE.map((name) => [name, from[name]])),
  };
}

/** With no `fromId`, the task becomes a part of nothing. */
export function link(kind, fromId, id) {
  const { tasks } = shownBoard();
  const [from, task] = [tasks.get(fromId), tasks.get(id)];
  const refusal = from && refusals(kind, task)(from);
  if (refusal) return toast(`${refusal}, so no link was made.`);
  if (kind === "after") return from && edit({ [id]: { after: [...task.after, fromId] } });
  const inherited = (each) => lineage(tasks, each.taskId).find(({ cwd }) => cwd)?.cwd ?? null;
  // The daemon sees to the directory of a task that it knows.
  const cwd = task.isNew && { cwd: from && inherited(from) === inherited(task) ? null : inherited(task) };
  edit({ [id]: { parent: from?.taskId ?? null, ...cwd } });
}

export function takesParts(task) {
  return Boolean(task.counts) || (!task.run && (task.status === "draft" || "status" in task.edits));
}

/** A function that says why `task` cannot be linked so to another, or null if it can. */
export function refusals(kind, task) {
  const isSound = (kind === "after" ? mayFollow : mayJoin)(shownBoard().tasks, task.taskId);
  return (from) => {
    if (!isSound(from.taskId)) return "That would make a cycle";
    if (from.isRemoved || task.isRemoved) return "It is to be removed";
    if (kind === "after") return task.after.includes(from.taskId) ? "It comes after that already" : null;
    if (task.parent === from.taskId) return null;
    return task.run ? "Work on it has begun" : takesParts(from) ? null : "That does work of its own";
  };
}
