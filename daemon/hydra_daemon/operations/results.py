"""Operations on what a task, a run or a session has made: reading it, landing it, and clearing it away."""

from dataclasses import dataclass

from hydra_daemon.api import table
from hydra_daemon.api.params import Diff, Land, Remove
from hydra_daemon.api.results import Arrival, Changes, Removal
from hydra_daemon.errors import HydraError
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.operations.tasks import TaskOperations
from hydra_daemon.runs.record import Record
from hydra_daemon.runs.request import check_command
from hydra_daemon.runs.results import RunResults
from hydra_daemon.runs.runs import Runs
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.worktrees import Worktree
from hydra_daemon.tasks.board import Board
from hydra_daemon.tasks.node import FINISHED, Node
from hydra_daemon.tasks.results import TaskResults
from hydra_daemon.worktrees.results import WorktreeResults
from hydra_daemon.worktrees.worktrees import Worktrees


@dataclass(frozen=True, slots=True)
class ResultOperations:
    fleet: Fleet
    runs: Runs
    worktrees: Worktrees
    of_runs: RunResults
    of_worktrees: WorktreeResults
    board: Board
    of_tasks: TaskResults
    tasks: TaskOperations

    @handles(table.DIFF)
    async def diff(self, _: Caller, params: Diff) -> Changes:
        work = self._work_of(params.name)
        if isinstance(work, Node):
            return await self.of_tasks.diff(work, params)
        if isinstance(work, Record):
            return await self.of_runs.diff(work, params)
        return await self.of_worktrees.diff(work, params)

    @handles(table.LAND)
    async def land(self, caller: Caller, params: Land) -> Arrival:
        if params.check is not None:
            check_command(params.check)
        work = self._work_of(params.name)
        async with caller.preparing(slow=True):
            if task := work if isinstance(work, Node) else self._task_of(work):
                return await self.of_tasks.land(task, params)
            if isinstance(work, Record):
                return await self.of_runs.land(work.id, params)
            assert isinstance(work, Worktree)
            of_its_run = (
                self.runs.record(work.run).state.plan.check
                if work.run and self.runs.look_up(work.run)
                else None
            )
            return await self.of_worktrees.land(work, params, of_its_run)

    @handles(table.REMOVE)
    async def remove(self, caller: Caller, params: Remove) -> Removal:
        found = self.find(params.name)
        if isinstance(found, Node):
            changes = await self.tasks.forget(caller, found.id, force=params.force)
            return Removal(None, found.name, 0, None, tasks=changes)
        if isinstance(found, Record):
            if (task := self._task_of(found)) and (task.status not in FINISHED or task.duty):
                raise HydraError(
                    f"That is the run of the task {task.name}. Remove that: `hydra task rm {task.name}`."
                )
            return await self.of_runs.remove(found.id, force=params.force)
        if isinstance(found, Worktree):
            if users := self.worktrees.users(found):
                raise HydraError(
                    f"{found.name} is used by {users[0].name}. Remove that: `hydra rm {users[0].name}`."
                )
            return Removal(None, params.name, 0, await self.worktrees.release(found, force=params.force))
        removal = Removal(found.id, found.name, withdrawn=await self.fleet.remove(found), worktree=None)
        if worktree := self.worktrees.of(found):
            removal.worktree = await self.worktrees.release(worktree, force=params.force, session=found.name)
        return removal

    def _task_of(self, work: Record | Worktree) -> Node | None:
        return self.board.graph.task_of(work.task, work.id) if isinstance(work, Record) else None

    def find(self, name: str) -> TrackedSession | Node | Record | Worktree:
        if found := self.fleet.named(name) or self.board.graph.look_up(name):
            return found
        if run_id := self.runs.look_up(name):
            return self.runs.record(run_id)
        return self.worktrees.named(name) or self.fleet.find(name)

    def _work_of(self, name: str) -> Node | Record | Worktree:
        """What a run is making is that run's, by whatever name, so that its rules hold."""
        found = self.find(name)
        if isinstance(found, Node | Record):
            return found
        worktree = found if isinstance(found, Worktree) else self.worktrees.of(found)
        if worktree and (record := self.runs.at_work_in(worktree.path)):
            return record
        run_id = found.row.run if isinstance(found, TrackedSession) else None
        if run_id := run_id or (worktree.run if worktree else None):
            record = self.runs.record(run_id) if self.runs.look_up(run_id) else None
            # What is left in its worktree after the landing goes by the worktree's own name.
            if record and not (record.landed and isinstance(found, Worktree)):
                return record
        if worktree is None:
            raise HydraError(
                f"{name} has no worktree of Hydra's. Its changes are in its directory: use git there."
            )
        return worktree
