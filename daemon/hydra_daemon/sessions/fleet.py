"""Finds, creates, respawns, stops and removes sessions, and runs the trio task that each has."""

import logging
import re
import secrets
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import trio

from hydra_daemon import model
from hydra_daemon.agents.kinds import kind_of
from hydra_daemon.agents.launch import COMMAND, LaunchSettings
from hydra_daemon.base.names import check_name, id_with_prefix
from hydra_daemon.base.text import one_line, some_of
from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.host import descriptors
from hydra_daemon.sessions import external_agents
from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.rebuilding import drop_copy
from hydra_daemon.sessions.session import TrackedSession, no_such_session
from hydra_daemon.sessions.supervisor import Supervisor
from hydra_daemon.sessions.views import view_of
from hydra_daemon.store.database import StoreError, load
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles

log = logging.getLogger(__name__)

MAX_LIVE_SESSIONS = 1000


def new_thread() -> str:
    return f"t-{secrets.token_hex(6)}"


class Fleet:
    """Holds every session, live or ended.

    From its creation to its removal each session has a nursery, in which its supervisor and each of the
    `session_jobs` run. `on_end` is called with a session and its parent, in the transaction that stores the
    session's end.
    """

    def __init__(
        self,
        store: Store,
        folder: Path,
        nursery: trio.Nursery,
        *,
        supervisor: Callable[[TrackedSession, Callable[[TrackedSession], None]], Supervisor],
        session_jobs: Sequence[Callable[[TrackedSession], Awaitable[None]]],
        on_end: Callable[[TrackedSession, TrackedSession | None], None],
    ) -> None:
        self._store = store
        self._folder = folder
        self._nursery = nursery
        self._new_supervisor = supervisor
        self._session_jobs = session_jobs
        self._on_end = on_end
        self._sessions: dict[str, TrackedSession] = {}
        self._by_name: dict[str, TrackedSession] = {}
        self._supervisors: dict[str, Supervisor] = {}
        self._scopes: dict[str, trio.CancelScope] = {}
        self._unsaved_ends: set[TrackedSession] = set()

    # Finding

    def __iter__(self) -> Iterator[TrackedSession]:
        return iter(list(self._sessions.values()))

    def get(self, session_id: str | None) -> TrackedSession | None:
        return self._sessions.get(session_id or "")

    def find(self, name: str) -> TrackedSession:
        """Returns the session with this name, id or beginning of an id, or raises an error with a hint."""
        if session := self.named(name) or self.get(id_with_prefix(name, self._sessions)):
            return session
        if run_id := self._store.runs.named(name):
            names = some_of([each.name for each in self if each.row.run == run_id]) or "none"
            raise HydraError(
                f"{name} is a run, not a session. See `hydra runs {name}`. Its sessions: {names}."
            )
        if self._store.tasks.has_name(name):
            raise HydraError(f"{name} is a task, and has no sessions yet. See `hydra tasks {name}`.")
        raise no_such_session(name, self._by_name)

    def named(self, name: str) -> TrackedSession | None:
        """Returns the session with this name or whole id. A name that was reused means its latest holder."""
        return self._sessions.get(name) or self._by_name.get(name)

    def view(self, session: TrackedSession) -> model.Session:
        parent = self.get(session.row.parent)
        return view_of(session, parent.name if parent else None)

    def self_or_child(self, session: TrackedSession, reference: str) -> TrackedSession:
        """Returns the session itself or one of its children, by name, id or thread, and refuses any other."""
        children = (each for each in reversed(self._sessions.values()) if each.row.parent == session.id)
        for each in (session, *children):
            if reference in (each.id, each.name, each.row.thread_id):
                return each
        raise HydraError(f"{one_line(reference, 80)!r} is neither this session nor one of its own children.")

    def family(self, session: TrackedSession) -> list[TrackedSession]:
        """Returns the session and all its descendants."""
        found = [session]
        for member in found:
            found += [each for each in self if each.row.parent == member.id]
        return found

    def name_or_id(self, session: TrackedSession) -> str:
        """Returns what a person can call the session: its name, or its id once the name has been reused."""
        return session.name if self._by_name.get(session.name) is session else session.id

    # Beginning

    def adopt_all(self) -> None:
        """Takes over the sessions that an earlier daemon stored."""
        for row, launch in self._store.sessions.all():
            session = self._register(row, load(launch, LaunchSettings) if launch else None)
            if not session.ended:
                self._note_worktree(session)
                if launch is None:
                    external_agents.restore(session)
            if supervisor := self._supervisors.get(session.id):
                supervisor.adopt()
            self._start_task(session)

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
        row.setdefault("thread_id", new_thread())
        row.update(token=secrets.token_hex(32), cwd=launch.cwd, conversation=launch.conversation)
        return self._insert(SessionRow(session_id, name, role, created_at=iso(), **row), launch)

    def join(self, session_id: str, cwd: str | None) -> TrackedSession:
        """Stores a new external session, which is an agent that somebody else started."""
        check_name(session_id, "session id")
        self._check_room()
        role = "main" if session_id == "main" else "worker"
        return self._insert(
            SessionRow(session_id, self.free_name(session_id), role, new_thread(), iso(), cwd=cwd), None
        )

    def rejoin(self, session: TrackedSession) -> None:
        """Brings an ended external session back, because its bridge has registered again."""
        self._check_room()
        session.update(name=self.free_name(session.name), ended=None, ended_at=None)
        session.set_state("unreachable")
        self._mark_live_again(session)

    def respawn(self, session: TrackedSession, launch: LaunchSettings, *, fresh: bool) -> None:
        """Asks for the session to be started anew with `launch`. `fresh` allows another kind of agent."""
        before = session.require_launch()
        if session.ended:
            self.check_available(session.name)
        if launch.profile.kind != before.profile.kind and not fresh:
            raise HydraError(f"The agent {launch.agent!r} cannot take up this conversation. Add --fresh.")
        moved = launch.conversation != before.conversation
        conversation = launch.conversation if moved else session.conversation
        self._check_conversation_free(launch, conversation, but_for=session)
        with self._store.transaction():
            self._supervisors[session.id].ask(
                "respawn",
                "stopped to be respawned",
                launch,
                conversation=conversation,
                cwd=launch.cwd,
                time_limit=None,
                limit_reached=None,
                restored_at=None,
            )
            session.note("session.respawning", "a respawn was asked for")
            self._store.on_commit(partial(self._mark_live_again, session))

    def free_name(self, preferred: str, *, numbered: bool = False) -> str:
        """Returns a valid, free name like `preferred`. It ends in a number if it must, or if `numbered`."""
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", preferred).strip("-_")[:56] or "agent"
        if not numbered and not self._is_taken(stem):
            return stem
        number = 1 if numbered else 2
        while f"{stem}-{number}" in self._by_name or self._is_taken(f"{stem}-{number}"):
            number += 1
        return f"{stem}-{number}"

    def check_available(self, name: str) -> None:
        """Raises unless the name is valid and free, and there is room for one more live session."""
        check_name(name)
        if self._store.tasks.has_name(name):
            raise HydraError(f"The name {name!r} is a task's. Choose another.")
        if self._is_taken(name):
            raise HydraError(f"The name {name!r} is taken. Choose another, or `hydra kill {name}` first.")
        self._check_room()

    def tell(self, session: TrackedSession, event: lc.Event) -> None:
        """Passes an event to the session's lifecycle. An external session has none."""
        if supervisor := self._supervisors.get(session.id):
            supervisor.tell(event)

    # Ending

    def stop(self, session: TrackedSession, reason: str = "stopped on request") -> None:
        if not session.ended:
            session.require_launch()
            self._supervisors[session.id].ask("stop", reason)

    async def remove(self, session: TrackedSession, *, durable: bool = True) -> int:
        """Deletes a session with its files. Returns how many undelivered messages were withdrawn."""
        is_live = session.connected if session.launch is None else not session.ended
        if is_live:
            remedy = (
                "Quit it first" if session.launch is None else f"Stop it first: `hydra kill {session.name}`"
            )
            raise HydraError(f"{session.name} has not ended. {remedy}.")
        if not session.ended:
            self._end_external(session)
        undelivered = self._store.messages.pending_ids(session.id)
        with self._store.transaction(durable=durable):
            self._store.messages.mark(session.id, undelivered, "withdrawn")
            session.delete()
            if not any(
                other.row.thread_id == session.row.thread_id and other is not session for other in self
            ):
                self._store.messages.delete_thread(session.row.thread_id)
            withdrawn = f"; {len(undelivered)} undelivered messages were withdrawn" if undelivered else ""
            session.note("session.removed", f"forgotten{withdrawn}", withdrawn=len(undelivered))
            self._store.on_commit(partial(self._forget, session))
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(partial(shutil.rmtree, session.files.root, ignore_errors=True))
        return len(undelivered)

    def save_ends(self) -> None:
        """Stores the ends of sessions that a full disk refused earlier."""
        for session in list(self._unsaved_ends):
            self._store_end(session)

    def _check_room(self) -> None:
        most = min(MAX_LIVE_SESSIONS, descriptors.most_sessions())
        if len(self._sessions) >= most and sum(not each.ended for each in self) >= most:
            if most < MAX_LIVE_SESSIONS:
                raise HydraError(descriptors.shortage_message())
            raise HydraError(f"There may be at most {MAX_LIVE_SESSIONS:,} live sessions. Stop some first.")

    def _is_taken(self, name: str) -> bool:
        holder = self._by_name.get(name) or self._sessions.get(name)
        return not holder.ended if holder else self._store.tasks.has_name(name)

    def _check_conversation_free(
        self, launch: LaunchSettings, conversation: str | None, but_for: TrackedSession | None = None
    ) -> None:
        """Raises if a live session has the conversation.

        An agent may let two processes write one transcript, with no more than a warning.
        """
        if conversation is None or not kind_of(launch).has_conversations:
            return
        for other in self:
            if other is not but_for and not other.ended and other.conversation == conversation:
                raise HydraError(
                    f"{other.name} is in that conversation. Use --fork {other.name}, or stop it first."
                )

    def _insert(self, row: SessionRow, launch: LaunchSettings | None) -> TrackedSession:
        with self._store.transaction():
            self._store.sessions.save(row, launch)
            session = self._register(row, launch)
            self._store.on_rollback(partial(self._unregister, session))
            self._note_worktree(session)
            session.note(
                "session.created", f"created: {launch.agent} in {launch.cwd}" if launch else "joined"
            )
            self.tell(session, lc.Created())
            self._store.on_commit(partial(self._start_task, session))
        return session

    def _register(self, row: SessionRow, launch: LaunchSettings | None) -> TrackedSession:
        """Builds the session and its supervisor, in memory only."""
        session = TrackedSession(row, launch, SessionFiles(self._folder / row.id), self._store)
        if not (session.ended and self._is_taken(row.name)):
            self._by_name[row.name] = session
        self._sessions[row.id] = session
        if launch:
            self._supervisors[row.id] = self._new_supervisor(session, self._store_end)
        return session

    def _unregister(self, session: TrackedSession) -> None:
        """Drops the session from memory. Its name goes back to the latest other session that had it."""
        del self._sessions[session.id]
        self._supervisors.pop(session.id, None)
        if self._by_name.get(session.name) is session:
            del self._by_name[session.name]
            self._by_name.update({other.name: other for other in self if other.name == session.name})

    def _start_task(self, session: TrackedSession) -> None:
        supervisor = self._supervisors.get(session.id)
        owner = supervisor.run if supervisor else partial(external_agents.watch, session, self._end_external)
        scope = self._scopes[session.id] = trio.CancelScope()

        async def serve() -> None:
            with scope:
                async with trio.open_nursery() as nursery:
                    for job in self._session_jobs:
                        nursery.start_soon(job, session)
                    await owner()

        self._nursery.start_soon(serve, name=f"session {session.name}")

    def _mark_live_again(self, session: TrackedSession) -> None:
        """Gives a session that is live again its name back, and looks up its worktree anew."""
        self._by_name[session.name] = session
        self._note_worktree(session)

    def _note_worktree(self, session: TrackedSession) -> None:
        """Stores which of Hydra's worktrees the session's directory is in, if any."""
        change = self._store.changes.containing(session.row.cwd)
        if change and (change.worktree, change.id) != (session.row.worktree, session.row.worktree_id):
            session.update_regardless(worktree=change.worktree, worktree_id=change.id)

    def _end_external(self, session: TrackedSession) -> None:
        session.set_state("finished")
        self._store_end(session)

    def _store_end(self, session: TrackedSession) -> None:
        self._unsaved_ends.discard(session)
        if not session.ended:
            return
        try:
            with self._store.transaction():
                session.update()
                self._on_end(session, self.get(session.row.parent))
                session.note(f"session.{session.state}", session.end_reason())
        except StoreError as error:
            self._unsaved_ends.add(session)
            log.error("Could not store the end of %s yet. %s", session.name, error)

    def _forget(self, session: TrackedSession) -> None:
        self._unregister(session)
        self._scopes.pop(session.id).cancel()
        self._unsaved_ends.discard(session)
        drop_copy(session.files)
