"""Showing what a task has made, and taking it to the user's branch."""

from dataclasses import dataclass

from msgspec.structs import replace

from hydra_daemon.api.params import Diff, Land
from hydra_daemon.api.results import Arrival, Changes
from hydra_daemon.base.text import harmless, one_line, some_of
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.host.git import Git, without_locators
from hydra_daemon.run_model import Landed
from hydra_daemon.runs.opening import environment
from hydra_daemon.runs.results import RunResults
from hydra_daemon.runs.runs import Runs
from hydra_daemon.store.landings import Landing
from hydra_daemon.task_model import in_words
from hydra_daemon.tasks.board import Board
from hydra_daemon.tasks.clearing import Clearer
from hydra_daemon.tasks.events import HasLanded, Merged, NotMerged
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.node import UNDER_WAY, Node
from hydra_daemon.tasks.revisions import USER, counts_of
from hydra_daemon.tasks.scheduler import LANDED_BY_HAND
from hydra_daemon.tasks.trunks import Trunk, Trunks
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
    clearer: Clearer

    async def diff(self, node: Node, params: Diff) -> Changes:
        graph, env = self.board.graph, self._environment(node, params.env)
        record = self.runs.stored(node.run)
        if record and (node.parent or not node.landed):
            return replace(await self.of_runs.diff(record, params), into=await self._target(graph, node, env))
        trunk, work, _ = await self._landed_work(graph, node, env)
        repository, base = Git.of(trunk.git_dir, env), trunk.base
        if trunk.is_new and trunk.origin and (origin := await repository.tip(trunk.origin)):
            # The origin may have been merged into it since, and it into the origin.
            fork = await repository.run("merge-base", origin, work, fine=(0, 1))
            base = fork if fork not in ("", work) else base
        return await changes(
            params, trunk.git_dir, env, base, work, trunk.branch if node.parent else trunk.origin
        )

    async def land(self, node: Node, params: Land) -> Arrival:
        graph, env = self.board.graph, self._environment(node, params.env)
        if node.has_begun and node.site and not node.landed:
            _require_force(graph, node, params)
            return await self._land_unfinished(graph, node, params, env)
        trunk, work, done = await self._landed_work(graph, node, env)
        if node.status != "done":
            _require_force(graph, node, params)
        if (into := params.into or (trunk.branch if node.parent else trunk.origin)) is None:
            raise HydraError(f"{node.name} began on no branch. Name one with --into.")
        landed, moved = await self._merge(graph, node, trunk, work, done, replace(params, into=into), env)
        if into == trunk.branch:
            remarks = [f"To take it further: `hydra land {graph.top(node).name}`."] if node.parent else []
            return Arrival(node.name, landed, moved, None, None, remarks)
        # Somebody may have reset the branch, or removed it since those tasks landed.
        absent = await self.trunks.absent_from(work, done, trunk, env)
        await self.board.tell(
            Merged(frozenset(e.id for e in (node, *done) if e not in absent), landed), by=USER
        )
        remarks = (
            [f"{trunk.branch} no longer had the work of {some_of([e.name for e in absent])}."]
            if absent
            else []
        )
        if node.parent is None and into == trunk.origin and node.id in self.board.graph.nodes:
            remarks += await self.clearer.retire(self.board.graph[node.id], trunk, work, env)
        return Arrival(node.name, landed, moved, None, None, remarks)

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
        trunk = await self.trunks.seen_from(trunk, graph.nearest(node, "cwd"), env)
        landing = trunk.landing(node.name, work, params.into, settings, _message(node, done))
        landing = replace(
            landing, squash=params.squash, passed_tree=await self._passed_tree(last, landing, env)
        )
        try:
            return await self.lander.land(landing, env)
        except LandingRefused as error:
            if await repository.contains(work, f"refs/heads/{params.into}"):
                remedy = f"Mend it on {trunk.branch}, or change the check"
            else:
                remedy = f"Run `git switch {trunk.branch} && git merge {params.into}`, and mend it there"
            why = f"{error}\nNothing was changed. {remedy}. Then land it again."
            await self.board.tell(NotMerged(node.id, why), by=USER)
            raise LandingRefused(why) from None

    async def _passed_tree(self, last: Node, landing: Landing, env: dict[str, str]) -> str | None:
        """The files on which the run of the task that landed last has seen this very check pass."""
        record = self.runs.stored(last.run)
        if not (record and record.passed_commit and record.place):
            return None
        is_the_same = (record.state.plan.check, record.place.inner) == (landing.check, landing.inner)
        repository = Git.of(landing.git_dir, env)
        return (
            await repository.tree(record.passed_commit)
            if is_the_same and await repository.commit(record.passed_commit)
            else None
        )

    async def _land_unfinished(self, graph: Graph, node: Node, params: Land, env: dict[str, str]) -> Arrival:
        """Its worktree as it stands, with whatever a person has mended there."""
        assert node.site and node.run
        if node.status in UNDER_WAY or node.duty:
            raise HydraError(f"{node.name} is under way. First `hydra task stop {node.name}`.")
        into = params.into or await self._target(graph, node, env)
        self.of_runs.change_set_up(self.runs.record(node.run), graph.settings(node).get("setup"))
        params = replace(params, into=into, check=params.check or graph.settings(node).get("check"), env=env)
        try:
            arrival = await self.of_runs.land_as_it_stands(node.run, params)
        except LandingRefused as error:
            raise LandingRefused(f"{error}\nNothing was changed.") from None
        await self.board.tell(HasLanded(node.id, arrival.landed, LANDED_BY_HAND), by=USER)
        if into != node.site.into:
            await self.board.tell(Merged(frozenset([node.id]), arrival.landed), by=USER)
        return arrival

    async def _target(self, graph: Graph, node: Node, env: dict[str, str]) -> str | None:
        """For the work in a task's own worktree."""
        if (site := node.site) is None:
            return None
        origins = (each.origin for each in self.trunks.of(graph.top(node)) if each.branch == site.into)
        has_trunk = node.parent and await Git.of(site.git_dir, env).tip(site.into)
        return (None if has_trunk else next(origins, None)) or site.into

    def _environment(self, node: Node, given: dict[str, str] | None) -> dict[str, str]:
        return without_locators(environment(self.board.environment(node) if given is None else given, None))


def _require_force(graph: Graph, node: Node, params: Land) -> None:
    if not params.force:
        standing = "has not landed" if node.status == "done" else f"is {node.status}, not done"
        counts = "" if graph.is_leaf(node) else f" ({in_words(counts_of(graph, node))})"
        what = "its work as it is" if graph.is_leaf(node) else "what is done so far"
        raise HydraError(
            f"The task {node.name} {standing}{counts}. See `hydra tasks {node.name}`, or land {what}:"
            f" `hydra land {node.name} --force`."
        )


def _landed_at(node: Node) -> str:
    return node.landed.at if node.landed else ""


def _message(node: Node, done: list[Node]) -> str:
    parts = [f"- {one_line(each.title, 100)}" for each in done[:_MOST_LISTED] if each is not node]
    return "\n\n".join(
        filter(None, (one_line(node.title, 72), "\n".join(parts) or harmless(node.summary or "")[:4000]))
    )
