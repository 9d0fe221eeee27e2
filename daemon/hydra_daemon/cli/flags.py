"""Makes click options from an operation's params, so that each has its name, type and help in one place."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hydra_daemon.api.operation import Operation, Param, params_of

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])

_params_of: Callable[[Any], dict[str, Param]] = cache(params_of)


class _PermissionModeOption(click.Option):
    """An option that looks the permission modes up only for help and completion.

    The modes come from the kinds of agent, which take long to import.
    """

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        spelling, text = super().get_help_record(ctx) or ("", "")
        return spelling, f"One of: {', '.join(self._modes())}. {text}"

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        return click.Choice(self._modes()).shell_complete(ctx, self, incomplete)

    def _modes(self) -> list[str]:
        from hydra_daemon.agents.kinds import offered_permission_modes

        return offered_permission_modes()


def flag(operation: Operation[Any, Any], name: str, *spelling: str, **overrides: Any) -> Callable[[F], F]:
    """Returns the click option for one param. A flag that is not given is None, or empty, and is not sent.

    `spelling` replaces the default `--param-name`, and `overrides` are passed on to `click.option`.
    """
    param = _params_of(operation.params)[name]
    settings = {"help": param.description or None, "default": None, **_type_settings(param), **overrides}
    if name == "permission_mode":
        settings["cls"] = _PermissionModeOption
    if param.required:
        settings["required"] = True
    return click.option(*(spelling or [f"--{name.replace('_', '-')}"]), name, **settings)


def flags(operation: Operation[Any, Any], *names: str) -> Callable[[F], F]:
    return together(*(flag(operation, name) for name in names))


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combines decorators into one, as if they were written above a function in this order."""

    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _value_type(param: Param) -> object:
    if param.choices:
        return click.Choice(param.choices)
    if float in param.types and str not in param.types:
        return click.FloatRange(0, param.most, min_open=True)
    return click.IntRange(param.least, param.most) if int in param.types else click.STRING


def _type_settings(param: Param) -> dict[str, Any]:
    """Returns the arguments of `click.option` that follow from the param's type."""
    if bool in param.types:
        return {"is_flag": True}
    metavar = None if param.choices else param.placeholder or None
    return {"type": _value_type(param), "metavar": metavar, "multiple": list in param.types}
