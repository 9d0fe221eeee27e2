// Says how tasks are related, and which links would close a cycle. It is pure, and `tasks` is a Map by id.
//
// As in tasks/graph.py, each task has a beginning and an end, and every link puts one such moment before
// another. Unsaved links and somebody else's may form a cycle together, so nothing here relies on there being
// none.

/** Returns the task, its parent, and so on to the top. */
export function lineage(tasks, id) {
  const found = new Set();
  for (let task = tasks.get(id); task && !found.has(task); task = tasks.get(task.parent)) found.add(task);
  return [...found];
}

/** Returns the task and all its descendants. */
export function family(tasks, id) {
  return [...tasks.values()].filter((task) => lineage(tasks, task.taskId).includes(tasks.get(id)));
}

/** Groups the tasks by their parent's id. Those at the top, or in a cycle of parents, are under null. */
export function childrenOf(tasks) {
  return Map.groupBy(tasks.values(), (task) =>
    lineage(tasks, task.taskId).at(-1).parent ? null : task.parent,
  );
}

/** Returns a test of whether the task `id` may come after another. */
export function mayFollow(tasks, id) {
  const later = reach(successors(order(tasks)), beginning(id));
  return (other) => !later.has(end(other));
}

/** Returns a test of whether the task `id` may become a part of another. */
export function mayJoin(tasks, id) {
  const pairs = order(new Map(tasks).set(id, { ...tasks.get(id), parent: null }));
  const later = reach(successors(pairs), beginning(id));
  const earlier = reach(successors(reversed(pairs)), end(id));
  return (other) => !later.has(beginning(other)) && !earlier.has(end(other));
}

const beginning = (id) => `${id}<`;
const end = (id) => `${id}>`;

/** Returns the pairs of moments that the links put in order, each with the earlier first. */
function order(tasks) {
  return [...tasks.values()]
    .filter((task) => !task.isRemoved)
    .flatMap(({ taskId, parent, after }) => [
      [beginning(taskId), end(taskId)],
      ...after.map((other) => [end(other), beginning(taskId)]),
      ...(parent
        ? [
            [beginning(parent), beginning(taskId)],
            [end(taskId), end(parent)],
          ]
        : []),
    ]);
}

export const successors = (pairs) => Map.groupBy(pairs, ([from]) => from);
export const reversed = (pairs) => pairs.map((pair) => pair.toReversed());

/** Returns all that can be reached from `start`, itself included. `next` is a result of `successors`. */
export function reach(next, start) {
  const found = new Set([start]);
  for (const each of found) for (const [, to] of next.get(each) ?? []) found.add(to);
  return found;
}
