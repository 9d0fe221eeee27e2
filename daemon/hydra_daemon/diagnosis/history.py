"""Gathers what is known of a session's lives, for `hydra why` to explain how they ended.

A `SessionHistory` can be read from the state directory alone, so it works with no daemon. Any text that it
takes from the agent has the session's secrets redacted.
"""

import json
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from hydra_daemon.agents.kinds import exit_markers, last_activity
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import last_lines, one_line
from hydra_daemon.diagnosis.exits import examine, was_out_of_memory
from hydra_daemon.errors import HydraError
from hydra_daemon.host.processes import Process
from hydra_daemon.model import Exit
from hydra_daemon.sessions.session import environment_of, no_such_session
from hydra_daemon.store.database import load
from hydra_daemon.store.sessions import EXITS_KEPT, SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles, tail
from hydra_shell.records import Ledger, StartRecord, denials

_CRASH_LOG_FILES = {"screen": "screen.txt", "stderr": "stderr.log", "debug": "debug.log"}


@dataclass(frozen=True, slots=True)
class SessionHistory:
    row: SessionRow
    launch: LaunchSettings | None
    files: SessionFiles
    ledger: Ledger
    exits: list[Exit]
    """How each life ended, oldest first."""
    name_or_id: str
    """How a command names the session: by its name, or by its id if the name has been taken again."""
    launch_error: str = ""
    """Why the latest launch started no loop, if it did not."""
    remedy: str | None = None
    """Advice on what the agent is doing now, if it needs any."""

    @property
    def open_life(self) -> StartRecord | None:
        """The start record of the latest life, if that life has no exit yet."""
        start = self.ledger.starts.get(self.ledger.latest_life)
        return None if start and self.exits and self.exits[-1].life >= start.life else start

    def agent_alive(self) -> bool:
        start = self.open_life
        return start is not None and Process.of(start).alive()

    def loop_alive(self) -> bool:
        return any(Process.of(loop).alive() for loop in self.ledger.loops.values())

    def excerpt(self, exit: Exit, kind: str, lines: int) -> str:
        """Returns the last lines of a life's screen, stderr or debug log, as `kind` says."""
        text = tail(self.files.of_life(exit.life, kind), 16384)
        if not text and exit.crash_log:
            text = tail(Path(exit.crash_log, _CRASH_LOG_FILES[kind]), 16384)
        return self.without_secrets(text, lines)

    def relevant_debug_lines(self, exit: Exit, lines: int) -> str:
        """Returns the last lines of the debug log that bear on the exit.

        Most of that log explains nothing.
        """
        if self.launch and exit.cause == "self_exit":
            pattern = "|".join(map(re.escape, exit_markers(self.launch.profile)))
        elif exit.cause in ("crashed", "launch_failed"):
            pattern = r"(?i)\b(error|fatal|panic|exception)\b"
        else:
            return ""
        found = [line for line in self.excerpt(exit, "debug", 200).split("\n") if re.search(pattern, line)]
        return "\n".join(found[-lines:])

    def denials(self, most: int) -> list[str]:
        return [
            one_line(self.without_secrets(f"{each.tool} {each.input}", 100))
            for each in denials(self.files)[-most:]
        ]

    def without_secrets(self, text: str, lines: int) -> str:
        """Returns the last lines of the text, with secrets redacted and runs of blank lines closed up."""
        environment = environment_of(self.launch, self.row)
        # A full-screen agent leaves a wide gap between what it said and its input box.
        compacted = re.sub(r"\n\s*\n", "\n\n", redact(text, environment, only_secrets=True))
        return last_lines(compacted, lines).strip("\n")

    def work_in_progress(self, exit: Exit) -> str:
        """Returns a phrase for what the agent was in the middle of when that life ended."""
        moment, parts = last_activity(self.files, exit.life), []
        if exit.in_flight:
            parts.append(f"a turn, {moment.step}" if moment and moment.step else "a turn")
        elif moment and moment.error is not None:
            parts.append(f"a turn that an API error had ended: {moment.error}")
        with suppress(OSError, ValueError, LookupError, TypeError):
            site = json.loads(Path(exit.crash_log, "call-site.json").read_bytes()) if exit.crash_log else {}
            if site["run"]:
                parts.append(f"run {site['run']}, phase {site['phase']}, as {site['role']}")
            # An agent that had reported being idle had finished with that message.
            if (message := site["message"]) and (parts or not moment):
                parts.append(f"the last message it was given: {message['text']}")
        return "; ".join(one_line(self.without_secrets(part, 100)) for part in parts)


async def read_history(state: StateDir, name: str) -> SessionHistory:
    """Reads a session's history while the daemon is down, and examines any exits that it has not stored.

    A daemon that is up has the last word on an exit, since its probe of the pane may add a label.
    """
    if not state.database.exists():
        raise HydraError(f"There is no session {one_line(name, 80)!r}: nothing has been started yet.")
    with closing(Store(state.database, read_only=True)) as store:
        row, stored_launch = _find(store, name)
        exits = store.sessions.exits(row.id)
        name_or_id = row.name if _find(store, row.name)[0].id == row.id else row.id
    launch = load(stored_launch, LaunchSettings) if stored_launch else None
    files = SessionFiles(state.sessions / row.id)
    ledger = Ledger(files / "ledger")
    ledger.refresh()
    if launch:
        unread = sorted(life for life in ledger.exits if not exits or life > exits[-1].life)
        for life in unread[-EXITS_KEPT:]:
            record, start = ledger.exits[life], ledger.starts.get(life)
            out_of_memory = await was_out_of_memory(record, start)
            exits.append(examine(record, start, files, launch, row, out_of_memory=out_of_memory))
    return SessionHistory(row, launch, files, ledger, exits[-EXITS_KEPT:], name_or_id)


def _find(store: Store, name: str) -> tuple[SessionRow, str | None]:
    """Finds a session as the daemon does: by id, or else the live one with the name, or else the latest."""
    sessions = store.sessions.all()
    found = [(row, launch) for row, launch in reversed(sessions) if name in (row.id, row.name)]
    if not found:
        raise no_such_session(name, (row.name for row, _ in sessions))
    return min(found, key=lambda each: (each[0].id != name, each[0].ended is not None))
