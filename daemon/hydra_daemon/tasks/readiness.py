"""What follows from the graph as it stands: each parent's status, and what each task waits for.

One pass over the graph's moments (see graph.py) works it all out. At a task's beginning, its parent and its
dependencies are known, so its waits are. At its end, its children are known, so its status is.
"""

from collections import defaultdict
from collections.abc import Mapping

from hydra_daemon.base.text import some_of
from hydra_daemon.task_model import Status
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import NO_USAGE, StoredTask, Usage

SUSPECTS_TO_HOLD = 2
"""How many tasks must fail under the same settings, with none done since, to hold back the rest."""

_PRECEDENCE: tuple[Status, ...] = ("running", "queued", "stuck", "draft", "done", "cancelled")
"""A parent has the first of these statuses that one of its parts has."""


class Readiness:
    """The statuses and waits in one graph. Its tables are by task id."""

    def __init__(self, graph: Graph) -> None:
        self.status: dict[str, Status] = {}
        self.waits: dict[str, tuple[str, ...]] = {}
        """The dependencies that each task still waits for, those of its ancestors included."""
        self.held: dict[str, str] = {}
        """Why a queued task will not start unless a person acts."""
        self.with_gaps: set[str] = set()
        """The tasks that are cancelled, or have a cancelled part. A later task would lack that work."""
        self._graph = graph
        self._obstacles: dict[str, str | None] = {}
        """What holds each task back from outside: a dependency, or an ancestor's limit."""
        self._suspects = _suspects(graph)
        for task_id, is_end in graph.shape.moments:
            if is_end:
                self._end(graph[task_id])
            else:
                self._begin(graph[task_id])

    def is_ready(self, task: StoredTask) -> bool:
        """Returns whether the task is a queued leaf that waits for no other task, and is not held back."""
        is_free = task.status == "queued" and task.duty is None and self._graph.is_leaf(task)
        return is_free and not self.waits[task.id] and task.id not in self.held

    def suspicion(self, task: StoredTask) -> str | None:
        """Returns why the task's settings are thought to be at fault, if they are."""
        if self._suspects and (names := self._suspects.get(self._graph.signature(task))):
            return f"{some_of(names, 3)} failed one after another, and it has the same settings"
        return None

    def why_stuck(self, parent: StoredTask) -> str | None:
        parts = self._graph.parts(parent)
        stuck = [each.name for each in parts if self.status[each.id] == "stuck"]
        held = (f"{each.name} {self.held[each.id]}" for each in parts if each.id in self.held)
        return parent.spent or (
            f"{some_of(stuck, 5)} {'are' if stuck[1:] else 'is'} stuck" if stuck else next(held, None)
        )

    def _begin(self, task: StoredTask) -> None:
        own = tuple(each for each in task.after if self.status[each] != "done" or each in self.with_gaps)
        parent = self._graph[task.parent] if task.parent else None
        self.waits[task.id] = (*own, *self.waits[parent.id]) if parent else own
        from_above = parent and (self._obstacles[parent.id] or _spent(parent))
        self._obstacles[task.id] = from_above or next(filter(None, map(self._in_the_way, own)), None)

    def _end(self, task: StoredTask) -> None:
        obstacle, parts = self._obstacles[task.id], self._graph.parts(task)
        if parts:
            found = {self._as_a_part(each, holds_count=not obstacle) for each in parts}
            status = next(each for each in _PRECEDENCE if each in found)
        else:
            status = task.status
            if status == "queued" and not obstacle and (why := task.spent or self.suspicion(task)):
                obstacle = f"is held back: {why}"
        if status == "cancelled" or any(each.id in self.with_gaps for each in parts):
            self.with_gaps.add(task.id)
            status = "cancelled" if task.given_up and status == "done" else status
        self.status[task.id] = status
        if status == "queued" and obstacle:
            self.held[task.id] = obstacle

    def _as_a_part(self, task: StoredTask, *, holds_count: bool) -> Status:
        """Returns the status that a part counts as for its parent.

        A part that is held makes its parent stuck, unless the parent is held itself.
        """
        status = self.status[task.id]
        if status == "landing":
            return "running"
        return "stuck" if holds_count and task.id in self.held else status

    def _in_the_way(self, dependency: str) -> str | None:
        """Returns why an awaited task holds back its dependents, or None if it may yet get done."""
        name, status = self._graph[dependency].name, self.status[dependency]
        if dependency in self.held:
            return f"waits for {name}, which is held back"
        if status == "done":
            return f"waits for {name}, a part of which is cancelled"
        return f"waits for {name}, which is {status}" if status in ("stuck", "cancelled") else None


def usage_of_each(graph: Graph, live: Mapping[str, Usage]) -> dict[str, Usage]:
    """Returns what each task has spent, with all the tasks beneath it.

    `live` is the usage of the runs under way, by their tasks' ids.
    """
    totals: dict[str, Usage] = defaultdict(lambda: NO_USAGE)
    for task in graph:
        if task.run:
            own = task.earlier_usage + live.get(task.id, task.usage)
            for each in graph.lineage(task):
                totals[each.id] += own
    return totals


def _suspects(graph: Graph) -> dict[str, list[str]]:
    """Returns the names of the failed tasks under each signature that has enough of them for a hold."""
    found = defaultdict(list)
    for task in graph:
        if task.suspect:
            found[task.suspect].append(task.name)
    return {signature: names for signature, names in found.items() if len(names) >= SUSPECTS_TO_HOLD}


def _spent(task: StoredTask) -> str | None:
    return task.spent and f"is held back by {task.name}: {task.spent}"
