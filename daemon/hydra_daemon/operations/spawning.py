"""Handles the operations that start an agent: spawn and respawn, and an agent's spawning of a child.

A spawn first prepares checked launch settings, and perhaps a worktree, which may take minutes. It then
creates the session in one transaction (`caller.accept`). A few more operations list what a spawn can be
given.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.agents.kinds import KINDS, offered_permission_modes
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.planning import (
    Assignment,
    Planner,
    fork_of,
    inheritable_settings,
    with_settings_cleared,
)
from hydra_daemon.agents.profiles import load_profiles
from hydra_daemon.api import table
from hydra_daemon.api.arguments import SpawnChild
from hydra_daemon.api.operation import Params, params_of
from hydra_daemon.api.options import DEFAULT_AGENT
from hydra_daemon.api.params import Respawn, Spawn
from hydra_daemon.base.booleans import parse_boolean
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import positive_duration
from hydra_daemon.changes.repository import repository_and_branch_of
from hydra_daemon.changes.worktrees import Worktrees, check_options
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.host.threads import in_thread_with_timeout
from hydra_daemon.messages.limiting import require_budget_left
from hydra_daemon.model import Session
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.store import Store

_TIME_TO_START = 15.0
_MOST_QUOTED = 100
"""At most this many messages of the parent's thread are quoted in a child's prompt."""
_CHILD_INSTRUCTIONS = (
    "The agent {parent} started you for one task, and does not see your terminal. When you are done, or"
    ' need an answer, call the hydra tool send_to_thread with the target "parent".'
)


@dataclass(frozen=True, slots=True)
class SpawningOperations:
    store: Store
    config: LiveConfig
    profiles: Path
    planner: Planner
    worktrees: Worktrees
    fleet: Fleet

    @handles(table.SPAWN)
    async def spawn(self, caller: Caller, params: Spawn) -> Session:
        return await self._view_once_started(await self.start(caller, params), 0, settle=params.settle)

    async def start(
        self, caller: Caller, params: Spawn, once_reserved: Callable[[str], None] = lambda _: None
    ) -> TrackedSession:
        """Creates a session, and returns it without waiting for its agent to start.

        If a worktree is asked for, `once_reserved` is called with a label for the session when only the
        worktree's making and set-up remain.
        """

        def create(launch: LaunchSettings) -> TrackedSession:
            session = self.fleet.create(launch, params.name, params.role)
            self.store.idempotency.claim(params.idempotency_key, sessionId=session.id)
            return session

        self.store.idempotency.refuse_if_used(params.idempotency_key)
        label = params.name or (params.command or [params.agent or DEFAULT_AGENT])[0].rpartition("/")[2]
        async with self._prepared(
            caller, params, label, self._settings_of_fork(params), None, once_reserved
        ) as launch:
            return caller.accept(lambda: create(launch))

    @handles(table.SPAWN_SESSION)
    async def spawn_child(self, caller: Caller, call: SpawnChild) -> str:
        parent = caller.agent

        def name() -> str:
            return call.name or self.fleet.free_name(f"{parent.name[:50]}-child", numbered=True)

        def create(launch: LaunchSettings) -> str:
            # This is checked again, since a sibling may have been spawned while a worktree was being made.
            self._check_room_for_a_child(parent)
            child = self.fleet.create(
                launch, name(), parent=parent.id, description=one_line(call.topic, 120), time_limit=time_limit
            )
            where = f", worktree: {child.row.worktree}" if call.worktree else ""
            ids = f"session_id: {child.id}, thread_id: {child.row.thread_id}"
            return f"session spawned (name: {child.name}, {ids}{where})"

        time_limit = _time_limit(call.phase_budget)
        params = await self._params_of_child(parent, call)
        self._check_room_for_a_child(parent)
        assignment = Assignment(
            _CHILD_INSTRUCTIONS.format(parent=parent.name),
            call.read_only,
            self._conversation_to_fork(parent, call.fork_from) if call.fork_from else None,
        )
        async with self._prepared(
            caller, params, name(), inheritable_settings(parent.launch), assignment
        ) as launch:
            return caller.accept(lambda: create(launch))

    @handles(table.RESPAWN)
    async def respawn(self, caller: Caller, params: Respawn) -> Session | list[Session]:
        if params.all == (params.name is not None):
            raise UsageError("Name one session, or give --all.")
        if params.keep_env:
            params.env = None
        if params.name is not None:
            return await self._respawn(caller, self.fleet.find(params.name), params)
        listed = (each for each in self.fleet if each.launch and each.is_listed)
        # A failed session cannot come back while another session has its name.
        sessions = [each for each in listed if self.fleet.find(each.name) is each]
        # The first respawn checks every session, so that a bad setting is refused before any is touched.
        return [
            await self._respawn(caller, session, params, checking=sessions if session is sessions[0] else [])
            for session in sessions
        ]

    @handles(table.AGENTS)
    def agents(self, _: Caller, __: Params) -> list[str]:
        return list(load_profiles(self.profiles))

    @handles(table.CHOICES)
    def choices(self, _: Caller, __: Params) -> dict[str, list[str]]:
        """Returns the values that a form can offer for each of a spawn's settings."""
        efforts = dict.fromkeys(each for kind in KINDS.values() for each in kind.efforts)
        return {
            "agent": list(load_profiles(self.profiles)),
            "effort": list(efforts),
            "permissionMode": offered_permission_modes(),
        } | {param.wire_name: list(param.choices) for param in params_of(Spawn).values() if param.choices}

    @handles(table.IGNORED)
    def ignored(self, _: Caller, __: Params) -> dict[str, list[str]]:
        """Returns, for each agent profile, the settings that have no effect on that agent."""
        return {name: KINDS[each.kind].ignores(each) for name, each in load_profiles(self.profiles).items()}

    @asynccontextmanager
    async def _prepared(
        self,
        caller: Caller,
        params: Spawn,
        label: str,
        base: LaunchSettings | None,
        assignment: Assignment | None = None,
        once_reserved: Callable[[str], None] = lambda _: None,
    ) -> AsyncIterator[LaunchSettings]:
        """Yields checked launch settings, in a new worktree if one is asked for.

        That worktree is discarded if the block fails.
        """
        if params.name is not None:  # A name that is taken is refused before a set-up that may take minutes.
            self.fleet.check_available(params.name)
        check_options(params)
        plan = partial(self.planner.plan, base=base, fresh=not params.fork, assignment=assignment)
        async with caller.preparing(slow=params.worktree):
            if not params.worktree:
                yield await plan(params)
                return
            params = await self.planner.with_cwd_and_env(params, base)
            change = await self.worktrees.reserve(params, label)
            try:
                once_reserved(label)
                yield await plan(replace(params, cwd=await self.worktrees.make(change, params.env or {})))
            except BaseException:
                await self.worktrees.discard_unused(change)
                raise

    def _settings_of_fork(self, params: Spawn) -> LaunchSettings | None:
        """Returns the settings that `--fork` takes over from another session, or None without that flag."""
        if not params.fork:
            return None
        if params.resume:
            raise UsageError("Give --fork or --resume, not both.")
        source = self.fleet.find(params.fork)
        return fork_of(source.require_launch(), source.conversation)

    async def _params_of_child(self, parent: TrackedSession, call: SpawnChild) -> Spawn:
        if not call.topic.strip():
            raise HydraError("the topic is empty.")
        with suppress(ValueError):  # A model may send a boolean as text. Any other text names a repository.
            call.worktree = parse_boolean(str(call.worktree))
        if call.worktree and parent.launch and parent.launch.read_only:
            raise HydraError("a read-only agent cannot make a worktree and a branch. Leave `worktree` out.")
        params = Spawn(
            name=call.name or None,
            prompt=call.topic + self._quoted_thread(parent, call),
            model=call.model,
            restart="on-failure",
            worktree=bool(call.worktree),
        )
        # If Hydra does not know what the parent may do, the child must ask a person for everything.
        if inheritable_settings(parent.launch) is None:
            modes = KINDS[DEFAULT_AGENT].permission_modes
            assert modes
            params.cwd, params.permission_mode = parent.row.cwd, modes.asking
            params.env = parent.launch.env if parent.launch else None
            if params.cwd is None:
                raise HydraError("Hydra does not know your directory, so it cannot start a child there.")
        if isinstance(named := call.worktree, str) and named:
            params.cwd = await in_thread_with_timeout(lambda: _repository_named(named, parent.row.cwd or "/"))
        return params

    def _check_room_for_a_child(self, parent: TrackedSession) -> None:
        """Refuses a child that would pass the limit on the depth of delegation, or on live children."""
        config = self.config.reload_quietly()
        depth, ancestor = 1, self.fleet.get(parent.id)
        while ancestor and ancestor.row.parent and depth <= config.max_depth:
            depth, ancestor = depth + 1, self.fleet.get(ancestor.row.parent)
        if depth > config.max_depth:
            raise HydraError(
                f"the limit on the depth of delegation is {config.max_depth} (HYDRA_MAX_DEPTH)."
                " Do this task yourself."
            )
        children = sum(each.row.parent == parent.id and not each.ended for each in self.fleet)
        if children >= config.max_children:
            raise HydraError(
                f"the limit is {config.max_children} live children (HYDRA_MAX_CHILDREN)."
                " Stop one with kill_session first."
            )

    def _quoted_thread(self, parent: TrackedSession, call: SpawnChild) -> str:
        """Returns the latest messages of the parent's thread, as many as were asked for, for the prompt."""
        count = 20 if call.read_thread is True else min(max(call.read_thread, 0), _MOST_QUOTED)
        messages = self.store.messages.latest(parent.row.thread_id, count)
        quoted = "".join(f"\n{message.sender}: {message.text}" for message in messages)
        return f"\n\nThe last messages in the thread of {parent.name}:{quoted}" if quoted else ""

    def _conversation_to_fork(self, parent: TrackedSession, reference: str) -> str:
        source = self.fleet.self_or_child(parent, reference)
        if not (source.kind.forks and source.conversation):
            raise HydraError(f"{source.name} has no conversation that can be forked.")
        return source.conversation

    async def _respawn(
        self,
        caller: Caller,
        session: TrackedSession,
        params: Respawn,
        checking: Sequence[TrackedSession] = (),
    ) -> Session:
        """Respawns the session, after checking that each of `checking` could be respawned in the same way."""

        async def planned(base: LaunchSettings) -> LaunchSettings:
            return await self.planner.plan(
                params, with_settings_cleared(base, params.unset, fresh=params.fresh), fresh=params.fresh
            )

        async with caller.preparing():
            for other in checking:
                require_budget_left(self.fleet, other, await planned(other.require_launch()))
            while True:
                launch = await planned(base := session.require_launch())
                # If another respawn has come in between, plan again so that its changes are kept.
                if session.launch is base:
                    break
            self.fleet.find(session.id)  # This refuses a session that was removed in the meantime.
            require_budget_left(self.fleet, session, launch)
            self.fleet.respawn(session, launch, fresh=params.fresh)
        await session.wakeup.until(lambda: session.row.wanted != "respawn")
        return await self._view_once_started(session, session.row.first_life, settle=params.settle)

    async def _view_once_started(self, session: TrackedSession, life: int, *, settle: bool) -> Session:
        """Waits, for `_TIME_TO_START` at most, until the life has started. Returns the session's view.

        With `settle` it also waits until the agent is seen to be working, idle or held at a dialog.
        """

        def started() -> bool:
            if session.ledger.latest_life < life or session.state == "stopping":
                return False
            if settle and session.observer.tells_activity:
                return session.doing.activity == "needs_input" or (
                    session.connected and session.doing.activity != "unknown"
                )
            return session.state != "starting" or session.require_launch().profile.bridge

        with trio.move_on_after(_TIME_TO_START):
            await session.wakeup.until(lambda: session.ended or started())
        return self.fleet.view(session)


def _time_limit(given: str | float | None) -> float | None:
    try:
        return None if given in (None, "") else positive_duration(given or 0)
    except ValueError as error:
        raise HydraError(f"`phase_budget`: {error}.") from None


def _repository_named(name: str, cwd: str) -> str:
    """Returns the directory of the repository that an agent named as its child's `worktree`.

    Agents written for the Node project give a name there. The result is never outside `cwd`, the directory
    that the agent may work in.
    """
    if name in (repository_and_branch_of(cwd)[0], Path(cwd).name):
        return cwd
    below = Path(cwd, name.replace("\0", "")).resolve()
    if below.is_dir() and below.is_relative_to(Path(cwd).resolve()):
        return str(below)
    raise HydraError(f"{one_line(name, 80)!r} is not your repository or one below it. Give `worktree: true`.")
