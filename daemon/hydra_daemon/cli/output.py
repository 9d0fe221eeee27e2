"""Prints the commands' text, fields, tables and JSON.

Text that an agent may have written passes through `harmless` first, so that it cannot control the terminal.
"""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click
import msgspec

from hydra_daemon.base.text import dollars, harmless, one_line
from hydra_daemon.model import Session
from hydra_daemon.run_model import Run, RunBrief
from hydra_daemon.task_model import Report, Task

if TYPE_CHECKING:
    from rich.table import Table

json_option = click.option("--json", "as_json", is_flag=True, help="Print the data alone, as JSON.")

_COLOURS = {
    **dict.fromkeys(("running", "working", "complete", "done"), "green"),
    **dict.fromkeys(
        ("landing", "starting", "restarting", "stopping", "unreachable", "stalled", "unresolved"), "yellow"
    ),
    **dict.fromkeys(("failed", "needs_input", "blocked", "cancelled", "stuck"), "bold red"),
    **dict.fromkeys(("finished", "stopped", "draft", "-"), "dim"),
}


class Verbatim(str):
    """A table cell that Hydra made itself, and that is printed as it is, with its spaces."""


def say(text: str, *, err: bool = False) -> None:
    click.echo(harmless(text), err=err)


def print_json(data: object, *, one_line: bool = False) -> None:
    indent = 2 if sys.stdout.isatty() and not one_line else None
    click.echo(json.dumps(msgspec.to_builtins(data), indent=indent))


def report(data: object, as_json: bool, for_people: str | Callable[[], None]) -> None:
    """Prints `data` as JSON if `as_json` is set. Otherwise it prints the text `for_people`, or calls it."""
    if as_json:
        print_json(data)
    elif isinstance(for_people, str):
        say(for_people)
    else:
        for_people()


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Prints labels and values in two columns, leaving out the values that are None or ""."""
    shown = [(label, value) for label, value in fields if value not in (None, "")]
    width = max(len(label) for label, _ in shown)
    for label, value in shown:
        say(f"{label:<{width}}  {value}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. On a terminal the last column wraps to fit; when piped, it is plain and unwrapped."""
    if sys.stdout.isatty():
        from rich.console import Console

        console = Console()
        console.print(rich_table(headings, rows, console.width))
        return
    lines = _cells(headings, rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def rich_table(headings: Sequence[str], rows: Iterable[Sequence[object]], width: int) -> "Table":
    from rich.table import Table
    from rich.text import Text

    _, *lines = cells = _cells(headings, rows)
    taken = sum(max(map(len, column)) + 2 for column in list(zip(*cells, strict=True))[:-1])
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings[:-1]:
        table.add_column(heading, no_wrap=True)
    table.add_column(headings[-1], overflow="fold", max_width=max(width - taken, 10))
    for line in lines:
        table.add_row(*(Text(cell, style=_COLOURS.get(cell, "")) for cell in line))
    return table


def cost_of(spender: Session | Run | RunBrief | Task | Report) -> str | None:
    """Formats the cost, with "at least" if the figure is known to be too low."""
    if spender.cost_usd is None:
        return None
    return f"{'at least ' if 'costUsd' in spender.partial else ''}{dollars(spender.cost_usd)}"


def tokens_of(spender: Session | Run | Task) -> str | None:
    """Formats the count of tokens, with "at least" if the figure is known to be too low."""
    if spender.tokens is None:
        return None
    return f"{'at least ' if 'tokens' in spender.partial else ''}{spender.tokens:,}"


def local_time(stamp: str) -> str:
    """Formats an ISO time in the local zone, with the date unless it is today."""
    moment = datetime.fromisoformat(stamp).astimezone()
    return moment.strftime("%H:%M:%S" if moment.date() == datetime.now().date() else "%b %d %H:%M:%S")


def _cells(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[list[str]]:
    return [list(map(_cell, row)) for row in (headings, *rows)]


def _cell(value: object) -> str:
    if isinstance(value, Verbatim):
        return value
    return "-" if value is None else one_line(str(value), 500)
