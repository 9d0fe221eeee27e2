"""Clearing away a trunk that has been landed, and all that a removed task had. Work is kept."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.api.results import Release
from hydra_daemon.base.text import counted, some_of
from hydra_daemon.errors import HydraError
from hydra_daemon.host.git import Git
from hydra_daemon.runs.opening import environment
from hydra_daemon.runs.results import RunResults
from hydra_daemon.runs.runs import Runs
from hydra_daemon.tasks.board import Board
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.node import FINISHED, Node
from hydra_daemon.tasks.trunks import Trunk, Trunks
from hydra_daemon.tasks.views import workspace_of
from hydra_daemon.worktrees import removal


@dataclass(frozen=True, slots=True)
class Clearer:
    board: Board
    trunks: Trunks
    runs: Runs
    of_runs: RunResults
    workspaces: Path

    async def clear_away(self, graph: Graph, removed: list[Node], *, force: bool) -> list[str]:
        """Returns what is to be said of it. `graph` still has them."""
        remarks: list[str] = []
        for node in removed:
            for record in filter(None, map(self.runs.stored, (node.run, *node.earlier_runs))):
                try:
                    gone = await self.of_runs.remove(record.id, force=force)
                    remarks += _kept(node, gone.worktree, gone.kept_refs)
                except HydraError as error:
                    remarks.append(f"Kept the run {record.id}, of {node.name}. {error}")
            if node.run and (kept := await trio.to_thread.run_sync(self._clear_workspace, node, force)):
                remarks.append(f"Kept the files in {kept}.")
        for top in (each for each in removed if each.parent is None):
            for trunk in self.trunks.of(top):
                with suppress(HydraError):  # its repository may be gone
                    remarks += await self._clear_trunk(trunk, force)
            self.trunks.forget(top)
        staying = [
            each
            for each in removed
            if each.landed and not each.merged and graph.top(each).id in self.board.graph.nodes
        ]
        return remarks + [
            f"What {each.name} landed stays on {each.landed.into}." for each in staying[:10] if each.landed
        ]

    async def retire(self, top: Node, trunk: Trunk, landed: str, env: dict[str, str]) -> list[str]:
        graph, repository = self.board.graph, Git.of(trunk.git_dir, env)
        if not trunk.is_own or await repository.tip(trunk.branch) is None:
            return []
        users = (*graph.leaves(top), *(each for each in graph if each.into == trunk.branch))
        if wanting := [each.name for each in users if each.status not in FINISHED and not each.proposed]:
            return [f"Kept the branch {trunk.branch}, for {some_of(wanting, 5)}."]
        if trunk.branch in (await repository.checkouts()).values():
            return [f"Kept the branch {trunk.branch}, which is checked out."]
        if await repository.tip(trunk.branch) != landed:
            return [f"Kept the branch {trunk.branch}, which has moved meanwhile."]
        await repository.run("update-ref", "-d", f"refs/heads/{trunk.branch}", landed)
        return [f"Removed the branch {trunk.branch}."]

    async def _clear_trunk(self, trunk: Trunk, force: bool) -> list[str]:
        repository = Git.of(trunk.git_dir, environment(None, None))
        if not trunk.is_own or (tip := await repository.tip(trunk.branch)) is None:
            return []
        kept = f"Kept the branch {trunk.branch}"
        if users := [each.name for each in self.board.graph if each.into == trunk.branch]:
            return [f"{kept}, for {some_of(users, 5)}."]
        if trunk.branch in (await repository.checkouts()).values():
            return [f"{kept}, which is checked out."]
        like = replace(trunk.landing("", tip, "", {}, "").worktree, into=trunk.origin, landed=trunk.base)
        if not force and (count := await removal.count_unmerged(repository, like, {tip})):
            discard = (
                f"`git merge {trunk.branch}` takes them, and `git branch -D {trunk.branch}` discards them."
            )
            return [f"{kept}: it has {counted(count, 'unmerged commit')}. {discard}"]
        await repository.run("update-ref", "-d", f"refs/heads/{trunk.branch}", tip)
        return [f"Removed the branch {trunk.branch}."]

    def _clear_workspace(self, node: Node, force: bool) -> Path | None:
        """Returns it if it is kept."""
        workspace = workspace_of(node, self.workspaces)
        with suppress(OSError):
            shutil.rmtree(workspace) if force else workspace.rmdir()
        return workspace if workspace.exists() else None


def _kept(node: Node, worktree: Release | None, refs: list[str]) -> Iterator[str]:
    if worktree and worktree.kept:
        yield (
            f"Kept the work of {node.name} in {worktree.path}, on {worktree.branch}: {worktree.kept}."
            f" To discard it: `hydra rm --force {worktree.name}`."
        )
    elif worktree:
        yield f"Removed the worktree of {node.name}, and the branch {worktree.branch}."
    for ref in refs:
        yield f"Kept {ref}, whose files exist nowhere else. To discard them: `git update-ref -d {ref}`."
