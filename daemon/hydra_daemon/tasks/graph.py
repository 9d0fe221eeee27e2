"""All tasks and their links, as a value that never changes.

Each task has two moments, its beginning and its end, and every link puts one moment before another:

    a task begins after its parent has begun, and after each of its dependencies has ended;
    it ends after it has begun, and after each of its children has ended.

So one order of those moments serves for whatever a task takes from its parent, its children or its
dependencies, and a cycle of any sort is a cycle among the moments.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from hydra_daemon.base.names import id_with_prefix
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.tasks.stored_task import LIMITS, StoredTask

Moment = tuple[str, bool]
"""A task's id, and whether this is the task's end rather than its beginning."""


class Cycle(HydraError):
    """The links would make a task wait for itself."""


@dataclass(frozen=True, slots=True)
class Shape:
    """What follows from the links alone, and so can be reused while no link changes."""

    children: Mapping[str, list[str]]
    """The ids of each parent's children, by the parent's id."""
    moments: list[Moment]
    """All moments, each after every moment that it waits for."""


class Graph:
    def __init__(self, tasks: Mapping[str, StoredTask], shape: Shape | None = None) -> None:
        """Takes the tasks by id, oldest first. Raises `Cycle` if their links make one."""
        self.tasks = tasks
        self.shape = shape or _shape_of(tasks)

    def __getitem__(self, task_id: str) -> StoredTask:
        return self.tasks[task_id]

    def __iter__(self) -> Iterator[StoredTask]:
        return iter(self.tasks.values())

    def updated(self, changed: Iterable[StoredTask]) -> "Graph":
        """Returns the graph with these tasks replaced. They must not differ in `parent` or `after`."""
        different = {task.id: task for task in changed if task != self.tasks[task.id]}
        return Graph({**self.tasks, **different}, self.shape) if different else self

    # Finding

    @cached_property
    def _by_name(self) -> dict[str, StoredTask]:
        return {task.name.lower(): task for task in self}

    def look_up(self, name: str) -> StoredTask | None:
        """Finds a task by its name, its id or the beginning of its id."""
        found = self.tasks.get(name) or self._by_name.get(name.lower())
        return found or self.tasks.get(id_with_prefix(name, self.tasks) or "")

    def find(self, name: str) -> StoredTask:
        """Does the same as `look_up`, but raises an error for the user if there is no such task."""
        if task := self.look_up(name):
            return task
        hint = did_you_mean(name, (task.name for task in self)) or " See `hydra tasks`."
        raise HydraError(f"There is no task {one_line(name, 80)!r}.{hint}")

    def task_of(self, name: str | None, run_id: str | None) -> StoredTask | None:
        """Returns the task that a run or its session names, if the run is still that task's."""
        task = self._by_name.get((name or "").lower())
        return task if task and task.run == run_id else None

    def names(self, ids: Iterable[str]) -> list[str]:
        return [self.tasks[each].name for each in ids]

    # Relatives

    def is_leaf(self, task: StoredTask) -> bool:
        """Returns whether the task has no children. Only such a task does work."""
        return task.id not in self.shape.children

    def children(self, task: StoredTask) -> list[StoredTask]:
        return [self.tasks[each] for each in self.shape.children.get(task.id, ())]

    def parts(self, task: StoredTask) -> list[StoredTask]:
        """Returns the children that the task waits for. Proposals count only if it has no other children."""
        children = self.children(task)
        return [each for each in children if not each.proposed] or children

    def lineage(self, task: StoredTask) -> list[StoredTask]:
        """Returns the task, its parent, and so on to the top-level task."""
        found = [task]
        while parent := found[-1].parent:
            found.append(self.tasks[parent])
        return found

    def newest(self) -> StoredTask:
        return next(reversed(list(self.tasks.values())))

    def top(self, task: StoredTask) -> StoredTask:
        return self.lineage(task)[-1]

    def family(self, task: StoredTask) -> list[StoredTask]:
        """Returns the task and all the tasks beneath it."""
        found = [task]
        for member in found:
            found += self.children(member)
        return found

    def leaves(self, task: StoredTask) -> list[StoredTask]:
        """Returns the leaves beneath the task, or the task itself if it is a leaf."""
        return [each for each in self.family(task) if self.is_leaf(each)]

    def dependencies(self, task: StoredTask) -> list[StoredTask]:
        """Returns the tasks that this task, or one of its ancestors, comes after."""
        ids = (task_id for each in self.lineage(task) for task_id in each.after)
        return [self.tasks[task_id] for task_id in dict.fromkeys(ids)]

    def dependents(self, tasks: Iterable[StoredTask]) -> list[StoredTask]:
        """Returns the other tasks that have one of these in their own `after`."""
        ids = {task.id for task in tasks}
        return [each for each in self if each.id not in ids and not ids.isdisjoint(each.after)]

    # What is inherited

    def nearest(self, task: StoredTask, field: str) -> Any:
        """Returns the task's `priority`, `cwd` or `into`, or else that of the nearest ancestor with one."""
        return next(
            (value for each in self.lineage(task) if (value := getattr(each, field)) is not None), None
        )

    def settings(self, task: StoredTask) -> dict[str, Any]:
        """Returns the task's own and inherited settings, without the limits."""
        found: dict[str, Any] = {}
        for each in reversed(self.lineage(task)):
            found |= {name: value for name, value in each.settings.items() if name not in LIMITS}
        return found

    def signature(self, task: StoredTask) -> str:
        """Returns a hash that is the same for tasks which one bad setting would break alike."""
        setting = [self.nearest(task, "cwd"), self.nearest(task, "into"), self.settings(task)]
        return hashlib.sha256(json.dumps(setting, sort_keys=True).encode()).hexdigest()[:16]


def _shape_of(tasks: Mapping[str, StoredTask]) -> Shape:
    children: dict[str, list[str]] = {}
    order = TopologicalSorter[Moment]()
    for task in tasks.values():
        order.add((task.id, False), *((each, True) for each in task.after))
        order.add((task.id, True), (task.id, False))
        if task.parent:
            children.setdefault(task.parent, []).append(task.id)
            order.add((task.id, False), (task.parent, False))
            order.add((task.parent, True), (task.id, True))
    try:
        return Shape(children, list(order.static_order()))
    except CycleError as error:
        raise Cycle(f"That would make a cycle: {_path(error.args[1][::-1], tasks)}.") from None


def _path(cycle: list[Moment], tasks: Mapping[str, StoredTask]) -> str:
    """Describes a cycle in words. Each moment in `cycle` waits for the next."""
    words = {(False, True): "comes after", (False, False): "is part of", (True, True): "waits for its part"}
    return ", ".join(
        f"{tasks[first].name} {words[is_end, waits_for_an_end]} {tasks[second].name}"
        for (first, is_end), (second, waits_for_an_end) in pairwise(cycle)
        if (is_end, waits_for_an_end) in words
    )
