"""Operations that preview what a removal would take with it, and list the worktrees that removals kept."""

from collections.abc import Iterator
from dataclasses import dataclass

from hydra_daemon.api import table
from hydra_daemon.api.operation import Params
from hydra_daemon.api.params import Named
from hydra_daemon.api.results import KeptWorktree, RemovalPreview
from hydra_daemon.changes.worktrees import Worktrees
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.operations.results import ResultOperations
from hydra_daemon.runs.ended import EndedRuns
from hydra_daemon.runs.record import Record
from hydra_daemon.runs.runs import Runs
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.changes import Change
from hydra_daemon.tasks.board import LiveBoard
from hydra_daemon.tasks.stored_task import StoredTask


@dataclass(frozen=True, slots=True)
class RemovalOperations:
    results: ResultOperations
    runs: Runs
    ended: EndedRuns
    worktrees: Worktrees
    board: LiveBoard

    @handles(table.PREVIEW_REMOVAL)
    async def preview(self, _: Caller, params: Named) -> RemovalPreview:
        found = self.results.find(params.name)
        sessions: list[TrackedSession] = []
        if isinstance(found, Change):
            worktrees: list[Change | None] = [found]
        elif isinstance(found, TrackedSession):
            sessions, worktrees = [found], [self.worktrees.of(found)]
        else:
            records = [found] if isinstance(found, Record) else list(self._runs_beneath(found))
            sessions = [each for record in records for each in self.ended.sessions(record)]
            worktrees = [self.worktrees.made_for(each.id, each.cwd) for each in records]
        previews = [
            await self.worktrees.preview_release(each, without=sessions) for each in worktrees if each
        ]
        return RemovalPreview([each.name for each in sessions], previews)

    @handles(table.KEPT_WORKTREES)
    def kept(self, _: Caller, __: Params) -> list[KeptWorktree]:
        return [
            KeptWorktree(each.worktree_name, each.worktree or "", each.branch or "", each.name, each.target)
            for each in self.worktrees.records.with_worktrees()
            if each.ready
            and not self.worktrees.sessions_using(each)
            and not self._belongs_to_unlanded_run(each)
        ]

    def _belongs_to_unlanded_run(self, change: Change) -> bool:
        """Returns whether the change's run can still be continued or landed.

        That run shows it instead.
        """
        record = self.runs.stored(change.run)
        return record is not None and record.landed is None

    def _runs_beneath(self, task: StoredTask) -> Iterator[Record]:
        for member in self.board.graph.family(task):
            yield from filter(None, map(self.runs.stored, (*member.earlier_runs, member.run)))
