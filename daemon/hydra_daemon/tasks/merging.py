"""Showing what a task has made, and taking it to the user's branch."""

from dataclasses import dataclass

from msgspec.structs import replace

from hydra_daemon.api.params import Diff, Land
from hydra_daemon.api.results import DiffResult, LandResult
from hydra_daemon.base.text import one_line, some_of
from hydra_daemon.changes import plans
from hydra_daemon.changes.landing import Lander, Request
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.runs.ended import EndedRuns
from hydra_daemon.runs.opening import environment
from hydra_daemon.runs.runs import Runs
from hydra_daemon.store.changes import Change, ChangeStore, Span
from hydra_daemon.task_model import in_words
from hydra_daemon.tasks import branches
from hydra_daemon.tasks.board import LiveBoard
from hydra_daemon.tasks.clearing import Clearer
from hydra_daemon.tasks.events import HasLanded, Merged, NotMerged
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.revisions import USER, counts_of
from hydra_daemon.tasks.scheduler import LANDED_BY_HAND
from hydra_daemon.tasks.stored_task import UNDER_WAY, StoredTask

_MOST_LISTED = 100


@dataclass(frozen=True, slots=True)
class LandedWork:
    """What `diff` shows of a task is what `land` takes, since both ask for this."""

    plan: Change
    tasks: list[StoredTask]
    spans: list[Span]
    into: str | None
    is_whole_branch: bool


@dataclass(frozen=True, slots=True)
class TaskMerger:
    board: LiveBoard
    changes: ChangeStore
    runs: Runs
    ended: EndedRuns
    lander: Lander
    clearer: Clearer

    async def diff(self, node: StoredTask, params: Diff) -> DiffResult:
        env = self._environment(node, params.env)
        if (record := self.runs.stored(node.run)) and not node.landed:
            params = replace(params, into=params.into or await self._target(node, env))
            if (change := self.ended.change_of(record)).worktree:  # `land --force` takes it as it stands.
                return await self.ended.results.diff(change, params, env)
            return await self.ended.diff(record, params)
        work = await self._landed_work(self.board.graph, node, params.into, env)
        return await plans.show(work.plan, work.spans, params, work.into, env)

    async def land(self, node: StoredTask, params: Land) -> LandResult:
        graph, env = self.board.graph, self._environment(node, params.env)
        if node.has_begun and node.branch and not node.landed:
            _require_force(graph, node, params)
            return await self._land_unfinished(graph, node, params, env)
        work = await self._landed_work(graph, node, params.into, env)
        if node.status != "done":
            _require_force(graph, node, params)
        if (into := work.into) is None:
            raise HydraError(f"{node.name} began on no branch. Name one with --into.")
        plan, remarks = work.plan, await plans.notes_on(work.plan, env) if work.is_whole_branch else []
        request = Request(
            name=node.name,
            spans=work.spans,
            into=into,
            recipes=await branches.recipes_of(graph, [node, *work.tasks], plan, env, params.check),
            style="squash" if params.squash else "merge",
            message=params.message or _message(node, work.tasks),
        )
        try:
            landing, moved = await self.lander.land(plan, request, env)
        except LandingRefused as error:
            why = f"{error}\nNothing was changed. {await _remedy(graph, node, work, into, env)}"
            await self.board.tell(NotMerged(node.id, why), by=USER)
            raise LandingRefused(why) from None
        if into == plan.branch:
            remarks = [f"To take it further: `hydra land {graph.top(node).name}`."] if node.parent else []
            return LandResult(node.name, landing.landed, moved, None, None, remarks)
        absent = await self._absent(work, env)
        merged = frozenset(each.id for each in (node, *work.tasks) if each not in absent)
        await self.board.tell(Merged(merged, landing.landed), by=USER)
        if absent:
            remarks.append(f"{plan.branch} no longer had the work of {some_of([e.name for e in absent])}.")
        if work.is_whole_branch and into == plan.target and node.id in self.board.graph.nodes:
            if (
                latest := self.changes.get(plan.id)
            ) and latest.head == plan.head:  # No task has landed since.
                self.changes.update(plan, notes=(), head=work.spans[-1].head)
            remarks += await self.clearer.retire(self.board.graph[node.id], plan, work.spans[-1].head, env)
        return LandResult(node.name, landing.landed, moved, None, None, remarks)

    async def _landed_work(
        self, graph: Graph, node: StoredTask, into: str | None, env: dict[str, str]
    ) -> LandedWork:
        done = branches.landed_among(graph.leaves(node))
        used = list(filter(None, map(self.changes.get, dict.fromkeys(each.plan_branch for each in done))))
        if not used:
            outside = any(each.is_done_in_place for each in graph.leaves(node))
            why = "it worked outside a git repository" if outside else f"it is {node.status}"
            raise HydraError(f"Nothing of the task {node.name} has landed on a branch: {why}.")
        if len(used := [each for each in used if not each.branch_existed] or used) > 1:
            names = some_of(
                [f"{each.branch} of {each.repository.root or each.repository.git_dir}" for each in used]
            )
            raise HydraError(
                f"The work of {node.name} is on several branches: {names}."
                " Name a task beneath it, and for `hydra land` give --into."
            )
        [plan] = used
        into = into or (plan.branch if node.parent else plan.target)
        if into != plan.branch:
            done = branches.with_all_before(graph, done)
        done = [each for each in done if each.plan_branch == plan.id]
        if node.parent or plan.branch_existed or not (plan.base and plan.head):
            return LandedWork(plan, done, branches.spans_of(done), into, False)
        # A person may have added to the branch.
        return LandedWork(
            plan, done, [Span(plan.base, await plans.tip_of(plan, env) or plan.head)], into, True
        )

    async def _absent(self, work: LandedWork, env: dict[str, str]) -> list[StoredTask]:
        """Somebody may have reset the branch, or removed it since those tasks landed."""
        heads = {e.id: e.span.head for e in work.tasks if e.span and work.is_whole_branch}
        absent = await plans.absent_from(work.plan, work.spans[-1].head, list(heads.values()), env)
        missing = [each for each in work.tasks if heads.get(each.id) in absent]
        # After a rebase the branch has their work in other commits.
        return [
            e
            for e in missing
            if e.span
            and not (e.merged and e.merged.into == work.into)
            and not await plans.has_work(work.plan, e.span, work.spans[-1].head, env)
        ]

    async def _land_unfinished(
        self, graph: Graph, node: StoredTask, params: Land, env: dict[str, str]
    ) -> LandResult:
        """Lands its worktree as it stands, with whatever a person has mended there."""
        assert node.run
        if node.status in UNDER_WAY or node.duty:
            raise HydraError(f"{node.name} is under way. First `hydra task stop {node.name}`.")
        settings, into = graph.settings(node), params.into or await self._target(node, env)
        params = replace(
            params, name=node.name, into=into, squash=True, check=params.check or settings.get("check")
        )
        async with self.runs.ended(node.run) as record:
            change = self.changes.update(self.ended.change_of(record), setup=settings.get("setup"))
            message = record.message if record.state.plan.title in (None, node.title) else node.title
            try:
                if change.worktree:
                    landing, arrival = await self.ended.results.land_as_it_stands(
                        change, params, env, message=message, run=record.id
                    )
                else:
                    landing, moved = await self.ended.merge(record, params, env)
                    arrival = LandResult(node.name, landing.landed, moved, None, None)
            except LandingRefused as error:
                raise LandingRefused(
                    f"{error}\nNothing was changed." if change.worktree else str(error)
                ) from None
        await self.board.tell(HasLanded(node.id, landing.landed, LANDED_BY_HAND, landing.before), by=USER)
        if into != node.target:
            await self.board.tell(Merged(frozenset([node.id]), landing.landed), by=USER)
        return arrival

    async def _target(self, node: StoredTask, env: dict[str, str]) -> str | None:
        """Returns where the work in a task's own worktree goes by default."""
        if (plan := self.changes.get(node.plan_branch)) is None:
            return node.target
        return plan.branch if node.parent and await plans.tip_of(plan, env) else plan.target or plan.branch

    def _environment(self, node: StoredTask, given: dict[str, str] | None) -> dict[str, str]:
        return environment(self.board.environment(node) if given is None else given, None)


async def _remedy(graph: Graph, node: StoredTask, work: LandedWork, into: str, env: dict[str, str]) -> str:
    if not work.is_whole_branch:
        command = f"hydra land {graph.top(node).name} --into {into}"
        return f"It may need more of the plan's work: `{command}` takes it all."
    if commands := await plans.how_to_update(work.plan, into, env):
        return f"Run `{commands}`, and mend it there. Then land it again."
    return f"Mend it on {work.plan.branch}, or change the plan's check or set-up. Then land it again."


def _require_force(graph: Graph, node: StoredTask, params: Land) -> None:
    if not params.force:
        standing = "has not landed" if node.status == "done" else f"is {node.status}, not done"
        counts = "" if graph.is_leaf(node) else f" ({in_words(counts_of(graph, node))})"
        what = "its work as it is" if graph.is_leaf(node) else "what is done so far"
        raise HydraError(
            f"The task {node.name} {standing}{counts}. See `hydra tasks {node.name}`, or land {what}:"
            f" `hydra land {node.name} --force`."
        )


def _message(node: StoredTask, done: list[StoredTask]) -> str | None:
    """A single task already has its message."""
    parts = [f"- {one_line(each.title, 98)}" for each in done[:_MOST_LISTED]]
    return None if done == [node] else "\n".join((one_line(node.title, 100), "", *parts))
