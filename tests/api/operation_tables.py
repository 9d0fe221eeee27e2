"""The rows of the tables in docs/reference/api.md, from the table of operations."""

from types import UnionType
from typing import get_args, get_origin

from hydra_daemon import model, run_model, task_model
from hydra_daemon.api.operation import params_of
from hydra_daemon.api.options import Options, WorktreeOptions
from hydra_daemon.api.table import offered_to
from hydra_daemon.api.task_params import TaskFields, TaskSettings

_SHARED = {
    Options: "the settings",
    WorktreeOptions: "the settings and a worktree's",
    TaskFields: "a task's fields",
}
_PLAIN = {str: "text", int: "a number", float: "a number", bool: "true or false"}


def operations():
    yield "command", "params", "data", "does"
    for operation in offered_to("person").values():
        yield f"`{operation.name}`", _params(operation.params), _shape(operation.result), operation.summary


def shared_params():
    yield "for", "params"
    yield "the settings", _names(params_of(Options).values())
    yield "a worktree's", _names(_added(WorktreeOptions, Options))
    yield "a task's settings", _names(params_of(TaskSettings).values())
    yield "a task's fields", f"{_names(_added(TaskFields, TaskSettings))}, and its settings"


def tools():
    yield "tool", "arguments", "guests", "as the agent is told"
    for name, operation in offered_to("agent").items():
        for_guests = "yes" if name in offered_to("guest") else "no"
        yield f"`{name}`", _params(operation.params), for_guests, operation.summary


def _params(struct):
    shared = next((base for base in struct.__mro__ if base in _SHARED), None)
    if shared:
        return f"{_names(_added(struct, shared))}, {_SHARED[shared]}"
    return _names(params_of(struct).values())


def _added(struct, base):
    return [param for name, param in params_of(struct).items() if name not in params_of(base)]


def _names(params):
    return ", ".join(f"**`{each.wire_name}`**" if each.required else f"`{each.wire_name}`" for each in params)


def _shape(result):
    if isinstance(result, UnionType):
        return " or ".join(map(_shape, get_args(result)))
    if get_origin(result) is list:
        return f"[{_shape(get_args(result)[0])}]"
    if get_origin(result) is dict:
        return "an object"
    if result in _PLAIN:
        return _PLAIN[result]
    if result.__module__ in (model.__name__, run_model.__name__, task_model.__name__):
        return result.__name__
    base = result.__base__
    return ", ".join(
        filter(None, (base is not model.Data and base.__name__, _names_of(_added(result, base))))
    )


def _names_of(fields):
    return ", ".join(f"`{field.wire_name}`" for field in fields)
