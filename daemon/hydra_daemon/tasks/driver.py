"""Carries out the duties that the scheduler gives, and tells it what came of them.

A task that has a duty has one worker. It reads the stored task and run before each act, and keeps nothing of
its own, so that a new daemon takes up any duty where the last one was cut off.
"""

import logging
import math
from contextlib import suppress
from functools import partial

import trio

from hydra_daemon.api.params import Land
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.wakeup import Wakeup, any_of
from hydra_daemon.changes.gate import Gate, recipes_of
from hydra_daemon.changes.landing import Lander
from hydra_daemon.changes.moving import FilesInTheWay
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.runs import events as run_events
from hydra_daemon.runs.ended import EndedRuns
from hydra_daemon.runs.opening import environment
from hydra_daemon.runs.record import Record
from hydra_daemon.runs.runner import Runner
from hydra_daemon.runs.runs import Runs
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.changes import Change
from hydra_daemon.store.containment import contained, in_words
from hydra_daemon.store.database import StoreError
from hydra_daemon.tasks import duties, endings, limits
from hydra_daemon.tasks.board import LiveBoard
from hydra_daemon.tasks.conditions import ConditionReader
from hydra_daemon.tasks.events import (
    ConditionsChanged,
    Failed,
    Faulted,
    HasLanded,
    Released,
    Returned,
    Stopped,
    Told,
    Trouble,
)
from hydra_daemon.tasks.launching import CannotMerge, Launcher
from hydra_daemon.tasks.scheduler import LANDED_BY_HAND
from hydra_daemon.tasks.stored_task import FINISHED, UNDER_WAY, StoredTask

log = logging.getLogger(__name__)

_RETRY = 2.0
_NOT_RUNNABLE = ("exited with code 126", "exited with code 127")


class Driver:
    def __init__(
        self,
        board: LiveBoard,
        condition_reader: ConditionReader,
        launcher: Launcher,
        runs: Runs,
        ended: EndedRuns,
        gate: Gate,
        lander: Lander,
        fleet: Fleet,
        config: LiveConfig,
    ) -> None:
        self._board = board
        self._condition_reader = condition_reader
        self._launcher = launcher
        self._runs = runs
        self._ended = ended
        self._gate = gate
        self._lander = lander
        self._fleet = fleet
        self._config = config
        self._workers: set[str] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._workers)

    def needs(self, session: TrackedSession) -> bool:
        """Whether a task may yet go on in that session's conversation."""
        task = self._board.graph.task_of(session.row.task, session.row.run)
        return task is not None and task.status not in FINISHED

    async def run(self, conditions: Wakeup) -> None:
        await self._lander.recovered.wait()  # git says first what has landed
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_looking, conditions)
            nursery.start_soon(self._catch_up_with_landings)
            while True:
                for node in self._board.graph:
                    if node.duty and node.id not in self._workers:
                        self._workers.add(node.id)
                        nursery.start_soon(self._work, node.id, name=f"task {node.name}")
                await self._board.wakeup.upcoming().wait()

    async def stop_all(self, reason: str) -> None:
        await self._board.tell(Stopped(None, reason))
        await self._board.wakeup.until(lambda: not any(node.duty for node in self._board.graph))

    async def _catch_up_with_landings(self) -> None:
        """Those by `hydra land --force`, in the middle of which the last daemon died."""
        for node in (each for each in self._board.graph if each.run and not (each.landed or each.duty)):
            if (record := self._runs.stored(node.run)) and record.landed:
                with suppress(StoreError):  # a retry finds it too
                    await self._note_landing(node, record, LANDED_BY_HAND)
            await trio.lowlevel.checkpoint()

    async def _keep_looking(self, conditions: Wakeup) -> None:
        """At each health interval too, for a changed HYDRA_MAX_TASKS, and for a clock that slept."""
        while True:
            await self._board.wakeup.until(
                lambda: any(each.status in UNDER_WAY for each in self._board.graph)
            )
            change = conditions.upcoming()
            try:
                await self._board.tell(ConditionsChanged())
            except StoreError as error:
                log.error("The tasks wait for the database. %s", error)
            with trio.move_on_after(self._config.current.health_interval):
                while not change.is_set() and (wait := self._until_due()) > 0:
                    with trio.move_on_after(wait) as timer:
                        await any_of([change, self._board.wakeup.upcoming()])
                    if timer.cancelled_caught:
                        break

    def _until_due(self) -> float:
        """At least a moment, so that a deadline that cannot be stored does not make it spin."""
        graph = self._board.graph
        due = min(limits.next_due(graph) or math.inf, self._condition_reader.next_overdue(graph))
        return max(0.05, due - self._condition_reader.now())

    async def _work(self, task_id: str) -> None:
        while (node := self._board.graph.nodes.get(task_id)) and node.duty:
            try:
                await self._act(node)
                continue
            except* StoreError as errors:
                log.error("The task %s waits for the database. %s", node.name, errors.exceptions[0])
            except* Exception as errors:
                log.exception("A fault in the task %s", node.name)
                await self._count_fault(node, errors)
            await trio.sleep(_RETRY)
        self._workers.remove(task_id)

    async def _act(self, node: StoredTask) -> None:
        record = self._runs.stored(node.run)
        match act := duties.next_act(node, record):
            case "tidy":
                await self._tidy(node)
            case "launch" | "land":
                await self._launch_or_land(node)
            case "follow":
                assert record
                await self._follow(node.id, record)
            case "note_landing":
                assert record
                await self._note_landing(node, record, None)
            case _:
                await self._board.tell(act)

    async def _note_landing(self, node: StoredTask, record: Record, remark: str | None) -> None:
        change = self._ended.change_of(record)
        landing = next(each for each in reversed(change.landings) if each.run == record.id)
        remark = remark or endings.remark_on(record, change.notes)
        await self._board.tell(HasLanded(node.id, landing.landed, remark, landing.before))

    async def _count_fault(self, node: StoredTask, errors: BaseExceptionGroup[Exception]) -> None:
        """Once the scheduler has given the task up, nobody would follow its run."""
        with contained(f"the task {node.name}"):
            await self._board.tell(Faulted(node.id, in_words(errors)))
            runner = self._runs.runner(node.run)
            if self._board.graph[node.id].duty is None and runner and not runner.state.outcome:
                runner.apply(run_events.RunCancelled(in_words(errors)))

    async def _launch_or_land(self, node: StoredTask) -> None:
        try:
            await (self._launcher.launch(node) if node.duty == "launch" else self._land(node))
        except StoreError:
            raise
        except HydraError as error:
            what = "it could not be landed" if node.duty == "land" else "it could not be started"
            is_its_own = isinstance(error, CannotMerge | FilesInTheWay)
            trouble = Trouble(
                f"{what}: {error}", is_suspect=not is_its_own, before_any_turn=not node.has_begun
            )
            await self._board.tell(Failed(node.id, trouble))

    async def _follow(self, task_id: str, record: Record) -> None:
        runner = self._runs.runner(record.id)
        while runner and not runner.record.ended_at:
            news = [self._board.wakeup.upcoming(), runner.wakeup.upcoming()]
            if not runner.state.outcome:
                await self._pass_on(self._board.graph[task_id], runner)
            await any_of(news)
        record = self._runs.record(record.id)
        await self._stop_children(record)
        node = self._board.graph[task_id]
        is_broken = node.status == "running" and await self._is_check_broken(node, record)
        await self._board.tell(endings.end_of(task_id, record, check_is_broken=is_broken))

    async def _pass_on(self, node: StoredTask, runner: Runner) -> None:
        if node.status != "running":
            runner.apply(
                run_events.RunCancelled(f"its task is {node.status}: {node.reason or 'it was restarted'}")
            )
        elif node.news:
            with suppress(
                HydraError
            ):  # the run has just ended, and the scheduler will continue it with the news
                text = "\n\n".join(node.news)
                await self._board.tell(
                    Told(node.id, len(node.news)),
                    also=lambda: self._runs.amend(runner.record.id, text, node.title),
                )

    async def _stop_children(self, record: Record) -> None:
        """They would go on spending, and changing the worktree, outside any slot."""
        members = filter(None, (self._fleet.get(each.session_id) for each in record.members.values()))
        for session in [each for member in members for each in self._fleet.family(member)[1:] if each.launch]:
            self._fleet.stop(session, f"stopped because the run of the task {record.task} ended")
            await session.stopped()

    async def _is_check_broken(self, node: StoredTask, record: Record) -> bool:
        """If it also fails without the task's work, the next task would fare no better."""
        if not endings.ended_at_the_check(record):
            return False
        if not (record.base and record.worktree):
            return record.state.checks[-1].result in _NOT_RUNNABLE
        with suppress(HydraError):
            change = self._with_present_set_up(node, record)
            for recipe in recipes_of(change, record.state.plan.check):
                trial = partial(self._gate.check, change, record.base, recipe, self._environment(node))
                done = await self._board.unless_called_off(node, trial)
                return done is not None and not done.passed
        return False

    async def _land(self, node: StoredTask) -> None:
        assert node.run
        check, env = self._board.graph.settings(node).get("check"), self._environment(node)
        params = Land(name=node.name, into=node.target, squash=True, check=check)
        try:
            async with self._runs.ended(node.run) as record:
                self._with_present_set_up(node, record)
                await self._board.unless_called_off(
                    node, partial(self._ended.merge, record, params, env, is_attended=False)
                )
        except LandingRefused as error:
            refusal = self._runs.record(node.run).refusal
            await self._board.tell(Returned(node.id, refusal.text if refusal else str(error)))

    def _with_present_set_up(self, node: StoredTask, record: Record) -> Change:
        setup = self._board.graph.settings(node).get("setup")
        return self._ended.worktrees.records.update(self._ended.change_of(record), setup=setup)

    async def _tidy(self, node: StoredTask) -> None:
        records = list(filter(None, map(self._runs.stored, (*node.earlier_runs, node.run))))
        landed = records[-1].state.commit if records and records[-1].landed else None
        for record in records:
            await self._ended.release(record, force=False, env=self._environment(node), landed=landed)
        await self._board.tell(Released(node.id))

    def _environment(self, node: StoredTask) -> dict[str, str]:
        return environment(self._board.environment(node), None)
