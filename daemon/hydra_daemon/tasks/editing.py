"""Creating, editing and removing tasks, all together or not at all. Nothing here stores anything."""

import re
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from hydra_daemon.base.names import numbered
from hydra_daemon.base.text import did_you_mean, one_line, some_of
from hydra_daemon.errors import EditConflict, HydraError
from hydra_daemon.task_model import Position
from hydra_daemon.tasks import fields, wording
from hydra_daemon.tasks.fields import BadField
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import FINISHED, StoredTask

MOST_TASKS = 10_000
MOST_LEVELS = 20
NO_LONGER_AFTER = "which was removed or moved away"
ROOTS = ("name", "parent", "cwd", "into")
"""What a task's branch and worktree depend on."""

_LONGEST_MADE_NAME = 32


@dataclass(frozen=True, slots=True)
class TaskEdit:
    task: str
    values: Mapping[str, Any]
    expected: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Edits:
    create: Sequence[Mapping[str, Any]] = ()
    change: Sequence[TaskEdit] = ()
    remove: Sequence[str] = ()
    ids: Sequence[object] = ()
    """Those that the editor has chosen for the tasks to create, or None for one."""


@dataclass(frozen=True, slots=True)
class Author:
    name: str
    at: str
    held_names: Collection[str] = ()
    """In small letters, those of runs and sessions."""
    is_agent: bool = False
    is_directory: Callable[[str], bool] = lambda _: True


def edited(graph: Graph, edits: Edits, author: Author) -> tuple[Graph, list[str]]:
    """With the ids of the new tasks. They may name each other."""
    require_expected(graph, edits.change)
    draft = _Draft(graph, author)
    created = draft.create(edits.create, iter(edits.ids))
    targets = [
        *zip(created, edits.create, strict=True),
        *((graph.find(e.task).id, e.values) for e in edits.change),
    ]
    for task_id, values in targets:
        draft.rename(task_id, values)
    for task_id, values in targets:
        draft.set(task_id, values)
    draft.remove([graph.find(name) for name in edits.remove])
    after = Graph(draft.nodes)
    touched = [after[task_id] for task_id, _ in targets if task_id in after.nodes]
    _require_sound(after, touched)
    for node in touched:
        _require_free_to_change(graph, node, author)
    after = after.updated(_no_longer_parents(graph, after))
    after = after.updated(_orphaned(graph, after))
    after = after.updated(_with_news(graph, after, touched))
    return (after.updated(_proposals(graph, after, touched)) if author.is_agent else after), created


def require_expected(graph: Graph, changes: Sequence[TaskEdit]) -> None:
    """Two editors who want the same value are in no conflict."""
    conflicts: list[dict[str, object]] = []
    for change in changes:
        node = graph.find(change.task)
        for name, expected in change.expected.items():
            if name not in (*fields.TYPES, "status"):
                raise BadField(node.name, name, f"there is no such field.{did_you_mean(name, fields.TYPES)}")
            mine, theirs = change.values.get(name, expected), fields.shown_value(graph, node, name)
            present = [
                _comparable(graph, name, each) for each in (theirs, fields.own_value(graph, node, name))
            ]
            if all(_comparable(graph, name, each) not in present for each in (expected, mine)):
                conflicts.append({"task": change.task, "field": name, "mine": mine, "theirs": theirs})
    if conflicts:
        what = some_of(
            [f"the {each['field']} of {graph.find(str(each['task'])).name}" for each in conflicts], 5
        )
        raise EditConflict(f"Somebody else has changed {what}. Nothing was saved.", conflicts)


def _comparable(graph: Graph, name: str, value: Any) -> object:
    def id_of(reference: object) -> str:
        return node.id if (node := graph.look_up(str(reference))) else str(reference)

    if value in (None, "", []):
        return None
    if name == "after" and isinstance(value, list):
        return set(map(id_of, value))
    return id_of(value) if name == "parent" else value


class _Draft:
    def __init__(self, graph: Graph, author: Author) -> None:
        self.nodes = dict(graph.nodes)
        self._before = graph
        self._author = author
        self._ids = {node.name.lower(): node.id for node in graph}

    def create(self, tasks: Sequence[Mapping[str, Any]], ids: Iterator[object]) -> list[str]:
        if len(self.nodes) + len(tasks) > MOST_TASKS:
            raise HydraError(f"There may be at most {MOST_TASKS:,} tasks. Remove some: `hydra task rm TASK`.")
        author, created = self._author, []
        wished_for = {str(values.get("name")).lower() for values in tasks}
        numbering: dict[str, Iterator[str]] = {}
        for seq, values in enumerate(tasks, start=max((each.seq for each in self._before), default=0) + 1):
            if (name := values.get("name")) is None:
                stem = _stem_of(fields.checked("", "title", values.get("title")))
                names = numbering.setdefault(stem, numbered(stem))
                name = next(each for each in names if each not in wished_for and self._is_free(each))
            task_id = self._new_id(name, next(ids, None))
            self._take_name(task_id, name)
            title = fields.checked(name, "title", values.get("title"))
            self.nodes[task_id] = StoredTask(
                version=2,
                id=task_id,
                seq=seq,
                name=name,
                title=title,
                created_by=author.name,
                created_at=author.at,
            )
            created.append(task_id)
        return created

    def rename(self, task_id: str, values: Mapping[str, Any]) -> None:
        node = self.nodes[task_id]
        if (name := values.get("name")) not in (None, node.name):
            del self._ids[node.name.lower()]
            self._take_name(task_id, name)
            self.nodes[task_id] = replace(node, name=name)

    def set(self, task_id: str, values: Mapping[str, Any]) -> None:
        node = self.nodes[task_id]
        changes: dict[str, Any] = {}
        settings = dict(node.settings)
        for name, given in values.items():
            if name == "name":
                continue
            value = fields.checked(node.name, name, given)
            match name:
                case "parent":
                    changes[name] = self._id_of(value, node, name) if value else None
                case "after":
                    changes[name] = tuple(
                        dict.fromkeys(self._id_of(each, node, name) for each in value or ())
                    )
                case "position":
                    changes[name] = msgspec.convert(value, Position | None)
                case "description":
                    changes[name] = value or ""
                case _:
                    (settings if name in fields.SETTINGS else changes)[name] = value
        if changes.get("parent", node.parent) != node.parent:
            changes["proposed"] = False
            if changes["parent"] is None and changes.get("cwd", node.cwd) is None:
                changes["cwd"] = self._before.nearest(self._before[task_id], "cwd")
        settings = {name: value for name, value in settings.items() if value is not None}
        self.nodes[task_id] = replace(node, settings=settings, **changes)

    def remove(self, named: list[StoredTask]) -> None:
        graph = Graph(self.nodes) if named else self._before
        gone = {each.id: each for node in named for each in graph.family(graph[node.id])}
        if busy := [each.name for each in gone.values() if each.duty]:
            raise HydraError(f"{busy[0]} is at work. First `hydra task stop {busy[0]}`.")
        for dependent in graph.dependents(gone.values()):
            self.nodes[dependent.id] = replace(
                dependent, after=tuple(e for e in dependent.after if e not in gone)
            )
        for task_id in gone:
            del self.nodes[task_id]

    def _new_id(self, name: str, chosen: object) -> str:
        if chosen is None:
            return f"k-{secrets.token_hex(6)}"
        if not (isinstance(chosen, str) and re.fullmatch("k-[0-9a-f]{12}", chosen)) or chosen in self.nodes:
            raise BadField(name, "taskId", "give `k-` and 12 hexadecimal digits that no other task has.")
        return chosen

    def _is_free(self, name: str) -> bool:
        return name.lower() not in self._ids and name.lower() not in self._author.held_names

    def _take_name(self, task_id: str, name: Any) -> None:
        if not self._is_free(fields.checked("", "name", name)):
            holder = "a task" if name.lower() in self._ids else "a run or a session"
            raise BadField(
                name, "name", f"{holder} has this name already. Choose another, or `hydra rm {name}`."
            )
        self._ids[name.lower()] = task_id

    def _id_of(self, reference: str, node: StoredTask, field: str) -> str:
        if task_id := self._ids.get(reference.lower()):
            return task_id
        if known := self.nodes.get(reference) or self._before.look_up(reference):
            return known.id
        hint = did_you_mean(reference, (each.name for each in self.nodes.values()))
        raise BadField(node.name, field, f"there is no task {one_line(reference, 80)!r}.{hint}")


def _stem_of(title: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", title.lower()))
    whole_words = (
        words if len(words) <= _LONGEST_MADE_NAME else words[: _LONGEST_MADE_NAME + 1].rsplit("-", 1)[0]
    )
    return whole_words[:_LONGEST_MADE_NAME] or "task"


def _orphaned(before: Graph, after: Graph) -> Iterator[StoredTask]:
    """What waited for work that was removed, or moved out of its parent, must not start by that alone."""
    moved = (each for each in before if each.id not in after.nodes or after[each.id].parent != each.parent)
    lost: dict[str, list[StoredTask]] = {}
    for leaf in {
        each.id: each for node in moved for each in before.leaves(node) if not each.proposed
    }.values():
        still_in = {each.id for each in after.lineage(after[leaf.id])} if leaf.id in after.nodes else set()
        for node in (each for each in before.lineage(leaf) if each.id not in still_in):
            lost.setdefault(node.id, []).append(leaf)
    for node in (each for each in after if lost and each.status == "queued" and after.is_leaf(each)):
        awaited = before.dependencies(before[node.id]) if node.id in before.nodes else []
        missed = [e.name for it in awaited for e in lost.get(it.id, ()) if not _has_its_work(before, node, e)]
        if missed:
            yield replace(
                node, status="draft", reason=f"it came after {some_of(missed, 3)}, {NO_LONGER_AFTER}"
            )


def _has_its_work(graph: Graph, dependent: StoredTask, leaf: StoredTask) -> bool:
    into = {fields.shown_value(graph, each, "into") for each in (graph[dependent.id], leaf)}
    return leaf.status == "done" and len(into) == 1


def _require_sound(graph: Graph, touched: list[StoredTask]) -> None:
    levels: dict[str | None, int] = {None: 0}
    for node in (graph[task_id] for task_id, is_end in graph.shape.moments if not is_end):
        levels[node.id] = levels[node.parent] + 1
        if levels[node.id] > MOST_LEVELS:
            raise BadField(node.name, "parent", f"tasks may be at most {MOST_LEVELS} levels deep.")
    for node in touched:
        if node.parent is None and node.cwd is None:
            raise BadField(node.name, "cwd", "a task that has no parent needs a directory.")


def _require_free_to_change(before: Graph, node: StoredTask, author: Author) -> None:
    old = before.nodes.get(node.id)
    parent = before.nodes.get(node.parent or "")
    if parent and before.is_leaf(parent) and (parent.is_rooted or parent.status != "draft"):
        state = "has work of its own" if parent.is_rooted else f"is {parent.status}"
        raise BadField(node.name, "parent", f"{parent.name} {state}, and so can take no parts.")
    if parent and before.is_leaf(parent) and parent.started and author.is_agent:
        raise BadField(node.name, "parent", f"a person has started {parent.name}, so you cannot split it up.")
    if old is None:
        return
    moved = [name for name in ROOTS if getattr(old, name) != getattr(node, name)]
    if moved == ["cwd"] and not author.is_directory(before.nearest(old, "cwd")):
        moved = []  # The repository has been moved, and its tasks have to follow it.
    if moved and (rooted := next((each for each in before.leaves(old) if each.is_rooted), None)):
        raise BadField(old.name, moved[0], f"it cannot change, since work on {rooted.name} has begun.")
    waits_for_more = not set(node.after) <= set(old.after)
    if waits_for_more and (busy := next((each for each in before.leaves(old) if each.takes_a_slot), None)):
        raise BadField(old.name, "after", f"{busy.name} is at work. First `hydra task stop {busy.name}`.")
    if old.status == "landing" and (old.title, old.description) != (node.title, node.description):
        raise BadField(old.name, "description", f"it is landing. First `hydra task stop {old.name}`.")


def _no_longer_parents(before: Graph, after: Graph) -> Iterator[StoredTask]:
    """Such a task has the status of the parts that it had, and must not be run on that."""
    for task_id in before.shape.children.keys() - after.shape.children.keys():
        if task_id in after.nodes and after[task_id].status not in FINISHED:
            yield replace(after[task_id], status="draft", reason=None)


def _with_news(before: Graph, after: Graph, touched: list[StoredTask]) -> Iterator[StoredTask]:
    """Agents that were given the old words are told the new ones."""
    told: dict[str, StoredTask] = {}
    for node in {each.id: each for each in touched}.values():
        old = before.nodes.get(node.id)
        if old and (old.title, old.description) != (node.title, node.description):
            for leaf in after.leaves(node):
                if leaf.is_rooted and leaf.status != "done":
                    leaf = told.get(leaf.id, leaf)
                    told[leaf.id] = replace(
                        leaf, news=(*leaf.news, wording.amendment(node, is_own=node.id == leaf.id))
                    )
    return iter(told.values())


def _proposals(before: Graph, after: Graph, touched: list[StoredTask]) -> Iterator[StoredTask]:
    for node in touched:
        is_newly_there = node.id not in before.nodes or before[node.id].parent != node.parent
        if is_newly_there and node.parent and after[node.parent].started:
            yield replace(after[node.id], proposed=True)
