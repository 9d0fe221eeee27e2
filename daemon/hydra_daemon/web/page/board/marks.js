// How a task is shown alike on the board and in the list.

import { h } from "../dom.js";
import { state } from "../state.js";
import { foremost, mentions, standing } from "../triage.js";
import { badge } from "../views/parts.js";
import { cost } from "../words.js";

export const COLOURS = ["red", "orange", "yellow", "green", "teal", "blue", "purple", "pink", "grey"];

export const search = { text: "" };

export function titleOf(task) {
  return task.title.trim() || "Untitled";
}

/** A function from a task to its look: plain values, so that an unchanged one need not be drawn again. */
export function looks() {
  const sessions = Map.groupBy(state.sessions, (session) => session.run ?? "");
  return (task) => {
    const session = foremost(sessions.get(task.run));
    // "running" would only repeat the status.
    const live = session ? standing(session).replace(/^running$/, "alive") : whereItsWorkIs(task);
    const total = Object.values(task.counts ?? {}).reduce((sum, number) => sum + number, 0);
    return {
      title: titleOf(task),
      status: task.status,
      live,
      figure: total ? `${task.counts.done ?? 0}/${total}` : cost({ ...task, tokens: null }),
      colour: colourOf(task),
      mark: markOf(task),
      matches: !search.text || mentions([task.title, task.name, task.status, live, task.colour], search.text),
    };
  };
}

function whereItsWorkIs({ parent, name, status, into, commit, merged, refusal }) {
  if (parent || status !== "done" || !commit) return null;
  return merged ? "merged" : refusal ? "not_landed" : into === `hydra/${name}` ? "to_land" : null;
}

function colourOf({ colour }) {
  if (!colour) return "";
  return `--colour: ${/^#[0-9a-f]+$/i.test(colour) ? colour : `var(--paint-${colour.replace("gray", "grey")})`};`;
}

function markOf(task) {
  if (Object.keys(task.conflicts).length) return "conflict";
  return task.isRemoved ? "removed" : task.unsaved ? "unsaved" : null;
}

export function badges({ status, live, figure, mark }) {
  const last = mark ? h("span.mark", { "data-is": mark }, mark) : figure && h("span.figure", figure);
  return h("span.badges", badge(status), live && badge(live), last);
}
