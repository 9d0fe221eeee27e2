// Keeps which part of the board is in view. A point is `{x, y}`, either on the screen, as a pointer gives it,
// or on the board.

import { changed } from "../state.js";
import { selectedTask, shownBoard } from "./editing.js";
import { NODE, layOut } from "./layout.js";

const [SMALLEST, LARGEST] = [0.03, 2];
const MARGIN = 40;
const PAUSE_IN_ZOOMING = 200;

/**
 * The board's offset and scale. While a person zooms, the picture that was drawn at the scale `drawnAt` is
 * stretched, which is quicker than drawing it again.
 */
export const viewport = { x: MARGIN, y: MARGIN, scale: 1, drawnAt: 1 };

let redrawTimer;

let laidOut = {};

/** Returns where each task stands. The layout is reused while it can be, since most changes move nothing. */
export function places() {
  const { tasks } = shownBoard();
  if (laidOut.tasks !== tasks) {
    const shape = JSON.stringify(
      [...tasks.values()].map((task) => [task.taskId, task.parent, task.after, task.position]),
    );
    laidOut = { tasks, shape, places: shape === laidOut.shape ? laidOut.places : layOut(tasks) };
  }
  return laidOut.places;
}

const canvasRect = () => document.querySelector(".canvas")?.getBoundingClientRect();

/**
 * Returns the area in which a task's corner must be for it to show, or nearly. The area changes in steps, so
 * most of a pan draws nothing new.
 */
export function areaInView() {
  const step = 200 / viewport.drawnAt;
  const edge = (screen, offset, round) => round((screen - offset) / viewport.scale / step) * step;
  return {
    left: edge(0, viewport.x, Math.floor) - NODE.width,
    right: edge(innerWidth, viewport.x, Math.ceil),
    top: edge(0, viewport.y, Math.floor) - 2 * NODE.height,
    bottom: edge(innerHeight, viewport.y, Math.ceil) + NODE.height,
  };
}

/** Converts a point on the screen to a point on the board. */
export function onBoard({ x, y }) {
  const { left, top } = canvasRect();
  return { x: (x - left - viewport.x) / viewport.scale, y: (y - top - viewport.y) / viewport.scale };
}

export function panBy(x, y) {
  viewport.x += x;
  viewport.y += y;
  changed();
}

/** Zooms so that what is at `centre` on the screen stays there. */
export function zoomBy(factor, centre) {
  if (!canvasRect()) return;
  const { left, top, width, height } = canvasRect();
  const fixed = onBoard(centre ?? { x: left + width / 2, y: top + height / 2 });
  const before = viewport.scale;
  viewport.scale = clamp(SMALLEST, before * factor, LARGEST);
  clearTimeout(redrawTimer);
  if (Math.abs(Math.log2(viewport.scale / viewport.drawnAt)) > 1) redraw();
  else redrawTimer = setTimeout(redraw, PAUSE_IN_ZOOMING);
  panBy(fixed.x * (before - viewport.scale), fixed.y * (before - viewport.scale));
}

/** Draws the picture again at the present scale. */
function redraw() {
  viewport.drawnAt = viewport.scale;
  changed();
}

/** Pans and zooms so that the whole board is in view. */
export function fit() {
  if (!canvasRect() || !places().size) return;
  const { width, height } = canvasRect();
  const [across, down] = [extent("x", NODE.width), extent("y", NODE.height)];
  const scale = clamp(
    SMALLEST,
    Math.min((width - 2 * MARGIN) / across.size, (height - 2 * MARGIN) / down.size),
    1,
  );
  Object.assign(viewport, {
    scale,
    x: width / 2 - across.middle * scale,
    y: height / 2 - down.middle * scale,
  });
  redraw();
}

function extent(axis, length) {
  const starts = [...places().values()].map((place) => place[axis]);
  const [least, most] = [Math.min(...starts), Math.max(...starts) + length];
  return { size: most - least, middle: (least + most) / 2 };
}

/** Pans no further than it takes to show the chosen task. */
export function reveal() {
  const place = places().get(selectedTask()?.taskId);
  if (!canvasRect() || !place) return;
  const shift = (axis, length) => {
    const start = viewport[axis] + place[axis] * viewport.scale;
    return clamp(8, start, canvasRect()[length] - NODE[length] * viewport.scale - 8) - start;
  };
  panBy(shift("x", "width"), shift("y", "height"));
}

function clamp(least, value, most) {
  return Math.max(least, Math.min(value, most));
}
