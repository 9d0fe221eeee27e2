"""Operations that start an agent: for a person, or as the child of another agent."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.agents.kinds import KINDS, offered_permission_modes
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.planning import Brief, Planner, fork_of, inheritance, without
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
from hydra_daemon.changes.repository import place_of
from hydra_daemon.changes.worktrees import Worktrees, check_options
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.host.threads import off_the_loop
from hydra_daemon.messages.limiting import require_room
from hydra_daemon.model import Session
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.store import Store

_TIME_TO_START = 15.0
_MOST_QUOTED = 100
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
        return await self._once_started(await self.start(caller, params), 0, settle=params.settle)

    async def start(
        self, caller: Caller, params: Spawn, once_reserved: Callable[[str], None] = lambda _: None
    ) -> TrackedSession:
        """`once_reserved` is given a name to go by, when all that is left is the worktree's set-up."""

        def create(launch: LaunchSettings) -> TrackedSession:
            session = self.fleet.create(launch, params.name, params.role)
            self.store.repeats.claim(params.idempotency_key, sessionId=session.id)
            return session

        self.store.repeats.refuse_if_used(params.idempotency_key)
        label = params.name or (params.command or [params.agent or DEFAULT_AGENT])[0].rpartition("/")[2]
        async with self._prepared(caller, params, label, self._fork(params), None, once_reserved) as launch:
            return caller.accept(lambda: create(launch))

    @handles(table.SPAWN_SESSION)
    async def spawn_child(self, caller: Caller, call: SpawnChild) -> str:
        parent = caller.agent

        def name() -> str:
            return call.name or self.fleet.free_name(f"{parent.name[:50]}-child", numbered=True)

        def create(launch: LaunchSettings) -> str:
            self._check_room_for_a_child(parent)  # again: a sibling may have come while a worktree was made
            child = self.fleet.create(
                launch, name(), parent=parent.id, description=one_line(call.topic, 120), time_limit=time_limit
            )
            where = f", worktree: {child.row.worktree}" if call.worktree else ""
            ids = f"session_id: {child.id}, thread_id: {child.row.thread_id}"
            return f"session spawned (name: {child.name}, {ids}{where})"

        time_limit = _time_limit(call.phase_budget)
        params = await self._params_of_child(parent, call)
        self._check_room_for_a_child(parent)
        brief = Brief(
            _CHILD_INSTRUCTIONS.format(parent=parent.name),
            call.read_only,
            self._conversation_to_fork(parent, call.fork_from) if call.fork_from else None,
        )
        async with self._prepared(caller, params, name(), inheritance(parent.launch), brief) as launch:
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
        # A failed one cannot come back while another has its name.
        sessions = [each for each in listed if self.fleet.find(each.name) is each]
        # A bad setting is refused before any of them is touched.
        return [
            await self._respawn(caller, session, params, checking=sessions if session is sessions[0] else [])
            for session in sessions
        ]

    @handles(table.AGENTS)
    def agents(self, _: Caller, __: Params) -> list[str]:
        return list(load_profiles(self.profiles))

    @handles(table.CHOICES)
    def choices(self, _: Caller, __: Params) -> dict[str, list[str]]:
        efforts = dict.fromkeys(each for kind in KINDS.values() for each in kind.efforts)
        return {
            "agent": list(load_profiles(self.profiles)),
            "effort": list(efforts),
            "permissionMode": offered_permission_modes(),
        } | {param.wire_name: list(param.choices) for param in params_of(Spawn).values() if param.choices}

    @handles(table.IGNORED)
    def ignored(self, _: Caller, __: Params) -> dict[str, list[str]]:
        return {name: KINDS[each.kind].ignores(each) for name, each in load_profiles(self.profiles).items()}

    @asynccontextmanager
    async def _prepared(
        self,
        caller: Caller,
        params: Spawn,
        label: str,
        base: LaunchSettings | None,
        brief: Brief | None = None,
        once_reserved: Callable[[str], None] = lambda _: None,
    ) -> AsyncIterator[LaunchSettings]:
        """Checked settings, in a new worktree if one is asked for. That is taken back if the block fails."""
        if params.name is not None:  # before a set-up that may take minutes
            self.fleet.check_available(params.name)
        check_options(params)
        plan = partial(self.planner.plan, base=base, fresh=not params.fork, brief=brief)
        async with caller.preparing(slow=params.worktree):
            if not params.worktree:
                yield await plan(params)
                return
            params = await self.planner.settle(params, base)
            change = await self.worktrees.reserve(params, label)
            try:
                once_reserved(label)
                yield await plan(replace(params, cwd=await self.worktrees.make(change, params.env or {})))
            except BaseException:
                await self.worktrees.take_back(change)
                raise

    def _fork(self, params: Spawn) -> LaunchSettings | None:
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
            prompt=call.topic + self._quote(parent, call),
            model=call.model,
            restart="on-failure",
            worktree=bool(call.worktree),
        )
        if inheritance(parent.launch) is None:  # so its child must ask a person for everything
            modes = KINDS[DEFAULT_AGENT].permission_modes
            assert modes
            params.cwd, params.permission_mode = parent.row.cwd, modes.asking
            params.env = parent.launch.env if parent.launch else None
            if params.cwd is None:
                raise HydraError("Hydra does not know your directory, so it cannot start a child there.")
        if isinstance(named := call.worktree, str) and named:
            params.cwd = await off_the_loop(lambda: _repository_named(named, parent.row.cwd or "/"))
        return params

    def _check_room_for_a_child(self, parent: TrackedSession) -> None:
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

    def _quote(self, parent: TrackedSession, call: SpawnChild) -> str:
        count = 20 if call.read_thread is True else min(max(call.read_thread, 0), _MOST_QUOTED)
        messages = self.store.messages.latest(parent.row.thread_id, count)
        quoted = "".join(f"\n{message.sender}: {message.text}" for message in messages)
        return f"\n\nThe last messages in the thread of {parent.name}:{quoted}" if quoted else ""

    def _conversation_to_fork(self, parent: TrackedSession, reference: str) -> str:
        source = self.fleet.kin(parent, reference)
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
        async def planned(base: LaunchSettings) -> LaunchSettings:
            return await self.planner.plan(
                params, without(base, params.unset, fresh=params.fresh), fresh=params.fresh
            )

        async with caller.preparing():
            for other in checking:
                require_room(self.fleet, other, await planned(other.require_launch()))
            while True:
                launch = await planned(base := session.require_launch())
                if session.launch is base:  # or another respawn has come between, whose changes must stay
                    break
            self.fleet.find(session.id)  # refuses one that was removed in the meantime
            require_room(self.fleet, session, launch)
            self.fleet.respawn(session, launch, fresh=params.fresh)
        await session.wakeup.until(lambda: session.row.wanted != "respawn")
        return await self._once_started(session, session.row.first_life, settle=params.settle)

    async def _once_started(self, session: TrackedSession, life: int, *, settle: bool) -> Session:
        """To `settle` is to wait on, until the agent is seen to be working, idle or held at a dialog."""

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
    """The Node project's agents name one. It is never outside the directory that the agent may work in."""
    if name in (place_of(cwd)[0], Path(cwd).name):
        return cwd
    below = Path(cwd, name.replace("\0", "")).resolve()
    if below.is_dir() and below.is_relative_to(Path(cwd).resolve()):
        return str(below)
    raise HydraError(f"{one_line(name, 80)!r} is not your repository or one below it. Give `worktree: true`.")
