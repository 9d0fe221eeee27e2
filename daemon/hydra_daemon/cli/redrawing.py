"""Keeps a table up to date for `--watch`, by asking the daemon again and again, also through its restart."""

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
    fetch: Callable[[Connection], list[T]],
    tabulate: Callable[[list[T]], tuple[Sequence[str], Iterable[Sequence[object]]]],
    print_once: Callable[[list[T]], None],
    as_json: bool,
    change_key: Callable[[list[T]], object] = lambda found: found,
) -> None:
    """Shows what `fetch` returns, until Ctrl-C.

    On a terminal, the headings and rows from `tabulate` are redrawn in place. Otherwise, or with `as_json`,
    the items are printed again whenever their `change_key` changes.
    """
    from rich.live import Live

    shown = None
    with suppress(KeyboardInterrupt), Live(auto_refresh=False, redirect_stdout=False) as live:
        for connection in connections():
            with suppress(DaemonUnavailable):
                while True:
                    found = fetch(connection)
                    if sys.stdout.isatty() and not as_json:
                        live.update(rich_table(*tabulate(found), live.console.width), refresh=True)
                    elif change_key(found) != shown:
                        if as_json:
                            print_json(found, one_line=True)
                        else:
                            print_once(found)
                    shown = change_key(found)
                    time.sleep(_PAUSE)
