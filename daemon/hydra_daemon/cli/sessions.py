"""The commands on sessions that exist already: `list`, `status`, `wait` and `kill`."""

import sys
from contextlib import suppress
from functools import partial

import click

from hydra_daemon.api import table
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import complete_name, duration, name_argument
from hydra_daemon.cli.connecting import connect, request, wait_for
from hydra_daemon.cli.flags import flag, flags
from hydra_daemon.cli.output import (
    json_option,
    print_fields,
    print_table,
    report,
    say,
)
from hydra_daemon.cli.questions import format_question
from hydra_daemon.cli.redrawing import watch_table
from hydra_daemon.cli.session_reports import list_table, outcome_of_wait, respawn_advice, status_fields
from hydra_daemon.errors import HydraError
from hydra_daemon.model import Session


@click.command("list", epilog="Example: hydra list --watch")
@flags(table.LIST, "ended", "usage")
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@json_option
def list_sessions(ended: bool, usage: bool, watch: bool, as_json: bool) -> None:
    """List the sessions that have not ended, and those that failed."""
    if watch:
        _watch({"ended": ended, "usage": usage}, as_json)
        return
    sessions = request(table.LIST, ended=ended, usage=usage)
    report(sessions, as_json, lambda: _print_list(sessions, usage))


@click.command(epilog="Example: hydra status tests")
@name_argument
@json_option
def status(name: str, as_json: bool) -> None:
    """Show one session."""
    session = request(table.STATUS, name=name)
    report(session, as_json, lambda: print_fields(status_fields(session)))
    if (question := session.question) and not as_json:
        more = len(session.questions) - 1
        say(
            f"\n{format_question(question)}"
            + (f"\nAnd {more} more: hydra questions {name}" if more > 0 else "")
        )


@click.command(epilog="Example: hydra wait tests --for idle --for needs_input --timeout 30m")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_name)
@flag(table.WAIT, "until", "--for", metavar="STATE_OR_ACTIVITY")
@flag(table.WAIT, "any")
@click.option("--timeout", metavar="TIME", callback=duration, help="Give up after this long, with exit 124.")
@json_option
def wait(
    names: tuple[str, ...], until: tuple[str, ...], any: bool, timeout: float | None, as_json: bool
) -> None:
    """Wait for a session, or for all of several. Exits 1 if one fails."""
    sessions = wait_for(
        table.WAIT.returning(list[Session]), timeout, name=names, any=any, **{"for": until or None}
    )
    text = "\n".join(outcome_of_wait(session, until) for session in sessions)
    report(sessions[0] if len(names) == 1 else sessions, as_json, text)
    states = {session.state for session in sessions}
    sys.exit("failed" in states and "failed" not in until)


@click.command(epilog="Example: hydra kill tests")
@name_argument
@json_option
def kill(name: str, as_json: bool) -> None:
    """Stop a session and what it started, but for shared servers such as tmux. Returns once they are dead."""
    with connect() as connection:
        session = table.KILL.call(connection, name=name)
        text = f"{session.name} is {session.state}."
        with suppress(HydraError):  # The session may have been removed already.
            if not as_json and (spared := table.POSTMORTEM.call(connection, name=session.session_id).spared):
                text += f" Left running, as people may share them: {', '.join(spared)}."
    report(session, as_json, text)


def _print_list(sessions: list[Session], usage: bool) -> None:
    if sessions:
        print_table(*list_table(sessions, usage))
        for advice in filter(None, map(respawn_advice, sessions)):
            say(advice, err=True)
    else:
        say('No sessions. Start one: hydra spawn "your task". See those that have ended: hydra list --ended')


def _watch(params: Frame, as_json: bool) -> None:
    usage = params["usage"]
    fetch = partial(table.LIST.call, **params)
    watch_table(fetch, partial(list_table, usage=usage), partial(_print_list, usage=usage), as_json)
