"""Removes a plan's branch once it has been landed, and the runs, worktrees and files of removed tasks.

Work that exists nowhere else is kept, unless the removal is forced.
"""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from hydra_daemon.api.results import ReleasedWorktree
from hydra_daemon.base.text import some_of
from hydra_daemon.changes.plans import PlanBranches, tip_of
from hydra_daemon.errors import HydraError
from hydra_daemon.runs.ended import EndedRuns
from hydra_daemon.runs.preparation import environment
from hydra_daemon.runs.runs import Runs
from hydra_daemon.store.changes import Change
from hydra_daemon.tasks.board import LiveBoard
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import FINISHED, StoredTask
from hydra_daemon.tasks.views import workspace_of


@dataclass(frozen=True, slots=True)
class TaskCleaner:
    board: LiveBoard
    plans: PlanBranches
    runs: Runs
    ended: EndedRuns
    workspaces: Path

    async def clean_up(self, graph: Graph, removed: list[StoredTask], *, force: bool) -> list[str]:
        """Removes what belonged to the removed tasks, and returns sentences on what went and what was kept.

        `graph` is the graph from before the removal.
        """
        remarks: list[str] = []
        for task in removed:
            for record in filter(None, map(self.runs.stored, (task.run, *task.earlier_runs))):
                try:
                    gone = await self.ended.remove(record.id, force=force)
                    remarks += _remarks_on_removal(task, gone.worktree, gone.kept_refs)
                except HydraError as error:
                    remarks.append(f"Kept the run {record.id}, of {task.name}. {error}")
            if task.run and (kept := await trio.to_thread.run_sync(self._clear_workspace, task, force)):
                remarks.append(f"Kept the files in {kept}.")
        for top in (each for each in removed if each.parent is None):
            for plan in self.plans.records.plan_branches(top.id):
                with suppress(HydraError):  # Its repository may be gone.
                    remarks += await self._clear_branch(plan, force)
                self.plans.records.delete(plan)
        staying = [
            each
            for each in removed
            if each.landed and not each.merged and graph.top(each).id in self.board.graph.tasks
        ]
        return remarks + [
            f"What {each.name} landed stays on {each.landed.into}." for each in staying[:10] if each.landed
        ]

    async def remove_landed_branch(
        self, top: StoredTask, plan: Change, landed: str, env: dict[str, str]
    ) -> list[str]:
        """Removes a plan's branch that was landed up to the commit `landed`, unless it is still needed."""
        graph = self.board.graph
        if plan.named_by_user or await tip_of(plan, env) is None:
            return []
        users = (*graph.leaves(top), *(each for each in graph if each.into == plan.branch))
        if unfinished := [each.name for each in users if each.status not in FINISHED and not each.proposed]:
            return [f"Kept the branch {plan.branch}, for {some_of(unfinished, 5)}."]
        return [await self.plans.retire(plan, landed, env)]

    async def _clear_branch(self, plan: Change, force: bool) -> list[str]:
        """Removes the branch of a removed plan, unless the user named it or another task lands on it."""
        env = environment(None, None)
        if plan.named_by_user or not plan.ready or await tip_of(plan, env) is None:
            return []
        if users := [each.name for each in self.board.graph if each.into == plan.branch]:
            return [f"Kept the branch {plan.branch}, for {some_of(users, 5)}."]
        return [await self.plans.discard(plan, env, force=force)]

    def _clear_workspace(self, task: StoredTask, force: bool) -> Path | None:
        """Removes the task's workspace if it is empty, or by force. Returns its path if it is kept."""
        workspace = workspace_of(task, self.workspaces)
        with suppress(OSError):
            if force:
                shutil.rmtree(workspace)
            else:
                workspace.rmdir()
        return workspace if workspace.exists() else None


def _remarks_on_removal(
    task: StoredTask, worktree: ReleasedWorktree | None, refs: list[str]
) -> Iterator[str]:
    """Yields sentences on what became of a removed run's worktree and refs."""
    if worktree and worktree.kept:
        yield (
            f"Kept the work of {task.name} in {worktree.path}, on {worktree.branch}: {worktree.kept}."
            f" To discard it: `hydra rm --force {worktree.name}`."
        )
    elif worktree:
        yield f"Removed the worktree of {task.name}, and the branch {worktree.branch}."
    for ref in refs:
        yield f"Kept {ref}, whose files exist nowhere else. To discard them: `git update-ref -d {ref}`."
