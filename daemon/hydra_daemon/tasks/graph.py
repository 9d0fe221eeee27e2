"""All tasks and their links, as a value that never changes.

Each task has two moments, its beginning and its end, and every link puts one moment before another:

    a task begins after its parent has begun, and after each of its dependencies has ended;
    it ends after it has begun, and after each of its children has ended.

So one order of those moments serves for everything that is handed down, handed up or waited for, and a
cycle of any sort is a cycle among them.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from hydra_daemon.base.names import begun_by
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.tasks.stored_task import LIMITS, StoredTask

Moment = tuple[str, bool]
"""A task's id, and whether this is its end."""


class Cycle(HydraError):
    pass


@dataclass(frozen=True, slots=True)
class Shape:
    children: Mapping[str, list[str]]
    moments: list[Moment]
    """Each after all that it depends on."""


class Graph:
    def __init__(self, nodes: Mapping[str, StoredTask], shape: Shape | None = None) -> None:
        """Raises Cycle. `nodes` are by id, oldest first."""
        self.nodes = nodes
        self.shape = shape or _shape_of(nodes)

    def __getitem__(self, task_id: str) -> StoredTask:
        return self.nodes[task_id]

    def __iter__(self) -> Iterator[StoredTask]:
        return iter(self.nodes.values())

    def updated(self, changed: Iterable[StoredTask]) -> "Graph":
        """For changes that touch no link."""
        news = {node.id: node for node in changed if node != self.nodes[node.id]}
        return Graph({**self.nodes, **news}, self.shape) if news else self

    # Finding

    @cached_property
    def _by_name(self) -> dict[str, StoredTask]:
        return {node.name.lower(): node for node in self}

    def look_up(self, name: str) -> StoredTask | None:
        """By name, id or the beginning of an id."""
        found = self.nodes.get(name) or self._by_name.get(name.lower())
        return found or self.nodes.get(begun_by(name, self.nodes) or "")

    def find(self, name: str) -> StoredTask:
        if node := self.look_up(name):
            return node
        hint = did_you_mean(name, (node.name for node in self)) or " See `hydra tasks`."
        raise HydraError(f"There is no task {one_line(name, 80)!r}.{hint}")

    def task_of(self, name: str | None, run_id: str | None) -> StoredTask | None:
        """The task that a run or its session names, if the run is still that task's."""
        node = self._by_name.get((name or "").lower())
        return node if node and node.run == run_id else None

    def names(self, ids: Iterable[str]) -> list[str]:
        return [self.nodes[each].name for each in ids]

    # Relatives

    def is_leaf(self, node: StoredTask) -> bool:
        """Only such a task does work."""
        return node.id not in self.shape.children

    def children(self, node: StoredTask) -> list[StoredTask]:
        return [self.nodes[each] for each in self.shape.children.get(node.id, ())]

    def parts(self, node: StoredTask) -> list[StoredTask]:
        """The children that it waits for."""
        children = self.children(node)
        return [each for each in children if not each.proposed] or children

    def lineage(self, node: StoredTask) -> list[StoredTask]:
        """The task, its parent, and so on to the top."""
        found = [node]
        while parent := found[-1].parent:
            found.append(self.nodes[parent])
        return found

    def newest(self) -> StoredTask:
        return next(reversed(list(self.nodes.values())))

    def top(self, node: StoredTask) -> StoredTask:
        return self.lineage(node)[-1]

    def family(self, node: StoredTask) -> list[StoredTask]:
        """The task and all beneath it."""
        found = [node]
        for member in found:
            found += self.children(member)
        return found

    def leaves(self, node: StoredTask) -> list[StoredTask]:
        return [each for each in self.family(node) if self.is_leaf(each)]

    def dependencies(self, node: StoredTask) -> list[StoredTask]:
        """Its own, and those of the tasks that it is part of."""
        ids = (task_id for each in self.lineage(node) for task_id in each.after)
        return [self.nodes[task_id] for task_id in dict.fromkeys(ids)]

    def dependents(self, nodes: Iterable[StoredTask]) -> list[StoredTask]:
        """The others that name one of these."""
        ids = {node.id for node in nodes}
        return [each for each in self if each.id not in ids and not ids.isdisjoint(each.after)]

    # What is handed down

    def nearest(self, node: StoredTask, field: str) -> Any:
        """`priority`, `cwd` or `into`."""
        return next(
            (value for each in self.lineage(node) if (value := getattr(each, field)) is not None), None
        )

    def settings(self, node: StoredTask) -> dict[str, Any]:
        """Those that hold for it, without the limits."""
        found: dict[str, Any] = {}
        for each in reversed(self.lineage(node)):
            found |= {name: value for name, value in each.settings.items() if name not in LIMITS}
        return found

    def signature(self, node: StoredTask) -> str:
        """The same for tasks that one bad setting would break alike."""
        setting = [self.nearest(node, "cwd"), self.nearest(node, "into"), self.settings(node)]
        return hashlib.sha256(json.dumps(setting, sort_keys=True).encode()).hexdigest()[:16]


def _shape_of(nodes: Mapping[str, StoredTask]) -> Shape:
    children: dict[str, list[str]] = {}
    order = TopologicalSorter[Moment]()
    for node in nodes.values():
        order.add((node.id, False), *((each, True) for each in node.after))
        order.add((node.id, True), (node.id, False))
        if node.parent:
            children.setdefault(node.parent, []).append(node.id)
            order.add((node.id, False), (node.parent, False))
            order.add((node.parent, True), (node.id, True))
    try:
        return Shape(children, list(order.static_order()))
    except CycleError as error:
        raise Cycle(f"That would make a cycle: {_path(error.args[1][::-1], nodes)}.") from None


def _path(cycle: list[Moment], nodes: Mapping[str, StoredTask]) -> str:
    """Each moment in `cycle` waits for the next."""
    words = {(False, True): "comes after", (False, False): "is part of", (True, True): "waits for its part"}
    return ", ".join(
        f"{nodes[first].name} {words[is_end, waits_for_an_end]} {nodes[second].name}"
        for (first, is_end), (second, waits_for_an_end) in pairwise(cycle)
        if (is_end, waits_for_an_end) in words
    )
