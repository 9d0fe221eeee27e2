"""Showing what a task has made, taking it to the user's branch, and clearing away what a removed one had."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.api.params import Diff, Land
from hydra_daemon.api.results import Arrival, Changes, Release
from hydra_daemon.base.text import counted, harmless, one_line, some_of
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.host.git import Git, without_locators
from hydra_daemon.run_model import Landed
from hydra_daemon.runs.opening import environment
from hydra_daemon.runs.results import RunResults
from hydra_daemon.runs.runs import Runs
from hydra_daemon.tasks.board import Board
from hydra_daemon.tasks.events import HasLanded, Merged
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.node import FINISHED, Node
from hydra_daemon.tasks.revisions import USER, counts_of, in_words
from hydra_daemon.tasks.trunks import Trunk, Trunks
from hydra_daemon.tasks.views import workspace_of
from hydra_daemon.worktrees import removal
from hydra_daemon.worktrees.landing import Lander
from hydra_daemon.worktrees.results import changes

_MOST_LISTED = 100


@dataclass(frozen=True, slots=True)
class TaskResults:
    board: Board
    trunks: Trunks
    runs: Runs
    of_runs: RunResults
    lander: Lander
    workspaces: Path

    async def diff(self, node: Node, params: Diff) -> Changes:
        graph, env = self.board.graph, self._environment(node, params.env)
        record = self.runs.stored(node.run)
        if record and (node.parent or not node.landed):
            return await self.of_runs.diff(record, params)
        trunk, work, _ = await self._landed_work(graph, node, env)
        repository, base = Git.of(trunk.git_dir, env), trunk.base
        if trunk.is_new and trunk.origin and (origin := await repository.tip(trunk.origin)):
            # The origin may have been merged into it since, and it into the origin.
            fork = await repository.run("merge-base", origin, work, fine=(0, 1))
            base = fork if fork not in ("", work) else base
        return await changes(params, trunk.git_dir, env, base, work)

    async def land(self, node: Node, params: Land) -> Arrival:
        graph, env = self.board.graph, self._environment(node, params.env)
        is_unlanded = node.has_begun and node.site is not None and not node.landed
        if (node.status != "done" or is_unlanded) and not params.force:
            standing = "has not landed" if node.status == "done" else f"is {node.status}, not done"
            counts = "" if graph.is_leaf(node) else f" ({in_words(counts_of(graph, node))})"
            what = "its work as it is" if graph.is_leaf(node) else "what is done so far"
            raise HydraError(
                f"The task {node.name} {standing}{counts}. See `hydra tasks {node.name}`, or land {what}:"
                f" `hydra land {node.name} --force`."
            )
        if is_unlanded:
            return await self._land_unfinished(graph, node, params, env)
        trunk, work, done = await self._landed_work(graph, node, env)
        if (into := params.into or (trunk.branch if node.parent else trunk.origin)) is None:
            raise HydraError(f"{node.name} began on no branch. Name one with --into.")
        landed, moved = await self._merge(graph, node, trunk, work, done, replace(params, into=into), env)
        if into == trunk.branch:
            remarks = [f"To take it further: `hydra land {graph.top(node).name}`."] if node.parent else []
        else:
            await self.board.tell(Merged(frozenset(each.id for each in (node, *done)), landed), by=USER)
            remarks = [] if node.parent else await self._retire(self.board.graph[node.id], trunk, work, env)
        return Arrival(node.name, landed, moved, None, None, remarks)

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

    async def _landed_work(
        self, graph: Graph, node: Node, env: dict[str, str]
    ) -> tuple[Trunk, str, list[Node]]:
        """The trunk, the commit there that holds all that has landed beneath the task, and those tasks."""
        done = sorted((each for each in graph.leaves(node) if each.landed and each.site), key=_landed_at)
        places = {(each.site.git_dir, each.site.into) for each in done if each.site}
        trunks = [each for each in self.trunks.of(graph.top(node)) if (each.git_dir, each.branch) in places]
        if not trunks:
            outside = any(each.is_done_in_place for each in graph.leaves(node))
            why = "it worked outside a git repository" if outside else f"it is {node.status}"
            raise HydraError(f"Nothing of the task {node.name} has landed on a branch: {why}.")
        if len(trunks := [each for each in trunks if each.is_new] or trunks) > 1:
            branches = some_of([f"{each.branch} of {each.source or each.git_dir}" for each in trunks])
            raise HydraError(
                f"The work of {node.name} is on several branches: {branches}."
                " Name a task beneath it, and for `hydra land` give --into."
            )
        trunk = trunks[0]
        done = [
            each
            for each in done
            if each.site and (each.site.git_dir, each.site.into) == (trunk.git_dir, trunk.branch)
        ]
        assert done[-1].landed
        # A person may have added to the branch.
        tip = await Git.of(trunk.git_dir, env).tip(trunk.branch) if trunk.is_new and not node.parent else None
        return trunk, tip or done[-1].landed.commit, done

    async def _merge(
        self,
        graph: Graph,
        node: Node,
        trunk: Trunk,
        work: str,
        done: list[Node],
        params: Land,
        env: dict[str, str],
    ) -> tuple[Landed, bool]:
        assert params.into
        repository, last = Git.of(trunk.git_dir, env), done[-1]
        is_as_landed = last.landed is not None and last.landed.commit == work
        if is_as_landed and last.merged and last.merged.into == params.into:
            tip = await repository.tip(params.into)
            if tip and await repository.contains(tip, last.merged.commit):  # perhaps as a squash
                return last.merged, False
        settings = graph.settings(node) | ({"check": params.check} if params.check else {})
        record, is_alike = (
            self.runs.stored(last.run),
            graph.nearest(last, "cwd") == graph.nearest(node, "cwd"),
        )
        checks = {
            record and record.state.plan.check,
            graph.settings(last).get("check"),
            settings.get("check"),
        }
        has_passed = is_as_landed and is_alike and len(checks) == 1
        trunk = await self.trunks.seen_from(trunk, graph.nearest(node, "cwd"), env)
        landing = replace(
            trunk.landing(node.name, work, params.into, settings, _message(node, done)),
            squash=params.squash,
            passed_tree=await repository.tree(work) if has_passed else None,
        )
        try:
            return await self.lander.land(landing, env)
        except LandingRefused as error:
            raise LandingRefused(
                f"{error}\nNothing was changed. Merge {params.into} into {trunk.branch} and mend it there,"
                " then give this command again."
            ) from None

    async def _land_unfinished(self, graph: Graph, node: Node, params: Land, env: dict[str, str]) -> Arrival:
        """Its worktree as it stands, with whatever a person has mended there."""
        assert node.site and node.run
        if node.status in ("queued", "running", "landing") or node.duty:
            raise HydraError(f"{node.name} is under way. First `hydra task stop {node.name}`.")
        origins = (each.origin for each in self.trunks.of(graph.top(node)) if each.branch == node.site.into)
        into = params.into or (None if node.parent else next(origins, None)) or node.site.into
        params = replace(params, into=into, check=params.check or graph.settings(node).get("check"), env=env)
        try:
            arrival = await self.of_runs.land_as_it_stands(node.run, params)
        except LandingRefused as error:
            raise LandingRefused(f"{error}\nNothing was changed.") from None
        await self.board.tell(HasLanded(node.id, arrival.landed, "a person landed it"), by=USER)
        if into != node.site.into:
            await self.board.tell(Merged(frozenset([node.id]), arrival.landed), by=USER)
        return arrival

    async def _retire(self, top: Node, trunk: Trunk, landed: str, env: dict[str, str]) -> list[str]:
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
            discard = f"To discard it: `git branch -D {trunk.branch}`."
            return [f"{kept}: it has {counted(count, 'unmerged commit')}. {discard}"]
        await repository.run("update-ref", "-d", f"refs/heads/{trunk.branch}", tip)
        return [f"Removed the branch {trunk.branch}."]

    def _clear_workspace(self, node: Node, force: bool) -> Path | None:
        """Returns it if it is kept."""
        workspace = workspace_of(node, self.workspaces)
        with suppress(OSError):
            shutil.rmtree(workspace) if force else workspace.rmdir()
        return workspace if workspace.exists() else None

    def _environment(self, node: Node, given: dict[str, str] | None) -> dict[str, str]:
        return without_locators(environment(self.board.environment(node) if given is None else given, None))


def _landed_at(node: Node) -> str:
    return node.landed.at if node.landed else ""


def _message(node: Node, done: list[Node]) -> str:
    parts = [f"- {one_line(each.title, 100)}" for each in done[:_MOST_LISTED] if each is not node]
    return "\n\n".join(
        filter(None, (one_line(node.title, 72), "\n".join(parts) or harmless(node.summary or "")[:4000]))
    )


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
