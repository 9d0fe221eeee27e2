"""The fields that can be edited, by their names on the wire: what each accepts, and what each shows."""

import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from hydra_daemon.api.operation import params_of
from hydra_daemon.api.options import WorktreeOptions
from hydra_daemon.api.task_params import COLOURS, RoleSettings, TaskFields, TaskSettings
from hydra_daemon.base import wire
from hydra_daemon.base.names import check_name
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.base.wire import snake
from hydra_daemon.changes.worktrees import check_options
from hydra_daemon.errors import HydraError
from hydra_daemon.runs.request import check_command, duration
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import StoredTask

MOST_DEPENDENCIES = 1000

TYPES = {field.encode_name: field.type for field in msgspec.structs.fields(TaskFields)}
SETTINGS = frozenset(field.encode_name for field in msgspec.structs.fields(TaskSettings))
PLAIN = tuple(name for name in TYPES if name not in SETTINGS)
ROLE_SETTINGS = tuple(field.encode_name for field in msgspec.structs.fields(RoleSettings))

_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
_LONGEST_TITLE = 1000
_LONGEST_BRANCH = 200


class BadField(HydraError):
    """A plan file says where in its own way."""

    def __init__(self, task: str, field: str, problem: str) -> None:
        super().__init__(f"{f'{one_line(task, 80)}: ' if task else ''}{one_line(field, 80)}: {problem}")
        self.task, self.field, self.problem = task, field, problem


def checked(task: str, field: str, value: object) -> Any:
    """As plain JSON. None takes the field away."""
    if field not in TYPES:
        raise BadField(task, field, f"there is no such field.{did_you_mean(field, TYPES)}")
    try:
        plain = msgspec.to_builtins(msgspec.convert(value, TYPES[field]))
        if plain is None and field in ("name", "title"):
            raise HydraError("a task cannot do without one.")
        if field == "cwd" and plain:
            plain = os.path.expanduser(plain)
        if plain is not None:
            _check(field, plain)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadField(task, field, _in_plain_words(str(error), field)) from None
    except HydraError as error:
        raise BadField(task, field, str(error)) from None
    if field == "roles" and plain:
        return {role: without_nulls(settings) for role, settings in plain.items()}
    return plain


def given_in(params: TaskFields) -> dict[str, Any]:
    return without_nulls(
        {name: value for name, value in msgspec.to_builtins(params).items() if name in TYPES}
    )


def own_value(graph: Graph, node: StoredTask, field: str) -> Any:
    """As it is written: None where the task has none of its own."""
    match field:
        case "parent":
            return node.parent and graph[node.parent].name
        case "after":
            return graph.names(node.after)
        case "position":
            return msgspec.to_builtins(node.position)
        case _:
            return node.settings.get(field) if field in SETTINGS else getattr(node, field)


def shown_value(graph: Graph, node: StoredTask, field: str) -> Any:
    """As it is reported, which for three fields may be the parent's."""
    match field:
        case "priority":
            return graph.nearest(node, field) or 0
        case "cwd":
            return graph.nearest(node, field)
        case "into" if node.has_begun or node.target:
            return node.target
        case "into":
            return graph.nearest(node, field) or f"hydra/{graph.top(node).name}"
        case _:
            return own_value(graph, node, field)


def _in_plain_words(complaint: str, field: str) -> str:
    if choices := "enum" in complaint and params_of(TaskFields).get(snake(field)):
        complaint += f". Give one of {', '.join(choices.choices)}" * bool(choices.choices)
    plain = re.sub(
        r"`([a-z |]+)`",
        lambda found: " or ".join(_TYPE_NAMES.get(e, e) for e in found[1].split(" | ") if e != "null"),
        complaint,
    )
    return f"{one_line(plain[0].lower() + plain[1:]).replace(' enum ', ' ')}."


def _check(field: str, value: Any) -> None:
    match field:
        case "name":
            check_name(value)
        case "title" if not value.strip() or len(value) > _LONGEST_TITLE:
            raise HydraError(f"give one of 1 to {_LONGEST_TITLE:,} characters. The rest is its description.")
        case "description":
            wire.check_size(value, "description")
        case "after" if len(value) > MOST_DEPENDENCIES:
            raise HydraError(
                f"a task may come after {MOST_DEPENDENCIES:,} others. Put those under one parent."
            )
        case "colour" if value not in COLOURS and not re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", value):
            raise HydraError(f"give #rrggbb, or one of {', '.join(COLOURS)}.")
        case "position" if not all(abs(each) < 1e9 for each in value.values()):
            raise HydraError("that is off the board.")
        case "cwd" if not os.path.isabs(value) or "\0" in value:
            raise HydraError("give an absolute path.")
        case "into" if not re.fullmatch(rf"(?!-)\S{{1,{_LONGEST_BRANCH}}}", value) or not value.isprintable():
            raise HydraError(f"{one_line(value, 80)!r} is not the name of a branch.")
        case "check":
            check_command(value)
        case "setup" | "base":
            check_options(WorktreeOptions(worktree=True, **{field: value}))
        case "deadline" | "answerWithin":
            duration(value, "The time")
        case "windows":
            for phase, window in value.items():
                duration(window, f"The window of {one_line(phase, 40)}")


def without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
