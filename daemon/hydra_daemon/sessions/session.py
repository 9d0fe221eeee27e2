"""What the daemon knows of one session."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from hydra_daemon import model
from hydra_daemon.agents.claude.state import Status, Transcript, claude_home, find_transcript, read_status
from hydra_daemon.agents.launch import COMMAND, LaunchSettings, full_environment
from hydra_daemon.base.changes import Changes
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.host.processes import Process
from hydra_daemon.host.tmux import Pane
from hydra_daemon.store.messages import ID_PATTERN
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles
from hydra_shell.records import Ledger

_MESSAGE_ID = re.compile(ID_PATTERN.encode())


@dataclass(frozen=True, slots=True)
class Doing:
    activity: model.Activity = "unknown"
    detail: str | None = None
    fault: model.Fault | None = None


@dataclass(frozen=True, slots=True)
class Outsider:
    """What the bridge of a hand-started agent told of it."""

    process: Process | None = None
    claude_home: Path | None = None


class TrackedSession:
    """`launch` is None for an external session, which Hydra did not start and does not supervise."""

    def __init__(
        self, row: SessionRow, launch: LaunchSettings | None, files: SessionFiles, store: Store
    ) -> None:
        self.row = row
        self.launch = launch
        self.files = files
        self.ledger = Ledger(files / "ledger")
        self.state: model.State = row.ended or ("starting" if launch else "unreachable")
        self.doing = Doing()
        self.connected = False
        self.pane: Pane | None = None
        self.loop: Process | None = None
        self.outsider = Outsider()
        self.last_exit: model.Exit | None = next(iter(store.sessions.exits(row.id, latest=1)), None)
        self.call_site: dict[str, str] = {}
        """The run, phase and role that it is busy with, for its crash log."""
        self.first_growing_log = 0
        """The logs of earlier lives have been capped for the last time."""
        self.changes = Changes()
        self._store = store
        self._transcript: Transcript | None = None
        self._reading = trio.Lock()

    @property
    def id(self) -> str:
        return self.row.id

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def ended(self) -> bool:
        return self.state in model.ENDED

    @property
    def bridge(self) -> model.Connectedness:
        return "connected" if self.connected else "disconnected"

    @property
    def runs_claude(self) -> bool:
        """Under Hydra's loop and hooks, which a hand-started one is not."""
        return self.launch is not None and self.launch.profile.kind == "claude"

    @property
    def life(self) -> int:
        return max(self.ledger.latest_life, self.last_exit.life if self.last_exit else 0)

    @property
    def agent(self) -> Process | None:
        """The process of the life that has no exit record yet. It may have died this instant."""
        start = self.ledger.starts.get(self.life)
        if start and self.life not in self.ledger.exits:
            return Process.of(start)
        return self.outsider.process

    @property
    def claude_home(self) -> Path | None:
        if self.launch and self.runs_claude:
            return claude_home(full_environment(self.launch), self.launch.cwd)
        return self.outsider.claude_home

    @property
    def conversation(self) -> str | None:
        if self.launch and self.launch.profile.kind == "codex":  # it picks its own, and no hook says when
            return self.noted_conversation() or self.row.conversation
        return self.row.conversation

    def noted_conversation(self) -> str | None:
        """The one in its files. From a respawn until its first life, they may name one that was dropped."""
        respawning = self.row.wanted == "respawn" or self.ledger.latest_life < self.row.first_life
        return None if respawning else self.files.conversation()

    def claude_status(self) -> Status | None:
        home, agent = self.claude_home, self.agent
        return read_status(home, agent.pid) if home and agent else None

    def transcript_path(self) -> Path | None:
        home, conversation = self.claude_home, self.row.conversation
        if self._transcript and self._transcript.path.stem == conversation:
            return self._transcript.path
        return find_transcript(home, conversation) if home and conversation else None

    async def read_transcript(self) -> Transcript | None:
        async with self._reading:
            if (path := self.transcript_path()) is None:
                return None
            if not self._transcript or self._transcript.path != path:
                self._transcript = Transcript(path, _MESSAGE_ID, since=self.row.created_at)
            await trio.to_thread.run_sync(self._transcript.read_on)
            self.row.tokens[path.stem] = self._transcript.tokens
            return self._transcript

    def update(self, launch: LaunchSettings | None = None, *, durable: bool = True, **changes: Any) -> None:
        """Changes the row in memory only once it is stored."""

        def apply() -> None:
            self.row = replace(self.row, **changes)
            self.launch = launch or self.launch
            self.changes.announce()

        with self._store.transaction(durable=durable):
            self._store.sessions.save(replace(self.row, **changes), launch)
            self._store.on_commit(apply)

    async def stopped(self) -> None:
        """Waits for a stop to be carried out, or overtaken by a respawn."""
        await self.changes.until(lambda: self.ended or self.row.wanted != "stop")

    def show(self, state: model.State) -> None:
        self.state = state
        if self.ended:
            self.doing = Doing()
        self.changes.announce()

    def note(self, kind: str, text: str, **data: object) -> None:
        reason = self.last_exit.reason if self.last_exit else None
        self._store.journal.note(
            kind, text, session=self.name, session_id=self.id, run=self.row.run, reason=reason, data=data
        )

    def restarts_left(self) -> int | None:
        if self.launch is None:
            return None
        return self.ledger.restarts_left(self.launch.max_restarts, since=self.row.first_life)

    def ending(self) -> str:
        """Why an ended session ended."""
        if self.launch is None:
            return "the agent, which was started by hand, is gone"
        exit = self.last_exit
        if self.state == "stopped" and not (exit and exit.cause == "stopped"):  # stopped between lives
            return self.row.stop_reason + (f"; its last life: {exit.reason}" if exit else "")
        return exit.reason if exit else self.state

    def view(self, parent: str | None) -> model.Session:
        row, live = self.row, not self.ended
        agent, loop, pane = (self.agent, self.loop, self.pane) if live else (None, None, None)
        return model.Session(
            session_id=row.id,
            name=row.name,
            role=row.role,
            agent=self.launch.agent if self.launch else "external",
            thread_id=row.thread_id,
            cwd=row.cwd,
            description=row.description,
            state=self.state,
            activity=self.doing.activity,
            activity_detail=self.doing.detail,
            bridge=self.bridge,
            status=self.bridge,
            pid=agent.pid if agent else None,
            loop_pid=loop.pid if loop else None,
            pane_id=pane.id if pane else None,
            life=self.life,
            restarts_left=self.restarts_left(),
            generation=row.generation,
            conversation_id=None if self.launch and self.launch.agent == COMMAND else self.conversation,
            worktree=row.worktree,
            tokens=sum(row.tokens.values()) if row.tokens or self.claude_home else None,
            last_exit=self.last_exit,
            parent=parent,
            created_at=row.created_at,
            ended_at=row.ended_at if self.ended else None,
        )


def no_such_session(name: str, known: Iterable[str]) -> HydraError:
    hint = did_you_mean(name, known) or " See `hydra list --ended`."
    return HydraError(f"There is no session {one_line(name, 80)!r}.{hint}")
