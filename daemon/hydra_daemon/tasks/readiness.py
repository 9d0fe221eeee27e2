"""What follows from the graph as it stands: each parent's status, and what each task waits for."""

from collections import defaultdict
from collections.abc import Mapping

from hydra_daemon.base.text import some_of
from hydra_daemon.task_model import Status
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import NO_USAGE, StoredTask, Usage

SUSPECTS_TO_HOLD = 2
"""So many tasks must have failed under the same settings, with none done since, before the rest are held."""

_PRECEDENCE: tuple[Status, ...] = ("running", "queued", "stuck", "draft", "done", "cancelled")
"""A parent has the first of these that one of its parts has."""


class Readiness:
    def __init__(self, graph: Graph) -> None:
        self.status: dict[str, Status] = {}
        self.waits: dict[str, tuple[str, ...]] = {}
        """The dependencies that are not done, those of its ancestors included."""
        self.held: dict[str, str] = {}
        """Why a queued task will not start unless a person acts."""
        self.with_gaps: set[str] = set()
        """Those that are cancelled, or have a part that is. What comes after one would lack that work."""
        self._graph = graph
        self._obstacles: dict[str, str | None] = {}
        self._suspects = _suspects(graph)
        for task_id, is_end in graph.shape.moments:
            (self._end if is_end else self._begin)(graph[task_id])

    def is_ready(self, node: StoredTask) -> bool:
        is_free = node.status == "queued" and node.duty is None and self._graph.is_leaf(node)
        return is_free and not self.waits[node.id] and node.id not in self.held

    def suspicion(self, node: StoredTask) -> str | None:
        """Why its settings are thought to be at fault, if they are."""
        if self._suspects and (names := self._suspects.get(self._graph.signature(node))):
            return f"{some_of(names, 3)} failed one after another, and it has the same settings"
        return None

    def why_stuck(self, parent: StoredTask) -> str | None:
        parts = self._graph.parts(parent)
        stuck = [each.name for each in parts if self.status[each.id] == "stuck"]
        held = (f"{each.name} {self.held[each.id]}" for each in parts if each.id in self.held)
        return parent.spent or (
            f"{some_of(stuck, 5)} {'are' if stuck[1:] else 'is'} stuck" if stuck else next(held, None)
        )

    def _begin(self, node: StoredTask) -> None:
        own = tuple(each for each in node.after if self.status[each] != "done" or each in self.with_gaps)
        parent = self._graph[node.parent] if node.parent else None
        self.waits[node.id] = (*own, *self.waits[parent.id]) if parent else own
        from_above = parent and (self._obstacles[parent.id] or _spent(parent))
        self._obstacles[node.id] = from_above or next(filter(None, map(self._in_the_way, own)), None)

    def _end(self, node: StoredTask) -> None:
        obstacle, parts = self._obstacles[node.id], self._graph.parts(node)
        if parts:
            found = {self._as_a_part(each, holds_count=not obstacle) for each in parts}
            status = next(each for each in _PRECEDENCE if each in found)
        else:
            status = node.status
            if status == "queued" and not obstacle and (why := node.spent or self.suspicion(node)):
                obstacle = f"is held back: {why}"
        if status == "cancelled" or any(each.id in self.with_gaps for each in parts):
            self.with_gaps.add(node.id)
            status = "cancelled" if node.given_up and status == "done" else status
        self.status[node.id] = status
        if status == "queued" and obstacle:
            self.held[node.id] = obstacle

    def _as_a_part(self, node: StoredTask, *, holds_count: bool) -> Status:
        """A part that is held makes its parent stuck, unless the parent is held itself."""
        status = self.status[node.id]
        return (
            "running" if status == "landing" else "stuck" if holds_count and node.id in self.held else status
        )

    def _in_the_way(self, dependency: str) -> str | None:
        name, status = self._graph[dependency].name, self.status[dependency]
        if dependency in self.held:
            return f"waits for {name}, which is held back"
        if status == "done":
            return f"waits for {name}, a part of which is cancelled"
        return f"waits for {name}, which is {status}" if status in ("stuck", "cancelled") else None


def usage_of_each(graph: Graph, live: Mapping[str, Usage]) -> dict[str, Usage]:
    """With all beneath it. `live` is that of the runs under way, by their tasks."""
    totals: dict[str, Usage] = defaultdict(lambda: NO_USAGE)
    for node in graph:
        if node.run:
            own = node.earlier_usage + live.get(node.id, node.usage)
            for each in graph.lineage(node):
                totals[each.id] += own
    return totals


def _suspects(graph: Graph) -> dict[str, list[str]]:
    found = defaultdict(list)
    for node in graph:
        if node.suspect:
            found[node.suspect].append(node.name)
    return {signature: names for signature, names in found.items() if len(names) >= SUSPECTS_TO_HOLD}


def _spent(node: StoredTask) -> str | None:
    return node.spent and f"is held back by {node.name}: {node.spent}"
