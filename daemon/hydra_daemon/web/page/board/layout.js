// Works out where each task stands on the board. It is pure.
//
// A task's parts stand below it, indented. Among siblings, what comes later stands further right, and groups
// that have no link between them are packed in rows. All rows line up, so links can run between them.

import { childrenOf, lineage, reach, reversed, successors } from "./links.js";

export const NODE = { width: 224, height: 64 };
export const CELL = { width: NODE.width + 56, height: NODE.height + 32 };

const INDENT = 48;
const WIDTH_TO_HEIGHT = 2;

/** Returns a Map from each id to `{x, y}`. A task with a position of its own takes its parts along. */
export function layOut(tasks) {
  const [children, before, offsets] = [childrenOf(tasks), amongSiblings(tasks), new Map()];

  /** Returns the size of a task with all its parts, and notes each part's offset from it. */
  function measure(id) {
    if (!children.has(id)) return CELL;
    const ids = children.get(id).map((task) => task.taskId);
    const groups = linkedGroups(ids, before).map((group) => inColumns(group, before, measure));
    const { boxes, width, height } = inRows(groups);
    for (const box of boxes) offsets.set(box.id, id ? { x: box.x + INDENT, y: box.y + CELL.height } : box);
    return { width: width + INDENT, height: height + CELL.height };
  }

  const places = new Map();
  const pinned = [...tasks.values()].map((task) => task.position).filter(Boolean);
  function place(parent, origin) {
    for (const { taskId, position } of children.get(parent) ?? []) {
      const { x, y } = offsets.get(taskId);
      places.set(taskId, position ?? clearOf(pinned, places, { x: origin.x + x, y: origin.y + y }));
      place(taskId, places.get(taskId));
    }
  }

  measure(null);
  place(null, { x: 0, y: 0 });
  return places;
}

/** Returns, for each task, the siblings that it or one of its parts comes after. */
function amongSiblings(tasks) {
  const before = new Map([...tasks.keys()].map((id) => [id, new Set()]));
  for (const task of tasks.values()) {
    for (const other of task.after) {
      const [mine, theirs] = [task.taskId, other].map((id) => lineage(tasks, id).reverse());
      const fork = mine.findIndex((each, level) => each !== theirs[level]);
      if (theirs[fork]) before.get(mine[fork].taskId).add(theirs[fork].taskId);
    }
  }
  return before;
}

/** Divides siblings into the groups that links connect. */
function linkedGroups(ids, before) {
  const siblings = new Set(ids);
  const links = ids.flatMap((id) =>
    [...before.get(id)].filter((other) => siblings.has(other)).map((other) => [id, other]),
  );
  const next = successors([...links, ...reversed(links)]);
  const groupOf = new Map();
  for (const id of ids) if (!groupOf.has(id)) for (const each of reach(next, id)) groupOf.set(each, id);
  return [...Map.groupBy(ids, (id) => groupOf.get(id)).values()];
}

/**
 * Places each task of a group one column beyond all that it comes after, and as nearly level with the first
 * of those as there is room for.
 */
function inColumns(ids, before, measure) {
  const [boxes, unseen, columns] = [new Map(), new Set(ids), []];
  function add(id) {
    if (!unseen.delete(id)) return;
    for (const other of before.get(id)) add(other);
    const earlier = [...before.get(id)].map((other) => boxes.get(other)).filter(Boolean);
    const rank = Math.max(-1, ...earlier.map((box) => box.rank)) + 1;
    const column = (columns[rank] ??= { width: 0, height: 0 });
    const y = Math.max(column.height, earlier.length && Math.min(...earlier.map((box) => box.y)));
    const { width, height } = measure(id);
    Object.assign(column, { width: Math.max(column.width, width), height: y + height });
    boxes.set(id, { id, rank, y });
  }
  ids.forEach(add);
  let width = 0;
  for (const column of columns) [column.x, width] = [width, width + column.width];
  const placed = [...boxes.values()].map((box) => ({ ...box, x: columns[box.rank].x }));
  return { boxes: placed, width, height: Math.max(...columns.map((column) => column.height)) };
}

/** Packs the groups into rows, so that the whole is about twice as wide as it is high. */
function inRows(groups) {
  const area = groups.reduce((sum, group) => sum + group.width * group.height, 0);
  const room = Math.max(Math.sqrt(area * WIDTH_TO_HEIGHT), ...groups.map((group) => group.width));
  const all = { boxes: [], width: 0, height: 0 };
  let [x, y] = [0, 0];
  for (const group of groups) {
    if (x + group.width > room) [x, y] = [0, all.height];
    all.boxes.push(...group.boxes.map((box) => ({ id: box.id, x: box.x + x, y: box.y + y })));
    x += group.width;
    Object.assign(all, { width: Math.max(all.width, x), height: Math.max(all.height, y + group.height) });
  }
  return all;
}

/** Returns the point, moved down until it is free of pinned tasks and of tasks that gave way to them. */
function clearOf(pinned, places, { x, y }) {
  const covers = (other) => Math.abs(other.x - x) < NODE.width + 8 && Math.abs(other.y - y) < NODE.height + 8;
  while (pinned.length && (pinned.some(covers) || [...places.values()].some(covers))) y += CELL.height;
  return { x, y };
}
