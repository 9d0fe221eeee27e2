"""What is known of a session's lives. It can be read from the state directory alone, with no daemon."""

import json
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from hydra_daemon.agents.kinds import exit_markers, last_moment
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
    """Oldest first."""
    handle: str
    """Its name, or its id if the name has been taken again."""
    holdup: str = ""
    remedy: str | None = None
    """For what it is doing now."""

    @property
    def open_life(self) -> StartRecord | None:
        """The latest life, if no exit tells of it."""
        start = self.ledger.starts.get(self.ledger.latest_life)
        return None if start and self.exits and self.exits[-1].life >= start.life else start

    def agent_alive(self) -> bool:
        start = self.open_life
        return start is not None and Process.of(start).alive()

    def loop_alive(self) -> bool:
        return any(Process.of(loop).alive() for loop in self.ledger.loops.values())

    def ending(self, exit: Exit, kind: str, lines: int) -> str:
        """The last lines of a life's screen, stderr or debug log."""
        text = tail(self.files.of_life(exit.life, kind), 16384)
        if not text and exit.crash_log:
            text = tail(Path(exit.crash_log, _CRASH_LOG_FILES[kind]), 16384)
        return self.without_secrets(text, lines)

    def telling_debug_lines(self, exit: Exit, lines: int) -> str:
        """Most of a debug log explains nothing."""
        if self.launch and exit.cause == "self_exit":
            telling = "|".join(map(re.escape, exit_markers(self.launch.profile)))
        elif exit.cause in ("crashed", "launch_failed"):
            telling = r"(?i)\b(error|fatal|panic|exception)\b"
        else:
            return ""
        found = [line for line in self.ending(exit, "debug", 200).split("\n") if re.search(telling, line)]
        return "\n".join(found[-lines:])

    def denials(self, most: int) -> list[str]:
        return [
            one_line(self.without_secrets(f"{each.tool} {each.input}", 100))
            for each in denials(self.files)[-most:]
        ]

    def without_secrets(self, text: str, lines: int) -> str:
        environment = environment_of(self.launch, self.row)
        # A full-screen agent leaves a wide gap between what it said and its input box.
        closed_up = re.sub(r"\n\s*\n", "\n\n", redact(text, environment, only_secrets=True))
        return last_lines(closed_up, lines).strip("\n")

    def occupation(self, exit: Exit) -> str:
        """What it was in the middle of."""
        moment, parts = last_moment(self.files, exit.life), []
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
    """For when the daemon is down. One that is up has the last word on an exit: its probe may add a label."""
    if not state.database.exists():
        raise HydraError(f"There is no session {one_line(name, 80)!r}: nothing has been started yet.")
    with closing(Store(state.database, read_only=True)) as store:
        row, stored_launch = _find(store, name)
        exits = store.sessions.exits(row.id)
        handle = row.name if _find(store, row.name)[0].id == row.id else row.id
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
    return SessionHistory(row, launch, files, ledger, exits[-EXITS_KEPT:], handle)


def _find(store: Store, name: str) -> tuple[SessionRow, str | None]:
    """As the daemon does: by id, or the live holder of the name, or else its latest."""
    sessions = store.sessions.all()
    found = [(row, launch) for row, launch in reversed(sessions) if name in (row.id, row.name)]
    if not found:
        raise no_such_session(name, (row.name for row, _ in sessions))
    return min(found, key=lambda each: (each[0].id != name, each[0].ended is not None))
