"""The fields of a task that can be edited, by their names in the API: what each accepts and shows."""

import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from hydra_daemon.agents.kinds import check_permission_mode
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
"""The fields that are attributes of `StoredTask`, and not entries in its `settings`."""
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
    """A field was given a bad value. The parts are kept, so that a plan file's error can name its key."""

    def __init__(self, task: str, field: str, problem: str) -> None:
        super().__init__(f"{f'{one_line(task, 80)}: ' if task else ''}{one_line(field, 80)}: {problem}")
        self.task, self.field, self.problem = task, field, problem


def checked(task_name: str, field: str, value: object) -> Any:
    """Validates a field's value, and returns it as plain JSON. None means that the field is unset.

    `task_name` is only for the error's message.
    """
    if field not in TYPES:
        raise BadField(task_name, field, f"there is no such field.{did_you_mean(field, TYPES)}")
    try:
        plain = msgspec.to_builtins(msgspec.convert(value, TYPES[field]))
        if plain is None and field in ("name", "title"):
            raise HydraError("a task cannot do without one.")
        if field == "cwd" and plain:
            plain = os.path.expanduser(plain)
        if plain is not None:
            _check(field, plain)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadField(task_name, field, _in_plain_words(str(error), field)) from None
    except HydraError as error:
        raise BadField(task_name, field, str(error)) from None
    if field == "roles" and plain:
        return {role: without_nulls(settings) for role, settings in plain.items()}
    return plain


def given_in(params: TaskFields) -> dict[str, Any]:
    """Returns the fields that a request gives, by their names in the API."""
    for settings in (params, *(params.roles or {}).values()):
        check_permission_mode(settings.permission_mode)  # As a param, a bad one is an error of usage.
    return without_nulls(
        {name: value for name, value in msgspec.to_builtins(params).items() if name in TYPES}
    )


def own_value(graph: Graph, task: StoredTask, field: str) -> Any:
    """Returns the field as a person would write it, or None where the task has no value of its own."""
    match field:
        case "parent":
            return task.parent and graph[task.parent].name
        case "after":
            return graph.names(task.after)
        case "position":
            return msgspec.to_builtins(task.position)
        case _:
            return task.settings.get(field) if field in SETTINGS else getattr(task, field)


def shown_value(graph: Graph, task: StoredTask, field: str) -> Any:
    """Returns the field as it is reported. `priority`, `cwd` and `into` may be inherited."""
    match field:
        case "priority":
            return graph.nearest(task, field) or 0
        case "cwd":
            return graph.nearest(task, field)
        case "into" if task.has_begun or task.target:
            return task.target
        case "into":
            return graph.nearest(task, field) or f"hydra/{graph.top(task).name}"
        case _:
            return own_value(graph, task, field)


def _in_plain_words(complaint: str, field: str) -> str:
    """Rewrites one of msgspec's validation messages for someone who does not know Python's types."""
    param = params_of(TaskFields).get(snake(field)) if "enum" in complaint else None
    if param and param.choices:
        complaint += f". Give one of {', '.join(param.choices)}"
    plain = re.sub(
        r"`([a-z |]+)`",
        lambda found: " or ".join(
            _TYPE_NAMES.get(each, each) for each in found[1].split(" | ") if each != "null"
        ),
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
        case "permissionMode":
            check_permission_mode(value)
        case "roles":
            for settings in value.values():
                check_permission_mode(settings["permissionMode"])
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
