"""Arguments and options that several commands share."""

import sys
from contextlib import suppress
from typing import Any

import click

from hydra_daemon.api import table
from hydra_daemon.base import wire
from hydra_daemon.base.times import parse_duration
from hydra_daemon.cli.connecting import request
from hydra_daemon.errors import HydraError


def complete_name(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Completes the name of a session, a task or a run for the shell. It offers nothing without a daemon."""
    with suppress(HydraError):
        names = {each.name for each in request(table.LIST, ended=True)}
        names.update(complete_task(context, parameter, typed))
        names |= {each.name for each in request(table.LATEST_RUNS).runs}
        return sorted(name for name in names if name.startswith(typed))
    return []


def complete_task(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    with suppress(HydraError):
        return sorted(each.name for each in request(table.BOARD).tasks if each.name.startswith(typed))
    return []


name_argument = click.argument("name", shell_complete=complete_name)


def duration(_context: click.Context, _parameter: click.Parameter, value: Any) -> float | None:
    """Parses an option's value into seconds, as a click callback."""
    try:
        return None if value is None else parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def text_or_stdin(text: str, what: str) -> str:
    """Returns the text, or stdin if the text is `-`. `what` names the text in the error if it is too long."""
    if text == "-":
        data = sys.stdin.buffer.read(wire.MAX_TEXT + 1)
        text = data.decode(errors="surrogateescape")
    wire.check_size(text, what)
    return text
