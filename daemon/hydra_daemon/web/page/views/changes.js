// What a task, a session's worktree or a kept worktree has changed, and what can be done with that.

import { h } from "../dom.js";
import { land, remove } from "../forms/results.js";
import { canLand, landTask } from "../forms/tasks.js";
import { addressOf, sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { diff } from "./diff.js";
import { action, excerpt, facts, reasonView } from "./parts.js";

export function changesView(id) {
  const { changes, outline, problem } = state.detail;
  const { title, where, back, buttons } = subject(id);
  return [
    h(
      "header.heading",
      h(".title", h("h1", title)),
      h(".buttons", back && h("a.button", { href: back }, "Back"), buttons),
      facts(where, changes && `from ${changes.base.slice(0, 10)}`),
    ),
    problem
      ? h(".callout", reasonView(problem))
      : changes
        ? diff(changes)
        : [h("p.note", "Loading the diff…"), excerpt("Its files", outline?.stat)],
  ];
}

/** Returns the heading's title, place, way back and buttons for the task, session or worktree `id`. */
function subject(id) {
  const task = state.board?.tasks.get(id);
  const session = state.sessions.find((each) => each.sessionId === id);
  const kept = state.keptWorktrees.find((each) => each.name === id);
  const landing = (onclick) => action("Land", onclick, { class: "primary" });
  if (task) {
    const buttons = canLand(task) && landing(() => landTask(task));
    return { title: task.title, where: task.branch ?? task.into, back: addressOf("board", id), buttons };
  }
  if (session) {
    const unfinished = !session.endedAt && session.activity === "working" && "is at work";
    const buttons =
      !session.run &&
      landing(() => land({ id, name: session.name, unfinished, then: sessionAddress(session) }));
    return { title: session.name, where: session.branch, back: sessionAddress(session), buttons };
  }
  const buttons = [
    landing(() => land({ id, name: id, then: "#/" })),
    action("Remove", () => remove({ id, name: id }), { id: "end" }),
  ];
  return { title: id, where: kept && `${kept.path}, on ${kept.branch}`, buttons: kept && buttons };
}
