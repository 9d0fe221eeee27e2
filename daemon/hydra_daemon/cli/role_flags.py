"""The flags by which a run or a task sets something for all of its roles, or for one.

`--model opus` holds for every role, and `--model critic=opus` for the critic alone.
"""

import re
from collections.abc import Callable
from typing import Any

import click

from hydra_daemon.api import table
from hydra_daemon.api.operation import params_of
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.flags import flag, together

_FOR_ROLE = re.compile(r"([a-z][a-z0-9_-]*)=(.*)", re.DOTALL)
_SETTINGS = (
    *("agent", "model", "effort", "permission_mode", "tools", "allowed_tools", "disallowed_tools"),
    *("resume", "restart", "max_restarts", "args"),
)
_PARAMS = params_of(table.START_RUN.params)

window_option = click.option(
    "--window", "windows", metavar="PHASE=TIME", multiple=True, help="The time for a phase."
)


def role_flags(*, but_for: str = "") -> Callable[[Any], Any]:
    """Returns a decorator that adds a flag for each setting, except the one named by `but_for`."""
    return together(*(_role_flag(name) for name in _SETTINGS if name != but_for))


def as_params(options: dict[str, Any]) -> Frame:
    """Returns a command's options as params, with those of `role_flags` and `window_option` parsed."""
    params: Frame = {name: value for name, value in options.items() if name not in _SETTINGS}
    params |= {"windows": dict(map(_parse_window, options["windows"])), "roles": {}}
    for name in _SETTINGS:
        key, types = _PARAMS[name].wire_name, _PARAMS[name].types
        # The values for every role come first, so that a role's own list adds to them.
        for text in sorted(options.get(name, ()), key=lambda text: bool(_FOR_ROLE.fullmatch(text))):
            settings, value = params, text
            if match := _FOR_ROLE.fullmatch(text):
                settings, value = params["roles"].setdefault(match[1], {}), match[2]
            if list in types:
                settings[key] = [*(settings.get(key) or params.get(key) or ()), value]
            else:
                settings[key] = click.INT(value) if int in types else value
    return params


def _role_flag(name: str) -> Callable[[Any], Any]:
    param = _PARAMS[name]
    choices = f"One of: {', '.join(param.choices)}. " if param.choices else ""
    form = {"metavar": f"[ROLE=]{param.placeholder}", "help": choices + param.description}
    spelling = ["--arg"] if name == "args" else []
    return flag(table.START_RUN, name, *spelling, type=click.STRING, multiple=True, **form)


def _parse_window(text: str) -> tuple[str, str]:
    phase, equals, duration = text.partition("=")
    if not equals:
        raise click.UsageError(f"--window takes PHASE=TIME, as in owner_turn=2h, and not {text!r}.")
    return phase, duration
