// The board as a list: each task below its parent, with what it comes after.

import { h, memo } from "../dom.js";
import { addressOf } from "../routes.js";
import { empty } from "../views/parts.js";
import { someOf } from "../words.js";
import { childrenOf } from "./links.js";
import { badges, looks, titleOf } from "./marks.js";

export function list(tasks, chosen) {
  const [children, lookOf] = [childrenOf(tasks), looks()];
  const beneath = (parent, depth) =>
    (children.get(parent) ?? []).flatMap((task) => {
      const [look, parts] = [lookOf(task), beneath(task.taskId, depth + 1)];
      const after = someOf(
        task.after.map((id) => titleOf(tasks.get(id))),
        4,
      );
      return look.matches || parts.length
        ? [row(task.taskId, look, depth, after, task.taskId === chosen), ...parts]
        : [];
    });
  const rows = beneath(null, 0);
  const nothing = tasks.size
    ? empty("No task matches", "Clear the filter.")
    : empty("No tasks yet", "Press New task.");
  return h(".task-list", { role: "group", "aria-label": "Tasks", onkeydown }, rows.length ? rows : nothing);
}

function row(id, look, depth, after, isChosen) {
  return memo("a", id, [...Object.values(look), depth, after, isChosen], () =>
    h(
      "a.row.task",
      {
        href: addressOf("board", id),
        "aria-current": isChosen && "true",
        "data-mark": look.mark,
        style: `${look.colour} --depth: ${Math.min(depth, 6)}`,
      },
      h("span.name", look.title),
      badges(look),
      after && h("span.gist", `after ${after}`),
    ),
  );
}

/** Moves between rows. Enter on the chosen row jumps to the inspector, past what may be hundreds of rows. */
function onkeydown(event) {
  const { key, target } = event;
  const next = { ArrowDown: target.nextElementSibling, ArrowUp: target.previousElementSibling }[key];
  if (next) next.focus();
  else if (key === "Enter" && target.hasAttribute("aria-current"))
    document.querySelector(".inspector input")?.focus();
  else return;
  event.preventDefault();
}
