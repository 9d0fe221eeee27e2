// Draws the board as a graph. To stay smooth with hundreds of tasks, it draws only those near the view,
// leaves out what is too small to read, and keeps what is being dragged on a layer above all that is still.

import { h, memo } from "../dom.js";
import { afterDrawing, state } from "../state.js";
import { drag, gestures } from "./gestures.js";
import { NODE } from "./layout.js";
import { takesParts } from "./linking.js";
import { badges, looks, search } from "./marks.js";
import { areaInView, fit, places, viewport } from "./viewport.js";
import { arrowhead, draggedWire, wires } from "./wires.js";

const TOO_SMALL_TO_READ = 0.3;
const NO_TASKS = new Set();

let hasBeenFitted = false;

export function canvas(tasks, chosen) {
  if (!hasBeenFitted) {
    hasBeenFitted = true;
    afterDrawing(fit);
  }
  const { x, y, scale, drawnAt } = viewport;
  const moving = drag?.moving ?? NO_TASKS;
  const area = areaInView();
  // A layer is sized by `zoom`, since the browser would keep a scaled layer as an image of its full size.
  const layer = (name, content) =>
    h(
      ".layer",
      {
        key: name,
        class: name,
        style: `translate: ${Math.round(x)}px ${Math.round(y)}px; scale: ${scale / drawnAt}`,
      },
      h("div", { style: `zoom: ${drawnAt}` }, content),
    );
  const inputs = [tasks, chosen, moving, state.sessions, search.text, ...Object.values(area)];
  const props = {
    tabindex: 0,
    role: "application",
    "aria-label": "Board. The list does the same by keyboard.",
  };
  return h(
    ".canvas",
    { ...props, ...gestures, class: drawnAt < TOO_SMALL_TO_READ && "far" },
    layer(
      "still",
      memo("div", "still", inputs, () => still(tasks, chosen, moving, area)),
    ),
    drag && layer("in-hand", drag.kind ? draggedLink() : draggedTasks(tasks, chosen)),
    !tasks.size && h("p.note.hint", "Double-click anywhere to add a task."),
    drag?.refusal && h("p.refusal", { role: "alert" }, drag.refusal),
  );
}

function still(tasks, chosen, moving, area) {
  /** Returns whether a task, or the link between two, is near the view and is not being dragged. */
  function isStill(id, other = id) {
    const [a, b] = [places().get(id), places().get(other)];
    const spans = (axis, least, most) =>
      Math.max(a[axis], b[axis]) >= least && Math.min(a[axis], b[axis]) <= most;
    return (
      !moving.has(id) &&
      !moving.has(other) &&
      spans("x", area.left, area.right) &&
      spans("y", area.top, area.bottom)
    );
  }
  return h(
    "div",
    h("svg.wires", arrowhead(), wires(tasks, places(), chosen, isStill)),
    nodes(tasks, places(), chosen, isStill),
  );
}

function draggedTasks(tasks, chosen) {
  const { moving, by } = drag;
  const at = new Map(places());
  for (const [id, { x, y }] of at) if (moving.has(id)) at.set(id, { x: x + by.x, y: y + by.y });
  const moves = (...ids) => ids.some((id) => moving.has(id));
  return [h("svg.wires", wires(tasks, at, chosen, moves)), nodes(tasks, at, chosen, moves)];
}

function draggedLink() {
  const [from, target] = [drag.id, drag.target].map((id) => places().get(id));
  const aim =
    target && target !== from && h(".aim", { class: drag.refusal && "refused", style: boxAt(target) });
  return [from && h("svg.wires", draggedWire(from, drag)), aim];
}

function nodes(tasks, at, chosen, isWanted) {
  const lookOf = looks();
  const wanted = [...tasks.values()].filter((task) => isWanted(task.taskId));
  return wanted.map((task) => node(task, lookOf(task), at.get(task.taskId), task.taskId === chosen));
}

function node(task, look, place, isChosen) {
  const canSplit = takesParts(task);
  return memo("div", task.taskId, [...Object.values(look), place.x, place.y, isChosen, canSplit], () =>
    h(
      ".node",
      {
        "data-task": task.taskId,
        "data-is": look.status,
        "data-mark": look.mark,
        "aria-current": isChosen && "true",
        class: !look.matches && "faint",
        title: look.title,
        style: look.colour + boxAt(place),
      },
      h("span.name", look.title),
      badges(look),
      h("span.port", { key: "after", "data-link": "after", title: "Drag to what comes after it" }),
      canSplit && h("span.port", { key: "parent", "data-link": "parent", title: "Drag to a part of it" }),
    ),
  );
}

function boxAt({ x, y }) {
  return `left: ${x}px; top: ${y}px; width: ${NODE.width}px; height: ${NODE.height}px`;
}
