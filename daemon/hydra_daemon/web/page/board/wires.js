// Draws the links between tasks as SVG paths. `at` is a Map from each task's id to its place.

import { h, memo } from "../dom.js";
import { NODE } from "./layout.js";

/**
 * Describes the links for which `isWanted(id, otherId)` holds. A click on an arrow chooses the task that it
 * points at.
 */
export function wires(tasks, at, chosen, isWanted) {
  const all = [...tasks.values()];
  const arrows = all.flatMap(({ taskId, after }) =>
    after.filter((other) => isWanted(taskId, other)).map((other) => arrow(other, taskId, at, chosen)),
  );
  const parts = Map.groupBy(
    all.filter((task) => task.parent && isWanted(task.taskId, task.parent)),
    (task) => task.parent,
  );
  const trees = [...parts].map(([id, children]) =>
    h("path.parent", {
      key: id,
      d: tree(
        at.get(id),
        children.map((task) => at.get(task.taskId)),
      ),
    }),
  );
  return [trees, arrows];
}

function arrow(earlier, id, at, chosen) {
  const [from, to] = [at.get(earlier), at.get(id)];
  const isChosen = chosen === earlier || chosen === id;
  return memo("path", `${earlier} ${id}`, [from.x, from.y, to.x, to.y, isChosen], () => {
    const d = route(rightOf(from), { x: to.x - 2, y: to.y + NODE.height / 2 });
    return h("path.after", { d, class: isChosen && "chosen", "data-task": id });
  });
}

/** Returns the path from a parent to its parts: one vertical line, with a branch for each row. */
function tree(parent, children) {
  const foot = footOf(parent);
  const rows = Map.groupBy(children, (child) => child.y - 12);
  const branches = [...rows].map(([y, row]) => {
    const xs = row.map((child) => child.x + 24);
    return `M${Math.min(foot.x, ...xs)},${y} H${Math.max(foot.x, ...xs)} ${xs.map((x) => `M${x},${y} v12`).join(" ")}`;
  });
  return `M${foot.x},${Math.min(foot.y, ...rows.keys())} V${Math.max(foot.y, ...rows.keys())} ${branches.join(" ")}`;
}

export function draggedWire(from, { kind, to, refusal }) {
  const d =
    kind === "after"
      ? `M${point(rightOf(from))} ${curve(rightOf(from), to)}`
      : `M${point(footOf(from))} L${point(to)}`;
  return h("path", { key: "in hand", d, class: `${kind} in-hand${refusal ? " refused" : ""}` });
}

const rightOf = ({ x, y }) => ({ x: x + NODE.width, y: y + NODE.height / 2 });
const footOf = ({ x, y }) => ({ x: x + 24, y: y + NODE.height });
const point = ({ x, y }) => `${x},${y}`;

/**
 * Returns an arrow's path. One that passes other tasks runs between the rows, or it would seem to come from
 * the last of them.
 */
function route(from, to) {
  if (to.x - from.x < NODE.width + 64) return `M${point(from)} ${curve(from, to)}`;
  const y = to.y + (to.y > from.y ? -1 : 1) * (NODE.height / 2 + (to.y > from.y ? 22 : 10));
  const [entry, exit] = [
    { x: from.x + 52, y },
    { x: to.x - 52, y },
  ];
  return `M${point(from)} ${curve(from, entry)} H${exit.x} ${curve(exit, to)}`;
}

function curve(from, to) {
  const bend = Math.max(32, Math.min(Math.abs(to.x - from.x) / 2, 120));
  return `C${from.x + bend},${from.y} ${to.x - bend},${to.y} ${point(to)}`;
}

export function arrowhead() {
  const size = { markerWidth: 10, markerHeight: 10, refX: 8, refY: 5, markerUnits: "userSpaceOnUse" };
  return h("marker", { id: "arrowhead", orient: "auto", ...size }, h("path", { d: "M0,0 L10,5 L0,10 z" }));
}
