// The pointer on the board: panning, pinching, moving a task, and drawing a link.

import { removeTask } from "../forms/tasks.js";
import { changed } from "../state.js";
import { edit, select, selectedTask, shownBoard } from "./editing.js";
import { NODE } from "./layout.js";
import { addTask, link, refusals } from "./linking.js";
import { family, lineage } from "./links.js";
import { onBoard, panBy, places, zoomBy } from "./viewport.js";

const LEAST_DRAG = 5;
const GRID = 8;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/**
 * The drag that is under way, or null. While a task is moved, it has the task's `id`, the ids that are
 * `moving` with it, and how far, `by`. While a link is drawn, it has `id`, `kind`, `to`, `target` and
 * `refusal`.
 */
export let drag = null;

const pointers = new Map();
/** Where and on what the one pointer went down. It is null during a pinch. */
let press = null;

const pointOf = (event) => ({ x: event.clientX, y: event.clientY });
const idAt = (element) => element?.closest("[data-task]")?.dataset.task;
const taskOf = (id) => shownBoard().tasks.get(id);

export const gestures = {
  onpointerdown(event) {
    if (event.button > 1) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, pointOf(event));
    const [id, kind] = [idAt(event.target), event.target.dataset.link];
    const grabs = event.button === 0 && Boolean(event.target.closest(".node"));
    press =
      pointers.size === 1 ? { id, kind, grabs, start: pointOf(event), from: onBoard(pointOf(event)) } : null;
    show(null);
  },

  onpointermove(event) {
    const [before, now] = [pointers.get(event.pointerId), pointOf(event)];
    if (!before) return;
    pointers.set(event.pointerId, now);
    if (pointers.size > 1) return pinch(event.pointerId, before, now);
    if (!press || !(press.hasMoved ||= distance(press.start, now) >= LEAST_DRAG)) return;
    if (!press.grabs) panBy(now.x - before.x, now.y - before.y);
    else show(press.kind ? linkDrag(now) : taskDrag(now));
  },

  onpointerup(event) {
    pointers.delete(event.pointerId);
    if (press && !press.hasMoved) select(press.id);
    else if (drag && taskOf(drag.id)) (drag.kind ? finishLink : finishMove)(drag, event);
    endGesture();
  },

  onpointercancel(event) {
    pointers.delete(event.pointerId);
    endGesture();
  },

  ondblclick(event) {
    const { x, y } = onBoard(pointOf(event));
    if (!idAt(elementAt(event)))
      addTask({ position: snapped({ x: x - NODE.width / 2, y: y - NODE.height / 2 }) });
  },

  /** A pinch on a touchpad comes as the wheel with Ctrl. */
  onwheel(event) {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey)
      zoomBy(2 ** (-Math.max(-30, Math.min(event.deltaY, 30)) / 100), pointOf(event));
    else panBy(-event.deltaX, -event.deltaY);
  },

  onkeydown({ key }) {
    if (key === "Escape") endGesture();
    else if (key === "Delete" && selectedTask()) removeTask(selectedTask());
    else if (key in ARROWS) panBy(...ARROWS[key].map((sign) => sign * 60));
  },
};

function show(gesture) {
  drag = gesture;
  changed();
}

function endGesture() {
  press = null;
  show(null);
}

function elementAt({ x, y }) {
  return document.elementFromPoint(x, y);
}

/** Returns the drag of a task that has been moved to the point. */
function taskDrag(point) {
  const { id, from } = press;
  const { tasks } = shownBoard();
  // A part goes along, unless it has a position of its own.
  const leader = (each) => lineage(tasks, each).find((task) => task.taskId === id || task.position).taskId;
  const moving =
    drag?.moving ??
    new Set(
      family(tasks, id)
        .map((task) => task.taskId)
        .filter((each) => leader(each) === id),
    );
  return { id, moving, by: difference(onBoard(point), from) };
}

/** Returns the drag of a link that has been drawn to the point. */
function linkDrag(point) {
  const { id, kind } = press;
  const target = idAt(elementAt(point)?.closest(".node"));
  const judge = () =>
    target && taskOf(id) && taskOf(target) ? refusals(kind, taskOf(target))(taskOf(id)) : null;
  const refusal = target === id ? null : drag && drag.target === target ? drag.refusal : judge();
  return { id, kind, to: onBoard(point), target, refusal };
}

/** Links to the task under the pointer, or to a new task if the link was dropped on empty space. */
function finishLink({ id, kind, to, target }, event) {
  if (target === id || !elementAt(event)?.closest(".canvas")) return;
  if (!taskOf(target)) {
    const corner = kind === "after" ? { x: to.x, y: to.y - NODE.height / 2 } : { x: to.x - 24, y: to.y };
    return addTask({ kind, from: taskOf(id), position: snapped(corner) });
  }
  link(kind, id, target);
}

function finishMove({ id, by }) {
  const { x, y } = places().get(id);
  edit({ [id]: { position: snapped({ x: x + by.x, y: y + by.y }) } });
}

function pinch(pointerId, before, now) {
  const [, other] = [...pointers].find(([id]) => id !== pointerId);
  panBy((now.x - before.x) / 2, (now.y - before.y) / 2);
  zoomBy(distance(now, other) / (distance(before, other) || 1), {
    x: (now.x + other.x) / 2,
    y: (now.y + other.y) / 2,
  });
}

const difference = (a, b) => ({ x: a.x - b.x, y: a.y - b.y });
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const snapped = ({ x, y }) => ({ x: Math.round(x / GRID) * GRID, y: Math.round(y / GRID) * GRID });
