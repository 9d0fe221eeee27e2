// The title, colour and badges of a task, which are the same in the graph and in the list.

import { h } from "../dom.js";
import { state } from "../state.js";
import { mentions, mostRelevant, sessionStatus } from "../triage.js";
import { badge } from "../views/parts.js";
import { cost } from "../words.js";

export const COLOURS = ["red", "orange", "yellow", "green", "teal", "blue", "purple", "pink", "grey"];

export const search = { text: "" };

export function titleOf(task) {
  return task.title.trim() || "Untitled";
}

/**
 * Returns a function from a task to its look. A look has only plain values, so that a task whose look is
 * unchanged need not be drawn again.
 */
export function looks() {
  const sessions = Map.groupBy(state.sessions, (session) => session.run ?? "");
  return (task) => {
    const session = mostRelevant(sessions.get(task.run));
    // "running" would only repeat the status.
    const live = session ? sessionStatus(session).replace(/^running$/, "alive") : landingStatus(task);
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

/** Returns how far a finished plan is on its way to the person's branch, or null for any other task. */
function landingStatus({ parent, name, status, into, commit, merged, refusal }) {
  if (parent || status !== "done" || !commit) return null;
  if (merged) return "merged";
  if (refusal) return "not_landed";
  return into === `hydra/${name}` ? "to_land" : null;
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
