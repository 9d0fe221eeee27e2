"""Operations on sessions that exist: looking at them, waiting for them, and stopping them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import trio

from hydra_daemon.api import table
from hydra_daemon.api.arguments import Describe, KillChild, ListSessions, PeekAtChild
from hydra_daemon.api.params import Named, Peek, SessionListing, Wait
from hydra_daemon.api.results import Attachment, Screen
from hydra_daemon.base.text import harmless, last_lines, one_line
from hydra_daemon.changes.repository import repository_and_branch_of
from hydra_daemon.errors import HydraError
from hydra_daemon.host.threads import FileSystemTimeout, in_thread_with_timeout
from hydra_daemon.messages.questions import OpenQuestions
from hydra_daemon.model import Session
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.panes import Panes
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.sessions.usage import UsageMeter
from hydra_daemon.sessions.waiting import wait_for

_MOST_LINES = 500
_LISTED_FOR_AGENTS = (
    *("name", "sessionId", "threadId", "role", "description"),
    *("state", "activity", "status", "parent", "cwd"),
)


@dataclass(frozen=True, slots=True)
class SessionOperations:
    fleet: Fleet
    panes: Panes
    usage: UsageMeter
    open_questions: OpenQuestions

    @handles(table.LIST)
    async def listing(self, _: Caller, params: SessionListing) -> list[Session]:
        sessions = list(self.fleet)
        if params.after is not None:
            sessions = sessions[sessions.index(self.fleet.find(params.after)) + 1 :]
        listed = [each for each in sessions if params.ended or each.is_listed]
        views = await self._views_with_branches(listed[: params.limit])
        if params.usage:
            await self.usage.fill_in(views)
        return views

    @handles(table.LIST_SESSIONS)
    def list_for_agent(self, _: Caller, call: ListSessions) -> list[dict[str, Any]]:
        listed = (each for each in self.fleet if call.include_ended or not each.ended)
        views = (msgspec.to_builtins(self.fleet.view(each)) for each in listed)
        return [{key: view[key] for key in _LISTED_FOR_AGENTS} for view in views]

    @handles(table.STATUS)
    async def status(self, _: Caller, params: Named) -> Session:
        session = self.fleet.find(params.name)
        if not session.ended:
            await session.read_transcript()
        self.open_questions.catch_up(session)
        question = next(iter(self.open_questions.open(session)), None)
        [view] = await self._views_with_branches([session])
        view.question = question
        if launch := session.launch:
            view.prompt, view.prompt_on_resume = launch.prompt, session.kind.prompt_on_resume(launch.profile)
        await self.usage.fill_in([view])
        return view

    @handles(table.SET_DESCRIPTION)
    def describe(self, caller: Caller, call: Describe) -> str:
        subject = self.fleet.self_or_child(caller.agent, call.session_id) if call.session_id else caller.agent
        subject.update(description=one_line(call.description, 120) or None)
        return f"description set for {subject.name}"

    @handles(table.WAIT)
    async def wait(self, _: Caller, params: Wait) -> Session | list[Session]:
        names = [params.name] if isinstance(params.name, str) else params.name
        goals = [params.until] if isinstance(params.until, str) else params.until or []
        reached = await wait_for([self.fleet.find(name) for name in names], goals, params.any, params.timeout)
        views = [self.fleet.view(session) for session in reached]
        return views[0] if isinstance(params.name, str) else views

    @handles(table.ATTACH)
    async def attach(self, _: Caller, params: Named) -> Attachment:
        return Attachment(await self.panes.attach_command(self.fleet.find(params.name)))

    @handles(table.PEEK)
    async def peek(self, _: Caller, params: Peek) -> Screen:
        session = self.fleet.find(params.name)
        return Screen(session.name, await self.panes.screen(session, params.history))

    @handles(table.PEEK_SESSION)
    async def peek_at_child(self, caller: Caller, call: PeekAtChild) -> str:
        lines = min(max(call.lines, 1), _MOST_LINES)
        screen = await self.panes.screen(self._child(caller, call.name), history=lines)
        return harmless(last_lines(screen, lines)) or "(the screen is empty)"

    @handles(table.KILL)
    async def kill(self, _: Caller, params: Named) -> Session:
        session = self.fleet.find(params.name)
        self.fleet.stop(session)
        await session.stopped()
        return self.fleet.view(session)

    @handles(table.KILL_SESSION)
    async def kill_child(self, caller: Caller, call: KillChild) -> str:
        if not (reference := call.session_id or call.thread_id):
            raise HydraError("give a session_id or a thread_id.")
        child = self._child(caller, reference)
        self.fleet.stop(child, f"stopped by its parent, {caller.agent.name}")
        await child.stopped()
        return f"killed session {child.id}"

    async def _views_with_branches(self, sessions: list[TrackedSession]) -> list[Session]:
        """Returns the sessions' views, each with the repository and branch of its directory."""
        views = [self.fleet.view(each) for each in sessions]
        folders = [each.observer.directory() or each.row.cwd for each in sessions]
        with (
            suppress(FileSystemTimeout),
            trio.move_on_after(1),
        ):  # A mount that hangs must not hold up the list.
            places = await in_thread_with_timeout(
                lambda: {each: repository_and_branch_of(each) for each in set(folders) if each}
            )
            for view, folder in zip(views, folders, strict=True):
                view.repository, view.branch = places.get(folder or "", (None, None))
        return views

    def _child(self, caller: Caller, reference: str) -> TrackedSession:
        """Returns the named session, which must be a child of the calling agent."""
        if (child := self.fleet.self_or_child(caller.agent, reference)) is caller.agent:
            raise HydraError("that is this session, not one of its own children.")
        return child
