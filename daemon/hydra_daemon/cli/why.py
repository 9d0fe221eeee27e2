"""why."""

import os
from functools import partial
from typing import TYPE_CHECKING

import click

from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.times import from_iso, spoken
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import name_argument
from hydra_daemon.cli.connecting import connect
from hydra_daemon.cli.output import json_option, local_time, print_fields, print_json, print_table, say
from hydra_daemon.errors import DaemonUnavailable

if TYPE_CHECKING:
    from hydra_daemon.diagnosis.history import History
    from hydra_daemon.model import Exit

_EXCERPTS = (
    ("screen", "Last screen", 25),
    ("stderr", "End of stderr", 10),
    ("debug", "End of the debug log", 8),
)


@click.command(epilog="Example: hydra why tests")
@name_argument
@json_option
def why(name: str, as_json: bool) -> None:
    """Say why a session's lives ended, or why it has stopped working. Needs no daemon."""
    session, screen = None, ""
    try:
        with connect() as connection:
            if as_json:
                print_json(connection.request("why", {"name": name}))
                return
            session = connection.request("status", {"name": name})
            if session["activity"] in ("needs_input", "blocked", "stalled") and session["paneId"]:
                screen = connection.request("peek", {"name": name})["screen"]
    except DaemonUnavailable:
        session = None

    import msgspec
    import trio

    from hydra_daemon.diagnosis.history import gather

    which = session["sessionId"] if session else name
    found = trio.run(partial(gather, StateDir(), which, daemon_is_up=session is not None))
    if as_json:
        print_json(msgspec.to_builtins(found.exits))
    else:
        _print_report(found, session, screen)


def _print_report(found: "History", session: Frame | None, screen: str) -> None:
    from hydra_daemon.diagnosis.advice import advise, budget, standing

    say(standing(found, session))
    if found.exits:
        say("")
        print_table(("LIFE", "ENDED", "LASTED", "CAUSE", "REASON"), map(_row, found.exits))
        _print_exit(found, found.exits[-1])
    _print_excerpt("Screen now", found.without_secrets(screen, 25))
    say("")
    print_fields([("Budget:", budget(found)), ("Next:", advise(found, session))])


def _row(exit: "Exit") -> tuple[object, ...]:
    lasted = spoken(max(0, from_iso(exit.ended_at) - from_iso(exit.started_at)))
    return exit.life, local_time(exit.ended_at), lasted, exit.cause, exit.reason


def _print_exit(found: "History", exit: "Exit") -> None:
    pruned = " (since removed)" if exit.crash_log and not os.path.isdir(exit.crash_log) else ""
    say("")
    print_fields(
        [
            (f"Life {exit.life}:", exit.reason),
            ("In the middle of:", found.occupation(exit)),
            ("Crash log:", exit.crash_log and exit.crash_log + pruned),
        ]
    )
    for kind, heading, lines in _EXCERPTS:
        _print_excerpt(heading, found.ending(exit, kind, lines))


def _print_excerpt(heading: str, text: str) -> None:
    """Behind a bar, so that an agent's words cannot pass for the report's."""
    if text.strip():
        say(f"\n{heading}:")
        for line in text.split("\n"):
            say(f"  | {line[:300]}".rstrip())
