"""Starting or continuing a run. Each prepares, and returns what to do in the caller's transaction."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.api.params import ContinueRun, StartRun
from hydra_daemon.base.names import as_a_name, check_name, numbered
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.runs import events
from hydra_daemon.runs import step as steps
from hydra_daemon.runs.opening import Opener
from hydra_daemon.runs.record import Record, Result, save_record
from hydra_daemon.runs.request import duration, plan_launches, require_budget
from hydra_daemon.runs.runner import Runner
from hydra_daemon.runs.runs import Runs
from hydra_daemon.runs.state import RunSetup, RunState
from hydra_daemon.sessions.fleet import Fleet, new_thread
from hydra_daemon.store.changes import Change
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.store import Store


@dataclass(frozen=True, slots=True)
class ForTask:
    name: str
    workspace: str
    start: Change | None
    """In a repository, this has the commits and the target that the run's change is to begin with."""


@dataclass(frozen=True, slots=True)
class Prepared:
    """A new run, which is started by calling this."""

    record: Record
    start: Callable[[], Runner]

    def __call__(self) -> Runner:
        return self.start()


class Starter:
    def __init__(
        self, store: Store, fleet: Fleet, runs: Runs, opener: Opener, runner: Callable[[Record], Runner]
    ) -> None:
        self._store = store
        self._fleet = fleet
        self._runs = runs
        self._opener = opener
        self._new_runner = runner

    @asynccontextmanager
    async def preparing(
        self, plan: RunSetup, request: StartRun, base: LaunchSettings | None, task: ForTask | None = None
    ) -> AsyncIterator[Prepared]:
        """The change that it opens for the run is taken back if the block fails."""
        self._store.repeats.refuse_if_used(request.idempotency_key)
        self._require_free(request.name, task.name if task else None)
        owner = self._runs.free_owner(request.owner) if request.owner is not None else None
        record = Record(
            id=f"r-{secrets.token_hex(4)}",
            name=request.name,
            task=task.name if task else None,
            workspace=task.workspace if task else None,
            seq=0,
            state=RunState(plan, plan.protocol.start),
            members={},
            given_owner=owner.id if owner else None,
            thread_id=owner.row.thread_id if owner else new_thread(),
            cwd="/",
            started_at=iso(),
        )
        worktrees = self._opener.worktrees
        prepared = await (
            self._with_a_set_up(record, request, task)
            if request.worktree
            else self._at_once(record, request, base)
        )
        try:
            yield prepared
        except BaseException:
            with suppress(StoreError):
                if not self._runs.look_up(record.id):
                    worktrees.records.let_go(prepared.record.change, record.id)
                    if change := worktrees.made_for(record.id, prepared.record.cwd):
                        await worktrees.take_back(change)
            raise

    async def _at_once(self, record: Record, request: StartRun, base: LaunchSettings | None) -> Prepared:
        record, commit, launches = await self._opener.prepare(record, request, base)

        def start() -> Runner:
            if record.given_owner:
                self._runs.free_owner(record.given_owner)
            runner = self._enter(record, request)
            runner.begin(runner.record, commit, launches, request)
            return runner

        return Prepared(record, start)

    async def _with_a_set_up(self, record: Record, request: StartRun, task: ForTask | None) -> Prepared:
        """The run is stored at once, and its runner does the rest."""
        plan, planner = record.state.plan, self._opener.planner
        request = await planner.settle(request, None)
        # The set-up may bring the agent's program or its files.
        await plan_launches(request, plan, None, planner, None, checked=not request.setup)
        reserve = partial(self._opener.worktrees.reserve, request, run=record.id)
        if task:  # `hydra/NAME` may be where that task's work lands.
            change = await reserve(
                f"{task.name}-work", like=task.start and replace(task.start, workspace=task.workspace)
            )
        else:
            change = await reserve(request.name or plan.protocol.name, exactly=request.name is not None)
        assert change.worktree and change.branch
        name, cwd = (
            record.task or change.branch[len("hydra/") :],
            str(Path(change.worktree, change.repository.inner)),
        )
        record = replace(record, name=name, cwd=cwd, branch=change.branch, request=request)
        return Prepared(record, partial(self._enter, record, request))

    async def prepare_to_continue(self, record: Record, wish: ContinueRun) -> Callable[[], Runner]:
        """Only within `Runs.ended`."""
        deadline = None if wish.deadline is None else duration(wish.deadline, "The deadline")
        record = await self._with_what_it_needs(record, wish)
        launches = await self._opener.plan_return(record, wish)

        def bring_back(record: Record) -> Record:
            for session, launch in launches.items():
                self._fleet.respawn(session, launch, fresh=False)
            return record

        return await self._prepare_to_go_on(record, wish, None, deadline, None, bring_back)

    async def prepare_to_renew(
        self,
        record: Record,
        plan: RunSetup,
        request: StartRun,
        hint: str | None,
        catch_up: str | None,
        *,
        afresh: bool,
    ) -> Callable[[], Runner]:
        """Continues a task's run, with the settings that the task has now. Only within `Runs.ended`."""
        record = replace(record, max_cost=request.max_cost, max_tokens=request.max_tokens)
        wish = ContinueRun(run_id=record.id, hint=hint, rounds=request.rounds, env=request.env)
        record = await self._with_what_it_needs(record, wish)
        request, planner = replace(request, cwd=record.cwd), self._opener.planner
        launches = await plan_launches(request, plan, None, planner, None, workspace=record.workspace)
        bring_back = partial(self._opener.restaff, launches=launches, afresh=afresh)
        return await self._prepare_to_go_on(record, wish, plan, plan.deadline, catch_up, bring_back)

    async def _prepare_to_go_on(
        self,
        record: Record,
        wish: ContinueRun,
        plan: RunSetup | None,
        deadline: float | None,
        catch_up: str | None,
        bring_back: Callable[[Record], Record],
    ) -> Callable[[], Runner]:
        record, briefing = await self._opener.reopen(record, catch_up)
        protocol = record.state.plan.protocol
        record, commit = await self._opener.take_stock(record, protocol.working_phase or protocol.start)
        event = events.Continued(commit, wish.hint, briefing, wish.rounds, deadline, plan)
        record = replace(
            record, ended_at=None, result=Result(), diffstat=None, uncommitted=(), refusal=None, landed=None
        )

        def start() -> Runner:
            staffed = bring_back(record)
            self._store.runs.mark_continued(record.seq)
            runner = self._new_runner(staffed)
            runner.go_on(staffed, steps.step(record.state, event))
            self._store.on_commit(lambda: self._runs.admit(runner))
            return runner

        return start

    async def _with_what_it_needs(self, record: Record, wish: ContinueRun) -> Record:
        if not record.members:
            raise HydraError("That run never started, so there is nothing to go on with. Start a new one.")
        record = replace(record, check_env=self._runs.environment_for(record, wish.env))
        is_gone = record.worktree and await self._opener.worktree_of(record) is None
        if is_gone or not await trio.Path(record.cwd).is_dir():
            fate = f"It has landed on {record.landed.into}" if record.landed else f"{record.cwd} is gone"
            raise HydraError(f"{fate}, so there is nothing to go on with. Start a new run.")
        if record.given_owner:
            self._runs.free_owner(record.given_owner)
        limits = {
            "max_cost": wish.max_cost or record.max_cost,
            "max_tokens": wish.max_tokens or record.max_tokens,
        }
        record = replace(record, **limits)
        require_budget(record)
        return record

    def _enter(self, record: Record, request: StartRun) -> Runner:
        self._require_free(request.name, record.task)
        plan = record.state.plan
        name = record.name or next(
            each for each in numbered(as_a_name(plan.protocol.name)) if self._is_free(each)
        )
        self._store.repeats.claim(request.idempotency_key, runId=record.id)
        text = f"{plan.protocol.name}: {one_line(plan.topic)}"
        self._store.journal.add("run.started", text, run=record.id, task=record.task)
        record = replace(record, name=name, seq=self._store.journal.latest())
        self._store.runs.hold_name(name, record.id)
        save_record(self._store.runs, record)
        runner = self._new_runner(record)
        self._store.on_commit(lambda: self._runs.admit(runner))
        return runner

    def _is_free(self, name: str) -> bool:
        return not (self._store.holds_name(name) or self._fleet.named(name))

    def _require_free(self, name: str | None, task: str | None) -> None:
        if name is not None and task is None:
            check_name(name)
            if not self._is_free(name):
                raise HydraError(f"The name {name!r} is taken. Choose another, or `hydra rm {name}` first.")
