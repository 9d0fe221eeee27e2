"""Following a run as it goes, and reporting on it."""

import sys
import textwrap
from contextlib import suppress

from hydra_daemon.api import table
from hydra_daemon.base.connection import Connection, WebSocketTransport
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import last_lines, one_line
from hydra_daemon.base.times import from_iso, spoken
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.connecting import connections
from hydra_daemon.cli.output import figure, local_time, print_fields, report, say
from hydra_daemon.errors import DaemonUnavailable

_EXIT_CODES = {"complete": 0, "unresolved": 3, "cancelled": 4}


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
        self.run = table.RUNS.ask(connection, run_id=self.run["runId"])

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
    url = table.HEALTH.ask(control)["wsUrl"]
    return Connection(WebSocketTransport(url, StateDir().read_token("The run goes on.")))


def follow_to_end(found: Frame, as_json: bool) -> None:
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
    report(follower.run, as_json, lambda: print_run(follower.run))
    sys.exit(_EXIT_CODES[follower.run["outcome"]])


def print_run(found: Frame) -> None:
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
            "tokens": figure(found, "tokens"),
            "cost": figure(found, "costUsd"),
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
