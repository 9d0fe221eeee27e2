"""run, runs, cancel, protocols."""

import re
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from hydra_daemon.cli.arguments import complete_name, text_or_stdin
from hydra_daemon.cli.connecting import caller_environment, connect, connections, request
from hydra_daemon.cli.output import json_option, local_time, print_fields, print_table, report, say
from hydra_daemon.cli.starting import absolute, worktree_options
from hydra_daemon.connection import Connection, WebSocketTransport
from hydra_daemon.errors import DaemonUnavailable, HydraError
from hydra_daemon.paths import StateDir
from hydra_daemon.text import last_lines, one_line
from hydra_daemon.times import from_iso, spoken
from hydra_daemon.wire import Frame

_EXIT_CODES = {"complete": 0, "unresolved": 3, "cancelled": 4}
_FOR_ROLE = re.compile(r"([a-z][a-z0-9_-]*)=(.*)", re.DOTALL)
_LISTS = ("tools", "allowed_tools", "disallowed_tools", "args")
_RUNS_A_PAGE = 100


def _role_option(
    flag: str, value: str, text: str | None = None, name: str | None = None
) -> Callable[[Any], Any]:
    return click.option(flag, *([name] if name else []), metavar=f"[ROLE=]{value}", multiple=True, help=text)


@click.command(epilog='Example: hydra run review "the change on this branch" --check "pytest -q"')
@click.argument("protocol")
@click.argument("topic")
@click.option("--owner", metavar="SESSION", shell_complete=complete_name, help="Default: one is spawned.")
@click.option("--rounds", type=click.IntRange(1, 1000), metavar="N", help="Default: 3.")
@click.option("--check", metavar="COMMAND", help="Must pass before the run can complete.")
@click.option("--window", "windows", metavar="PHASE=TIME", multiple=True, help="The time for a phase.")
@click.option("--deadline", metavar="TIME", help="Cancel the run after this long.")
@click.option("--unattended", is_flag=True, default=None, help="Deny permission requests at once.")
@click.option("--cwd", metavar="DIRECTORY", help="Default: the owner's, or here.")
@worktree_options
@_role_option("--agent", "PROFILE", "Default: claude.")
@_role_option("--model", "MODEL")
@_role_option("--effort", "EFFORT")
@_role_option("--permission-mode", "MODE", "Default: the agent's own.")
@_role_option("--tools", "LIST", "The only built-in tools that it has.")
@_role_option("--allowed-tools", "LIST", "Tools that need no permission.")
@_role_option("--disallowed-tools", "LIST", "Tools that it does not get.")
@_role_option("--resume", "CONVERSATION", "Carry on an earlier conversation.")
@_role_option("--restart", "POLICY", "on-failure (the default), always or never.")
@_role_option("--max-restarts", "N", "The restart budget.")
@_role_option("--arg", "ARGUMENT", "One more argument for the agent.", name="args")
@click.option("--detach", is_flag=True, help="Start it, and do not follow it.")
@json_option
def run(protocol: str, topic: str, detach: bool, as_json: bool, **options: Any) -> None:
    """Start a run and follow it. Ctrl-C detaches, and the run goes on.

    PROTOCOL is a name from `hydra protocols`, or a path. A TOPIC of `-` is read from stdin. A setting without
    ROLE= holds for every role that is spawned. Exits 0 if complete, 3 if unresolved, 4 if cancelled.
    """
    params = _params(protocol, topic, options)
    with connect(start=True) as connection:
        started = connection.request("start-run", params, patience=None)  # --setup may take minutes
    run_id = started["runId"]
    if detach:
        report(started, as_json, f"Run {run_id} has started. Follow it: hydra runs {run_id} --follow")
    else:
        _follow_to_end(started, as_json)


@click.command(epilog="Example: hydra runs r-5f3a9c1e")
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--follow", "-f", is_flag=True, help="Follow the run to its end, as `hydra run` does.")
@json_option
def runs(run_id: str | None, follow: bool, as_json: bool) -> None:
    """List the runs, or report on one."""
    if run_id is not None:
        found = request("runs", {"runId": run_id})
        if follow:
            _follow_to_end(found, as_json)
        else:
            report(found, as_json, lambda: _print_run(found))
        return
    if follow:
        raise click.UsageError("Name the run to follow.")
    with connect() as connection:
        every = list(connection.pages("runs", {"limit": _RUNS_A_PAGE}))
    headings = ("RUN", "PROTOCOL", "STATE", "ROUND", "STARTED", "TOPIC")
    report(
        every, as_json, (lambda: print_table(headings, map(_row, every))) if every else "There are no runs."
    )


@click.command(epilog="Example: hydra cancel r-5f3a9c1e")
@click.argument("run_id", metavar="ID")
@json_option
def cancel(run_id: str, as_json: bool) -> None:
    """Cancel a run, and stop the sessions that were spawned for it."""
    report(request("cancel-run", {"runId": run_id}), as_json, f"Run {run_id} is cancelled.")


@click.command(epilog="Example: hydra protocols --json")
@json_option
def protocols(as_json: bool) -> None:
    """List what can be run: the built-in protocols, and yours."""
    import msgspec

    from hydra_daemon.runs.catalogue import list_protocols

    found = list_protocols(StateDir().protocols)
    rows = [(each.name, ", ".join(each.roles) or None, each.error or each.description) for each in found]
    report(
        msgspec.to_builtins(found), as_json, lambda: print_table(("PROTOCOL", "ROLES", "DESCRIPTION"), rows)
    )


def _params(protocol: str, topic: str, options: dict[str, Any]) -> Frame:
    directory = options.pop("cwd") or (None if options["owner"] else ".")
    params: Frame = {
        "protocol": absolute(protocol) if "/" in protocol or protocol.endswith(".toml") else protocol,
        "topic": text_or_stdin(topic, "topic"),
        "cwd": directory and absolute(directory),
        "env": caller_environment(),
        "windows": dict(map(_window, options.pop("windows"))),
        "roles": {},
        **{name: options.pop(name) for name in ("owner", "rounds", "check", "deadline", "unattended")},
        **{name: options.pop(name) for name in ("worktree", "base", "setup")},
    }
    for name, values in options.items():
        key = re.sub("_(.)", lambda letter: letter[1].upper(), name)
        # Those for every role come first, so that a role's own list adds to theirs.
        for text in sorted(values, key=lambda text: bool(_FOR_ROLE.fullmatch(text))):
            settings, value = params, text
            if match := _FOR_ROLE.fullmatch(text):
                settings, value = params["roles"].setdefault(match[1], {}), match[2]
            if name in _LISTS:
                settings[key] = [*(settings.get(key) or params.get(key) or ()), value]
            else:
                settings[key] = click.INT(value) if name == "max_restarts" else value
    return params


def _window(text: str) -> tuple[str, str]:
    phase, equals, duration = text.partition("=")
    if not equals:
        raise click.UsageError(f"--window takes PHASE=TIME, as in owner_turn=2h, and not {text!r}.")
    return phase, duration


class _Follower:
    """Prints a run's events, and its participants', each once however often the daemon goes away."""

    def __init__(self, found: Frame, quiet: bool) -> None:
        self.run = found
        self._since = found["seq"] - 1
        self._quiet = quiet

    def follow(self) -> None:
        for control in connections():
            with suppress(DaemonUnavailable), _over_websocket(control) as connection:
                self._refresh(connection)
                for event in connection.events(self._since):
                    self._take(event, connection)
                    self._since = event["seq"]
                    if event["kind"] == "run.ended" and event["run"] == self.run["runId"]:
                        return

    def _refresh(self, connection: Connection) -> None:
        self.run = connection.request("runs", {"runId": self.run["runId"]})

    def _take(self, event: Frame, connection: Connection) -> None:
        session, kind = event.get("session"), event["kind"]
        if event.get("run") != self.run["runId"] and session not in self.run["participants"].values():
            return
        if kind.startswith("run."):
            self._refresh(connection)
        if kind == "session.needs_input":
            say(f"{session} needs you: {event['text']}. Answer it there: hydra attach {session}", err=True)
        if self._quiet or kind.startswith("message.") or kind == "session.stopped":
            return
        say(f"{local_time(event['at'])}  {session or self.run['runId']}  {event['text']}")
        if kind == "run.advanced":
            turn = next(turn for turn in self.run["turns"] if turn["turn"] == event["data"]["turn"])
            say(textwrap.indent(turn["content"], "          | ", lambda _: True))


def _over_websocket(control: Connection) -> Connection:
    url = control.request("health")["wsUrl"]
    if url is None:  # its port was taken, which is no reason to lose sight of a run
        return control
    try:
        token = StateDir().token.read_text().strip()
    except OSError as error:
        raise HydraError(f"Cannot read {error.filename}: {error.strerror}. The run goes on.") from None
    return Connection(WebSocketTransport(url, token))


def _follow_to_end(found: Frame, as_json: bool) -> None:
    follower, run_id = _Follower(found, quiet=as_json), found["runId"]
    try:
        if not found["outcome"]:
            follower.follow()
    except KeyboardInterrupt:
        say(f"\nDetached, and the run goes on. Follow it: hydra runs {run_id} --follow", err=True)
        report(follower.run, as_json, lambda: None)
        return
    if not (as_json or found["outcome"]):
        say("")
    report(follower.run, as_json, lambda: _print_run(follower.run))
    sys.exit(_EXIT_CODES[follower.run["outcome"]])


def _row(found: Frame) -> tuple[object, ...]:
    return (
        *(found["runId"], found["protocol"], found["outcome"] or found["phase"]),
        *(
            f"{found['round']}/{found['rounds']}",
            local_time(found["startedAt"]),
            one_line(found["topic"], 80),
        ),
    )


def _print_run(found: Frame) -> None:
    check, ended = found["checks"][-1] if found["checks"] else None, found["endedAt"]
    verdict = f"{'passed' if check['passed'] else 'failed'}: it {check['result']}" if check else "not run"
    waiting = f", the {found['actor']}'s turn" if found["actor"] else ""
    print_fields(
        {
            "run": f"{found['runId']} ({found['protocol']}, round {found['round']} of {found['rounds']})",
            "topic": one_line(found["topic"]),
            "outcome": found["outcome"] or f"none yet: {found['phase']}{waiting}",
            "reason": found["reason"],
            "participants": ", ".join(f"{role}: {name}" for role, name in found["participants"].items()),
            "took": ended and spoken(from_iso(ended) - from_iso(found["startedAt"])),
            "tokens": found["tokens"] and f"{found['tokens']:,}",
            "directory": found["cwd"],
            "branch": found["branch"],
            "check": found["check"] and f"{one_line(found['check'])} ({verdict})",
            "transcript": found["transcript"],
        }.items()
    )
    sections = {
        "Summary": found["summary"] != found["findings"] and found["summary"],
        "Open findings": found["findings"],
        "The end of the last check": check and not check["passed"] and last_lines(check["output"], 20),
        "Changes during the run": found["diffstat"],
        "Uncommitted files": "\n".join(found["uncommitted"]),
        "Permissions denied": "\n".join(
            f"{each['role']}: {each['tool']} {one_line(each['input'])}" for each in found["denials"]
        ),
    }
    for heading, text in sections.items():
        if text:
            say(f"\n{heading}\n{textwrap.indent(text, '  ')}")
