"""A plan: one top-level task, in the file's own keys, and those beneath it, in `[tasks.NAME]` tables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hydra_daemon.base.documents import read_toml
from hydra_daemon.base.names import as_a_name
from hydra_daemon.base.text import did_you_mean, one_line, some_of
from hydra_daemon.base.wire import camel, snake
from hydra_daemon.errors import HydraError
from hydra_daemon.runs.catalogue import is_path
from hydra_daemon.tasks import fields
from hydra_daemon.tasks.editing import Author, Edits, TaskEdit, edited
from hydra_daemon.tasks.fields import BadField
from hydra_daemon.tasks.graph import Cycle, Graph
from hydra_daemon.tasks.stored_task import StoredTask

_KEYS = {snake(field): field for field in fields.TYPES}
_ROLE_KEYS = {snake(field): field for field in fields.ROLE_SETTINGS}
_LISTS = ("after", "args")
_ELSEWHERE = {"color": "colour", "prompt": "description"} | dict.fromkeys(
    ("depends_on", "depends", "needs", "dependencies"), "after"
)
"""What other tools call some of the keys."""


@dataclass(frozen=True, slots=True)
class PlanFile:
    path: Path
    top: str
    tasks: dict[str, dict[str, Any]]
    """By name, each with the fields that the file gives it."""

    def applied_to(self, graph: Graph, author: Author, cwd: str | None) -> Graph:
        """Fields that the file does not give stay as they are, unless it gave them the last time."""
        create, change = [], []
        for name, values in self.tasks.items():
            defaults = {"title": name, "cwd": (cwd or str(self.path.parent)) if name == self.top else None}
            if (node := graph.look_up(name)) is None or node.name.lower() != name.lower():
                create.append(defaults | values | {"name": name})
                continue
            dropped = {field: defaults.get(field) for field in node.imported if field not in values}
            self._require_its_own(graph, node, dropped | values, values.get("cwd", defaults["cwd"]))
            change.append(TaskEdit(node.id, dropped | values))
        with self._located():
            graph, _ = edited(graph, Edits(create, change), author)
        graph = graph.updated(
            replace(graph.find(name), imported=tuple(each)) for name, each in self.tasks.items()
        )
        return graph.updated([replace(graph.find(self.top), plan_file=str(self.path))])

    def _require_its_own(
        self, graph: Graph, node: StoredTask, values: dict[str, Any], cwd: str | None
    ) -> None:
        """The name may be that of another plan's task, or of one in an earlier night's."""
        top = graph.top(node)
        remedy = f"first forget {top.name} with `hydra task rm {top.name}`"
        if self.top.lower() not in (each.name.lower() for each in graph.lineage(node)):
            raise _fault(
                self.path,
                "tasks.",
                node.name,
                f"{top.name} has a task of this name. Rename this one, or {remedy}.",
            )
        if node is top and node.plan_file != str(self.path) and node.cwd != cwd:
            raise HydraError(
                f"{self.path}: there is already a task {top.name}, for {top.cwd}."
                f" Give this plan another `name`, or {remedy}."
            )
        is_reworded = any(
            values.get(field, getattr(node, field)) not in (getattr(node, field), None)
            for field in ("title", "description")
        )
        if is_reworded and graph.is_leaf(node) and node.status == top.status == "done":
            raise HydraError(
                f"{self.path}: {node.name} is done, and would not be run again with its new words."
                f" For a new night, {remedy}."
            )

    def left_out(self, graph: Graph) -> list[StoredTask]:
        """The tasks that an earlier version of the file had."""
        names = {name.lower() for name in self.tasks}
        return [
            e
            for e in graph.family(graph.find(self.top))
            if e.plan_file is None and e.imported and e.name.lower() not in names
        ]

    @contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except BadField as error:
            raise self._fault(error.task, error.field, error.problem) from None
        except Cycle as error:
            raise HydraError(f"{self.path}: {error}") from None

    def _fault(self, task: str, field: str, problem: str) -> HydraError:
        return _fault(self.path, "" if task == self.top else f"tasks.{task}.", snake(field), problem)


def read_plan(path: Path) -> PlanFile:
    table = read_toml(path)
    # Before the rest, which a later format may have changed.
    if (version := table.pop("version", 1)) != 1 or version is True:
        raise _fault(path, "", "version", f"this Hydra knows format 1, not {version!r}.")
    tables = table.pop("tasks", {})
    if not isinstance(tables, dict):
        raise _fault(path, "", "tasks", "give each task a table of its own, as in [tasks.export].")
    if not (tables or table):
        raise HydraError(f"{path} is empty. Give each task a table, as in [tasks.export].")
    top = table.pop("name", as_a_name(path.stem))
    tasks = {_name(path, "", top): _fields(path, "", table)}
    for name, each in tables.items():
        where = f"tasks.{one_line(name, 80)}."
        if not isinstance(each, dict):
            raise _fault(path, "tasks.", name, f"that must be a table, as in [tasks.{one_line(name, 80)}].")
        if _name(path, where, name).lower() == top.lower():
            raise _fault(path, "tasks.", name, "the plan itself has that name. Give the plan another `name`.")
        if each.pop("name", name) != name:
            raise _fault(path, where, "name", "a task has the name of its table. Leave this key out.")
        tasks[name] = {"parent": top} | _fields(path, where, each)
    if len({name.lower() for name in tasks}) < len(tasks):
        alike = sorted(tasks, key=str.lower)
        twins = [b for a, b in pairwise(alike) if a.lower() == b.lower()]
        raise _fault(path, "", "tasks", f"names must differ by more than their case: {some_of(twins)}.")
    return PlanFile(path, top, tasks)


def _name(path: Path, where: str, name: object) -> str:
    try:
        return str(fields.checked("", "name", name))
    except BadField as error:
        raise _fault(path, where, "name", error.problem) from None


def _fields(path: Path, where: str, table: Mapping[str, Any]) -> dict[str, Any]:
    values = _on_the_wire(path, where, table, _KEYS)
    if isinstance(roles := values.get("roles"), dict):
        values["roles"] = {
            role: _on_the_wire(path, f"{where}roles.{role}.", each, _ROLE_KEYS)
            if isinstance(each, dict)
            else each
            for role, each in roles.items()
        }
    for field in ("cwd", "protocol"):
        if isinstance(given := values.get(field), str) and (field == "cwd" or is_path(given)):
            values[field] = os.path.normpath(path.parent / os.path.expanduser(given))
    return values


def _on_the_wire(path: Path, where: str, table: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    for key in table:
        if key not in keys:
            known = (*keys, "tasks") if keys is _KEYS and not where else keys
            raise _fault(
                path, where, key, f"there is no such key.{did_you_mean(_ELSEWHERE.get(key, key), known)}"
            )
    return {
        camel(key): [value] if key in _LISTS and isinstance(value, str) else value
        for key, value in table.items()
    }


def _fault(path: Path, where: str, key: str, problem: str) -> HydraError:
    return HydraError(f"{path}: {where}{one_line(key, 80)}: {problem}")
