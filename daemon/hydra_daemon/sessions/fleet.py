"""All sessions: finding, creating, stopping and forgetting them."""

import logging
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import trio
from msgspec.structs import replace

from hydra_daemon import model
from hydra_daemon.agents.install import check_startable
from hydra_daemon.agents.launch import (
    COMMAND,
    LaunchSettings,
    Options,
    blank_launch,
    configure,
    with_new_conversation,
)
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.diagnosis.exits import ExitRecorder
from hydra_daemon.errors import HydraError
from hydra_daemon.host.tmux import Tmux, Unanswered
from hydra_daemon.host.watcher import FileWatcher
from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.pacing import Pacing
from hydra_daemon.sessions.panes import Panes
from hydra_daemon.sessions.session import TrackedSession, no_such_session
from hydra_daemon.sessions.supervisor import Services, Supervisor
from hydra_daemon.store.database import StoreError, load
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles, tail

log = logging.getLogger(__name__)

MAX_LIVE_SESSIONS = 1000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def check_name(name: str, what: str = "name") -> None:
    if not _NAME.fullmatch(name):
        raise HydraError(
            f"{one_line(name, 80)!r} is not a valid {what}."
            " Use up to 64 letters, digits, - and _, beginning with a letter or digit."
        )


class Fleet:
    def __init__(self, store: Store, state: StateDir, config: LiveConfig, nursery: trio.Nursery) -> None:
        self.store = store
        self.state = state
        self.config = config
        self.tmux = Tmux(state, config)
        self.watcher = FileWatcher()
        self.on_life: list[Callable[[TrackedSession], None]] = []
        """Called when a session is created, adopted or respawned."""
        self.on_end: list[Callable[[TrackedSession], None]] = []
        """Called in the transaction that stores a session's end."""
        self._nursery = nursery
        self._sessions: dict[str, TrackedSession] = {}
        self._by_name: dict[str, TrackedSession] = {}
        self._supervisors: dict[str, Supervisor] = {}
        self._unsaved_ends: set[TrackedSession] = set()
        self._services = Services(
            config,
            Panes(self.tmux, state),
            ExitRecorder(store, state),
            Pacing(store.journal, nursery),
            self.watcher,
            self._store_end,
        )

    def __iter__(self) -> Iterator[TrackedSession]:
        return iter(list(self._sessions.values()))

    def adopt_all(self) -> None:
        for row, launch in self.store.sessions.all():
            session = self._session(row, load(launch, LaunchSettings) if launch else None)
            self._admit(session, adopted=True)

    def get(self, session_id: str | None) -> TrackedSession | None:
        return self._sessions.get(session_id or "")

    def find(self, name: str) -> TrackedSession:
        """By id or name. A name that was taken again means its latest holder."""
        if session := self._sessions.get(name) or self._by_name.get(name):
            return session
        raise no_such_session(name, self._by_name)

    def view(self, session: TrackedSession) -> model.Session:
        parent = self.get(session.row.parent)
        return session.view(parent.name if parent else None)

    def tell(self, session: TrackedSession, event: lc.Event) -> None:
        if supervisor := self._supervisors.get(session.id):
            supervisor.tell(event)

    def plan(
        self, options: Options, base: LaunchSettings | None = None, *, fresh: bool = True
    ) -> LaunchSettings:
        """Checked launch settings. Nothing is stored or started."""
        config = self.config.reload()
        base = base or blank_launch(config)
        launch = configure(
            with_new_conversation(base) if fresh else base, options, config, self.state.profiles
        )
        check_startable(launch)
        return launch

    def fork_of(self, session: TrackedSession) -> LaunchSettings:
        """A base for `plan`: the session's settings, and a copy of its conversation."""
        self.require_supervised(session)
        assert session.launch
        return replace(with_new_conversation(session.launch), fork_from=session.conversation, prompt="")

    def require_supervised(self, session: TrackedSession) -> None:
        self._supervisor(session)

    def create(
        self, launch: LaunchSettings, name: str | None = None, role: str = "worker", **row: Any
    ) -> TrackedSession:
        """Stores a session, and starts it once the open transaction commits."""
        check_name(role, "role")
        if name is None:
            program = launch.profile.start[0].rpartition("/")[2] if launch.agent == COMMAND else launch.agent
            name = self.free_name(program, numbered=True)
        self.check_available(name)
        self._check_conversation_free(launch, launch.conversation if launch.resumed else None)
        session_id = f"s-{secrets.token_hex(6)}"
        row.setdefault("thread_id", f"t-{secrets.token_hex(6)}")
        row.update(token=secrets.token_hex(32), cwd=launch.cwd, conversation=launch.conversation)
        return self._insert(SessionRow(session_id, name, role, created_at=iso(), **row), launch)

    def join(self, session_id: str, cwd: str | None) -> TrackedSession:
        """An agent that somebody else started."""
        check_name(session_id, "session id")
        self.check_room()
        thread = f"t-{secrets.token_hex(6)}"
        role = "main" if session_id == "main" else "worker"
        return self._insert(
            SessionRow(session_id, self.free_name(session_id), role, thread, iso(), cwd=cwd), None
        )

    def rejoin(self, session: TrackedSession) -> None:
        self.check_room()
        session.update(name=self.free_name(session.name), ended=None, ended_at=None)
        session.show("unreachable")
        self._enliven(session)

    def free_name(self, wish: str, *, numbered: bool = False) -> str:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", wish).strip("-_")[:56] or "agent"
        if not numbered and not self._is_taken(stem):
            return stem
        number = 1 if numbered else 2
        while f"{stem}-{number}" in self._by_name or self._is_taken(f"{stem}-{number}"):
            number += 1
        return f"{stem}-{number}"

    def check_available(self, name: str) -> None:
        check_name(name)
        if self._is_taken(name):
            raise HydraError(f"The name {name!r} is taken. Choose another, or `hydra kill {name}` first.")
        self.check_room()

    def check_room(self, wanted: int = 1) -> None:
        """Whoever creates several in one transaction asks for them all: none counts until the commit."""
        room = MAX_LIVE_SESSIONS - wanted
        if len(self._sessions) > room and sum(not each.ended for each in self) > room:
            raise HydraError(f"There may be at most {MAX_LIVE_SESSIONS:,} live sessions. Stop some first.")

    def stop(self, session: TrackedSession, reason: str = "stopped on request") -> None:
        if not session.ended:
            self._supervisor(session).ask("stop", reason)

    def respawn(self, session: TrackedSession, options: Options, *, fresh: bool = False) -> None:
        supervisor = self._supervisor(session)
        if session.ended:
            self.check_available(session.name)
        launch = self.plan(options, session.launch, fresh=fresh)
        assert session.launch
        if launch.profile.kind != session.launch.profile.kind and not fresh:
            raise HydraError(f"The agent {launch.agent!r} cannot take up this conversation. Add --fresh.")
        moved = launch.conversation != session.launch.conversation
        conversation = launch.conversation if moved else session.conversation
        self._check_conversation_free(launch, conversation, but_for=session)
        before, session.row = session.row, replace(session.row, conversation=conversation, cwd=launch.cwd)
        try:
            supervisor.ask("respawn", "stopped to be respawned", launch)
        except StoreError:  # refused, so the agent goes on as it was
            session.row = before
            raise
        session.note("session.respawning", "a respawn was asked for")
        self._enliven(session)

    def end_external(self, session: TrackedSession) -> None:
        session.row.ended, session.row.ended_at = "finished", iso()
        session.show("finished")
        self._store_end(session)

    def remove(self, session: TrackedSession) -> None:
        if session.connected if session.launch is None else not session.ended:
            remedy = (
                "Quit it first" if session.launch is None else f"Stop it first: `hydra kill {session.name}`"
            )
            raise HydraError(f"{session.name} has not ended. {remedy}.")
        if not session.ended:
            self.end_external(session)
        undelivered = self.store.messages.pending_ids(session.id)
        with self.store.transaction():
            self.store.messages.mark(session.id, undelivered, "withdrawn")
            self.store.sessions.delete(session.id)
            if not any(
                other.row.thread_id == session.row.thread_id and other is not session for other in self
            ):
                self.store.messages.delete_thread(session.row.thread_id)
            withdrawn = f"; {len(undelivered)} undelivered messages were withdrawn" if undelivered else ""
            session.note("session.removed", f"forgotten{withdrawn}", withdrawn=len(undelivered))
        del self._sessions[session.id]
        if self._by_name.get(session.name) is session:
            del self._by_name[session.name]
            self._by_name.update({other.name: other for other in self if other.name == session.name})
        if supervisor := self._supervisors.pop(session.id, None):
            supervisor.close()
        self._services.coroner.forget(session)
        self._unsaved_ends.discard(session)
        shutil.rmtree(session.files.root, ignore_errors=True)

    async def screen(self, session: TrackedSession, history: int = 0) -> str:
        """The pane's text, or for an ended session the last that was saved."""
        self.require_supervised(session)
        try:
            pane = None if session.ended else await self.tmux.pane_of(session.id)
            text = await self.tmux.capture(pane, history) if pane else ""
        except Unanswered as error:
            raise HydraError(f"Cannot read the screen of {session.name}: {error}") from None
        return (text if pane else tail(session.files.of_life(session.life, "screen"), 1 << 18)).rstrip()

    def save_ends(self) -> None:
        """Tries again what a full disk refused."""
        for session in list(self._unsaved_ends):
            self._store_end(session)

    def _supervisor(self, session: TrackedSession) -> Supervisor:
        if supervisor := self._supervisors.get(session.id):
            return supervisor
        raise HydraError(
            f"{session.name} was started by hand, so it has no pane and Hydra does not control it."
        )

    def _is_taken(self, name: str) -> bool:
        holder = self._by_name.get(name) or self._sessions.get(name)
        return holder is not None and not holder.ended

    def _check_conversation_free(
        self, launch: LaunchSettings, conversation: str | None, but_for: TrackedSession | None = None
    ) -> None:
        """Claude Code lets two processes write one transcript, with no more than a warning."""
        if conversation is None or launch.profile.kind == "plain":
            return
        for other in self:
            if other is not but_for and not other.ended and other.conversation == conversation:
                raise HydraError(
                    f"{other.name} is in that conversation. Use --fork {other.name}, or stop it first."
                )

    def _session(self, row: SessionRow, launch: LaunchSettings | None) -> TrackedSession:
        return TrackedSession(row, launch, SessionFiles(self.state.sessions / row.id), self.store)

    def _insert(self, row: SessionRow, launch: LaunchSettings | None) -> TrackedSession:
        session = self._session(row, launch)
        with self.store.transaction():
            self.store.sessions.save(row, launch)
            session.note(
                "session.created", f"created: {launch.agent} in {launch.cwd}" if launch else "joined"
            )
            self.store.on_commit(lambda: self._admit(session, adopted=False))
        return session

    def _admit(self, session: TrackedSession, *, adopted: bool) -> None:
        self._sessions[session.id] = session
        if session.launch:
            supervisor = self._supervisors[session.id] = Supervisor(session, self._services)
            if adopted:
                supervisor.adopt()
            else:
                supervisor.tell(lc.Created())
            self._nursery.start_soon(supervisor.run, name=f"supervisor of {session.name}")
        if not session.ended:
            self._enliven(session)
        elif not self._is_taken(session.name):
            self._by_name[session.name] = session

    def _enliven(self, session: TrackedSession) -> None:
        self._by_name[session.name] = session
        for listener in self.on_life:
            listener(session)

    def _store_end(self, session: TrackedSession) -> None:
        self._unsaved_ends.discard(session)
        if not session.ended:
            return
        try:
            with self.store.transaction():
                session.update()
                for listener in self.on_end:
                    listener(session)
                session.note(f"session.{session.state}", session.ending())
        except StoreError as error:
            self._unsaved_ends.add(session)
            log.error("Could not store the end of %s yet. %s", session.name, error)
