"""Keeping a table up to date, also through a restart of the daemon."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from hydra_daemon.base.connection import Connection
from hydra_daemon.cli.connecting import connections
from hydra_daemon.cli.output import print_json, rich_table
from hydra_daemon.errors import DaemonUnavailable

T = TypeVar("T")

_PAUSE = 0.5


def watch_table(
    ask: Callable[[Connection], list[T]],
    tabulate: Callable[[list[T]], tuple[Sequence[str], Iterable[Sequence[object]]]],
    print_once: Callable[[list[T]], None],
    as_json: bool,
    essence: Callable[[list[T]], object] = lambda found: found,
) -> None:
    """Redrawn in place on a terminal; otherwise printed again whenever its `essence` changes."""
    from rich.live import Live

    shown = None
    with suppress(KeyboardInterrupt), Live(auto_refresh=False, redirect_stdout=False) as live:
        for connection in connections():
            with suppress(DaemonUnavailable):
                while True:
                    found = ask(connection)
                    if sys.stdout.isatty() and not as_json:
                        live.update(rich_table(*tabulate(found), live.console.width), refresh=True)
                    elif essence(found) != shown:
                        print_json(found, one_line=True) if as_json else print_once(found)
                    shown = essence(found)
                    time.sleep(_PAUSE)
