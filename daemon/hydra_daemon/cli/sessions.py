"""list, status, wait, kill, rm."""

import sys
import time
from collections import Counter
from contextlib import suppress

import click

from hydra_daemon.api import table
from hydra_daemon.base.times import from_iso, spoken
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import duration, name_argument
from hydra_daemon.cli.connecting import connections, request, wait_for
from hydra_daemon.cli.flags import flag, flags
from hydra_daemon.cli.output import (
    json_option,
    local_time,
    print_fields,
    print_json,
    print_table,
    report,
    rich_table,
    say,
)
from hydra_daemon.errors import DaemonUnavailable

_HEADINGS = ("NAME", "STATE", "ACTIVITY", "LIFE", "AGE", "NOTE")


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
    last_exit, detail = session["lastExit"], session["activityDetail"]
    fields = [
        ("name", f"{session['name']} ({session['sessionId']})"),
        ("state", session["state"]),
        ("activity", session["activity"] + (f": {detail}" if detail else "")),
        ("description", session["description"]),
        ("agent", f"{session['agent']}, as {session['role']}"),
        ("parent", session["parent"]),
        ("directory", session["cwd"]),
        ("worktree", session["worktree"]),
        ("bridge", session["bridge"]),
        ("pid", session["pid"]),
        ("life", session["life"]),
        ("restarts left", session["restartsLeft"]),
        ("conversation", session["conversationId"]),
        *zip(("memory", "cpu", "tokens"), _usage(session), strict=True),
        ("last exit", last_exit and f"{local_time(last_exit['endedAt'])}, {last_exit['reason']}"),
    ]
    report(session, as_json, lambda: print_fields(fields))


@click.command(epilog="Example: hydra wait tests --for idle --timeout 30m")
@name_argument
@flag(table.WAIT, "until", "--for", metavar="STATE_OR_ACTIVITY")
@click.option("--timeout", metavar="TIME", callback=duration, help="Give up after this long, with exit 124.")
@json_option
def wait(name: str, until: str | None, timeout: float | None, as_json: bool) -> None:
    """Wait for a session. Exits 1 if it fails."""
    session = wait_for(table.WAIT, timeout, name=name, **{"for": until})
    text = f"is {until}." if not session["endedAt"] else f"has {session['state']}."
    if session["state"] == "failed" and session["lastExit"]:
        text = f"has failed: {session['lastExit']['reason']}"
    report(session, as_json, f"{session['name']} {text}")
    sys.exit(session["state"] == "failed" and until != "failed")


@click.command(epilog="Example: hydra kill tests")
@name_argument
@json_option
def kill(name: str, as_json: bool) -> None:
    """Stop a session and everything that it started. Returns once they are dead."""
    session = request(table.KILL, name=name)
    report(session, as_json, f"{session['name']} is {session['state']}.")


@click.command("rm", epilog="Example: hydra rm tests")
@name_argument
@flag(table.REMOVE, "force")
@json_option
def remove(name: str, force: bool, as_json: bool) -> None:
    """Forget an ended session, with its logs, its thread and its worktree. Work in a worktree is kept."""
    result = request(table.REMOVE, name=name, force=force)
    withdrawn = f" Messages that never reached it: {result['withdrawn']}." if result["withdrawn"] else ""
    lines = [f"Forgot {result['name']}.{withdrawn}"] if result["sessionId"] else []
    report(result, as_json, "\n".join(lines + _fate_of(result["worktree"], force)))


def _fate_of(worktree: Frame | None, forced: bool) -> list[str]:
    if worktree is None:
        return []
    if not worktree["kept"]:
        return [f"Removed its worktree and the branch {worktree['branch']}."]
    name = worktree["name"]
    kept = f"Kept {worktree['path']} and the branch {worktree['branch']}: {worktree['kept']}."
    remedy = f"Once it is merged: `hydra rm {name}`. To discard it: `hydra rm --force {name}`."
    return [kept] if forced or worktree["inUse"] else [kept, remedy]


def _print_list(sessions: list[Frame], usage: bool) -> None:
    if sessions:
        print_table(*_table(sessions, usage))
    else:
        say('No sessions. Start one: hydra spawn "your task"')


def _table(sessions: list[Frame], usage: bool) -> tuple[tuple[str, ...], list[tuple[object, ...]]]:
    holders = Counter(session["name"] for session in sessions)

    def row(session: Frame) -> tuple[object, ...]:
        name, ended = session["name"], session["endedAt"]
        if ended and holders[name] > 1:  # its name may mean another session now
            name += f" ({session['sessionId']})"
        age = spoken(round((from_iso(ended) if ended else time.time()) - from_iso(session["createdAt"])))
        activity = None if session["activity"] == "unknown" else session["activity"]
        figures = _usage(session) if usage else ()
        return name, session["state"], activity, session["life"], age, *figures, _note(session)

    headings = (*_HEADINGS[:-1], *(("MEMORY", "CPU", "TOKENS") if usage else ()), _HEADINGS[-1])
    return headings, [row(session) for session in sessions]


def _note(session: Frame) -> str:
    last_exit = session["lastExit"]
    reason = last_exit and ("" if session["endedAt"] else f"life {last_exit['life']}: ") + last_exit["reason"]
    return " | ".join(filter(None, (session["activityDetail"], reason, session["description"])))


def _usage(session: Frame) -> tuple[str | None, ...]:
    memory, cpu, tokens = session["memoryBytes"], session["cpuPercent"], session["tokens"]
    return (
        None if memory is None else f"{memory / 2**20:.0f} MiB",
        None if cpu is None else f"{cpu:.0f}%",
        None if tokens is None else f"{tokens:,}",
    )


def _watch(params: Frame, as_json: bool) -> None:
    """Redrawn in place on a terminal; otherwise printed again whenever it changes."""
    from rich.live import Live

    shown = None
    with suppress(KeyboardInterrupt), Live(auto_refresh=False, redirect_stdout=False) as live:
        for connection in connections():
            with suppress(DaemonUnavailable):
                while True:
                    sessions = table.LIST.ask(connection, **params)
                    if sys.stdout.isatty() and not as_json:
                        live.update(
                            rich_table(*_table(sessions, params["usage"]), live.console.width), refresh=True
                        )
                    elif sessions != shown and as_json:
                        print_json(sessions, one_line=True)
                    elif sessions != shown:
                        _print_list(sessions, params["usage"])
                    shown = sessions
                    time.sleep(0.5)
