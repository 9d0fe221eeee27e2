"""The `why` command, which prints how a session's lives ended and what to do next."""

import os

import click

from hydra_daemon.api import table
from hydra_daemon.api.results import Postmortem
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import last_lines, one_line
from hydra_daemon.base.times import format_duration, from_iso
from hydra_daemon.cli.arguments import name_argument
from hydra_daemon.cli.connecting import connect
from hydra_daemon.cli.output import json_option, local_time, print_fields, print_table, report, say
from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.model import Exit

_SCREEN_LINES = 25
_EXCERPTS = (
    ("screen", "Last screen", _SCREEN_LINES),
    ("stderr", "End of stderr", 10),
    ("debug", "From the debug log", 8),
)
"""For each excerpt of a postmortem: its key, its heading, and the most lines that are printed."""


@click.command(epilog="Example: hydra why tests")
@name_argument
@json_option
def why(name: str, as_json: bool) -> None:
    """Say why a session's lives ended, or why it has stopped working. Needs no daemon."""
    try:
        with connect() as connection:
            found, exits = table.POSTMORTEM.call(connection, name=name), table.WHY.call(connection, name=name)
    except DaemonUnavailable:
        found, exits = _from_the_files(name)
    report(exits, as_json, lambda: _print_report(found, exits))


def _from_the_files(name: str) -> tuple[Postmortem, list[Exit]]:
    """Makes the report from the state directory, for when the daemon is down."""
    import trio

    from hydra_daemon.diagnosis.history import read_history
    from hydra_daemon.diagnosis.postmortem import postmortem

    history = trio.run(read_history, StateDir(), name)
    return postmortem(history, None), list(history.exits)


def _print_report(found: Postmortem, exits: list[Exit]) -> None:
    say(found.standing)
    if found.exit:
        say("")
        print_table(("LIFE", "ENDED", "LASTED", "CAUSE", "REASON"), map(_row, exits))
        _print_exit(found, found.exit)
    _print_excerpt("Denied, since nobody was there to ask", "\n".join(found.denials), _SCREEN_LINES)
    _print_excerpt("Screen now", found.screen, _SCREEN_LINES)
    say("")
    print_fields(
        [
            ("Shared, so never ended:", ", ".join(found.spared)),
            ("Budget:", found.budget),
            ("Next:", found.advice),
        ]
    )


def _row(exit: Exit) -> tuple[object, ...]:
    lasted = format_duration(max(0, from_iso(exit.ended_at) - from_iso(exit.started_at)))
    return exit.life, local_time(exit.ended_at), lasted, exit.cause, exit.reason


def _print_exit(found: Postmortem, exit: Exit) -> None:
    pruned = " (since removed)" if exit.crash_log and not os.path.isdir(exit.crash_log) else ""
    say("")
    print_fields(
        [
            (f"Life {exit.life}:", exit.reason),
            ("In the middle of:", found.occupation),
            ("Ended with it:", one_line(", ".join(found.swept))),
            ("Crash log:", exit.crash_log and exit.crash_log + pruned),
        ]
    )
    for kind, heading, lines in _EXCERPTS:
        _print_excerpt(heading, found.excerpts[kind], lines)


def _print_excerpt(heading: str, text: str, lines: int) -> None:
    """Prints the text's last lines behind a bar, so that an agent's words cannot pass for the report's."""
    if text.strip():
        say(f"\n{heading}:")
        for line in last_lines(text, lines).strip("\n").split("\n"):
            say(f"  | {line[:300]}".rstrip())
