"""The control commands for sessions."""

import math
from typing import Annotated

import msgspec
import trio

from hydra_daemon import model
from hydra_daemon.agents.launch import LaunchSettings, Options
from hydra_daemon.base.times import spoken
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import HydraError, TimedOut, UsageError
from hydra_daemon.host.tmux import Unanswered
from hydra_daemon.operations.dispatch import Limit, Params
from hydra_daemon.server.daemon import Daemon
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.sessions.usage import UsageMeter
from hydra_daemon.worktrees.worktrees import Release, WorktreeOptions, Worktrees
from hydra_shell.files import tail

_TIME_TO_START = 15.0


class Named(Params):
    name: str


class Spawn(WorktreeOptions, kw_only=True):
    name: str | None = None
    role: str = "worker"
    fork: str | None = None
    initiator: str | None = None
    idempotency_key: Annotated[str, msgspec.Meta(max_length=1024)] | None = None
    settle: bool = False


class Respawn(Options, kw_only=True):
    name: str | None = None
    all: bool = False
    fresh: bool = False
    keep_env: bool = False
    settle: bool = False


class Remove(Named):
    force: bool = False


class Removal(model.Data):
    session_id: str | None
    """None where only a worktree was left."""
    name: str
    withdrawn: int
    worktree: Release | None


class Listing(Params):
    ended: bool = False
    usage: bool = False
    after: str | None = None
    limit: Limit | None = None


class Wait(Named):
    until: model.State | model.Activity | None = msgspec.field(default=None, name="for")
    timeout: Annotated[float, msgspec.Meta(ge=0)] | None = None


class Peek(Named):
    history: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0


class OfLife(Named):
    life: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Exits(Named):
    after: int = -1
    limit: Limit | None = None


def add_sessions(daemon: Daemon) -> None:
    handlers, add = _Handlers(daemon.fleet, daemon.worktrees), daemon.commands.add
    add("spawn", Spawn, handlers.spawn)
    add("respawn", Respawn, handlers.respawn)
    add("list", Listing, handlers.listing)
    add("status", Named, handlers.status)
    add("kill", Named, handlers.kill)
    add("rm", Remove, handlers.remove)
    add("wait", Wait, handlers.wait)
    add("attach", Named, handlers.attach)
    add("peek", Peek, handlers.peek)
    add("logs", OfLife, handlers.logs)
    add("why", Exits, handlers.why)


class _Handlers:
    def __init__(self, fleet: Fleet, worktrees: Worktrees) -> None:
        self._worktrees = worktrees
        self._fleet = fleet
        self._store = fleet.store
        self._usage = UsageMeter()

    async def spawn(self, params: Spawn) -> model.Session:
        self._store.repeats.refuse_if_used(params.idempotency_key)
        if params.name is not None:  # before a set-up that may take minutes
            self._fleet.check_available(params.name)
        base = self._fork_of(params) if params.fork else None
        label = params.name or (params.command or [params.agent or "claude"])[0].rpartition("/")[2]
        async with self._worktrees.provide(params, label, base) as placed:
            launch = self._fleet.plan(placed, base, fresh=not params.fork)
            with self._store.transaction():
                session = self._fleet.create(launch, params.name, params.role)
                self._store.repeats.claim(params.idempotency_key, sessionId=session.id)
        return await self._once_started(session, 0, settle=params.settle)

    async def respawn(self, params: Respawn) -> model.Session | list[model.Session]:
        if params.all == (params.name is not None):
            raise UsageError("Name one session, or give --all.")
        if params.keep_env:
            params.env = None
        if params.name is not None:
            return await self._respawn(self._fleet.find(params.name), params)
        listed = (each for each in self._fleet if each.launch and _is_listed(each))
        # A failed one cannot come back while another has its name.
        sessions = [each for each in listed if self._fleet.find(each.name) is each]
        for session in sessions:  # a bad setting is refused before any of them is touched
            self._fleet.plan(params, session.launch, fresh=params.fresh)
        return [await self._respawn(session, params) for session in sessions]

    async def listing(self, params: Listing) -> list[model.Session]:
        sessions = list(self._fleet)
        if params.after is not None:
            sessions = sessions[sessions.index(self._fleet.find(params.after)) + 1 :]
        listed = [each for each in sessions if params.ended or _is_listed(each)]
        views = [self._fleet.view(each) for each in listed[: params.limit]]
        if params.usage:
            await self._usage.fill_in(views)
        return views

    async def status(self, params: Named) -> model.Session:
        session = self._fleet.find(params.name)
        if not session.ended:
            await session.read_transcript()
        view = self._fleet.view(session)
        await self._usage.fill_in([view])
        return view

    async def kill(self, params: Named) -> model.Session:
        session = self._fleet.find(params.name)
        self._fleet.stop(session)
        await session.stopped()
        return self._fleet.view(session)

    async def remove(self, params: Remove) -> Removal:
        try:
            session = self._fleet.find(params.name)
        except HydraError:
            if (left := self._worktrees.left_behind(params.name)) is None:
                raise
            return Removal(None, params.name, 0, await self._worktrees.release(left, force=params.force))
        removal = Removal(session.id, session.name, self._store.messages.pending_count(session.id), None)
        self._fleet.remove(session)
        if worktree := self._worktrees.of(session):
            removal.worktree = await self._worktrees.release(
                worktree, force=params.force, session=session.name
            )
        return removal

    async def wait(self, params: Wait) -> model.Session:
        session = self._fleet.find(params.name)

        def reached() -> bool:
            return params.until in (session.state, session.doing.activity)

        with trio.move_on_after(math.inf if params.timeout is None else params.timeout):
            await session.changes.until(lambda: reached() or session.ended)
        if reached() or (session.ended and params.until is None):
            return self._fleet.view(session)
        if session.ended:
            raise HydraError(f"{session.name} ended before it was {params.until}: {session.ending()}")
        raise TimedOut(f"{session.name} is still {session.state} after {spoken(params.timeout or 0)}.")

    async def attach(self, params: Named) -> Frame:
        session = self._fleet.find(params.name)
        self._fleet.require_supervised(session)
        try:
            pane = None if session.ended else await self._fleet.tmux.pane_of(session.id)
        except Unanswered as error:
            raise HydraError(f"Cannot attach to {session.name}: {error}") from None
        if pane is None:
            raise HydraError(
                f"{session.name} is {session.state} and has no pane. See `hydra why {session.name}`."
            )
        return {"command": [*self._fleet.tmux.client(), "attach-session", "-t", pane.id]}

    async def peek(self, params: Peek) -> Frame:
        session = self._fleet.find(params.name)
        return {"name": session.name, "screen": await self._fleet.screen(session, params.history)}

    def logs(self, params: OfLife) -> Frame:
        session = self._fleet.find(params.name)
        self._fleet.require_supervised(session)
        life = session.life if params.life is None else params.life
        paths = {kind: session.files.of_life(life, kind) for kind in ("stderr", "debug")}
        if params.life is not None and not paths["debug"].exists():
            raise HydraError(f"{session.name} has no logs of life {life}. Its latest life is {session.life}.")
        texts = {kind: tail(path, 1 << 17) for kind, path in paths.items()}
        return {"life": life, **texts, **{f"{kind}Path": str(path) for kind, path in paths.items()}}

    def why(self, params: Exits) -> list[model.Exit]:
        exits = self._store.sessions.exits(self._fleet.find(params.name).id)
        return [exit for exit in exits if exit.life > params.after][: params.limit]

    def _fork_of(self, params: Spawn) -> LaunchSettings:
        if params.resume:
            raise UsageError("Give --fork or --resume, not both.")
        return self._fleet.fork_of(self._fleet.find(params.fork or ""))

    async def _respawn(self, session: TrackedSession, params: Respawn) -> model.Session:
        self._fleet.respawn(session, params, fresh=params.fresh)
        await session.changes.until(lambda: session.row.wanted != "respawn")
        return await self._once_started(session, session.row.first_life, settle=params.settle)

    async def _once_started(self, session: TrackedSession, life: int, *, settle: bool) -> model.Session:
        """To `settle` is to wait on, until the agent is seen to be working, idle or held at a dialog."""

        def started() -> bool:
            if session.ledger.latest_life < life or session.state == "stopping":
                return False
            if settle and session.claude_home:
                return session.doing.activity == "needs_input" or (
                    session.connected and session.doing.activity != "unknown"
                )
            return session.state != "starting" or bool(session.launch and session.launch.profile.bridge)

        with trio.move_on_after(_TIME_TO_START):
            await session.changes.until(lambda: session.ended or started())
        return self._fleet.view(session)


def _is_listed(session: TrackedSession) -> bool:
    return not session.ended or session.state == "failed"
