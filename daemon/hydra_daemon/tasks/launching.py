"""From a task's settings to its run: a new one, or the one that it has, continued."""

import os
from collections import ChainMap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from hydra_daemon.agents.kinds import kind_of
from hydra_daemon.api.params import StartRun
from hydra_daemon.api.task_params import DEFAULT_PROTOCOL
from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.host.git import Git
from hydra_daemon.host.threads import off_the_loop
from hydra_daemon.runs.catalogue import find_protocol
from hydra_daemon.runs.opening import Launches, Opener, environment
from hydra_daemon.runs.protocol import Protocol
from hydra_daemon.runs.record import Assignment, Record
from hydra_daemon.runs.request import plan_launches, plan_run
from hydra_daemon.runs.runs import Runs
from hydra_daemon.runs.starting import Starter
from hydra_daemon.runs.state import Plan
from hydra_daemon.tasks import limits, wording
from hydra_daemon.tasks.board import Board
from hydra_daemon.tasks.endings import was_only_denied
from hydra_daemon.tasks.events import Launched
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.lookout import Lookout
from hydra_daemon.tasks.node import Node, Site
from hydra_daemon.tasks.standing import usage_of_each
from hydra_daemon.tasks.trunks import Trunk, Trunks
from hydra_daemon.tasks.views import workspace_of

WORKSPACE_VARIABLE = "HYDRA_TASK_WORKSPACE"

_FOR_GIT = ("setup", "base", "into")


@dataclass(frozen=True, slots=True)
class Rehearsal:
    """What a task would be launched with."""

    cwd: str
    launches: Launches
    check: str | None
    trunk: Trunk | None
    cautions: list[str]


@dataclass(frozen=True, slots=True)
class Launcher:
    board: Board
    lookout: Lookout
    runs: Runs
    starter: Starter
    opener: Opener
    trunks: Trunks
    protocols: Path
    workspaces: Path

    async def rehearse(self, graph: Graph, node: Node, env: dict[str, str], *, is_start: bool) -> Rehearsal:
        """Raises now, while a person is there, what would otherwise be met in the night."""
        cwd, settings = graph.nearest(node, "cwd"), graph.settings(node)
        if not await off_the_loop(lambda: os.path.isdir(cwd)):
            raise HydraError(f"The directory {one_line(cwd)} does not exist. Check --cwd.")
        trunk = await self.trunks.choose(graph, node, env, anew=is_start)
        # A task with a directory of its own may be outside the repository, or in a folder that another makes.
        if cwd == graph.top(node).cwd:
            await _require_place(trunk, cwd, settings | {"into": graph.nearest(node, "into")}, env)
        plan, request = await self._planned(graph, node, env, in_git=trunk is not None)
        above = ChainMap(*(each.settings for each in graph.lineage(node)))
        request = replace(request, max_cost=above.get("maxCost"), max_tokens=above.get("maxTokens"))
        # The set-up may bring the agent's program or its files.
        launches = await plan_launches(
            request, plan, None, self.opener.planner, None, checked=not request.setup
        )
        repository = trunk.git_dir.removesuffix("/.git") if trunk else None
        cautions = await off_the_loop(
            lambda: [kind_of(each).caution(each, repository) for each in launches.values()]
        )
        if (
            trunk
            and trunk.source
            and await Git.at(cwd, env).run("status", "--porcelain", "--untracked-files=no")
        ):
            cautions.append(f"Your uncommitted changes in {trunk.source} are not in the agents' worktrees.")
        return Rehearsal(
            cwd, launches, settings.get("check"), trunk, list(dict.fromkeys(filter(None, cautions)))
        )

    def check_conversations(self, node: Node, rehearsal: Rehearsal) -> None:
        if not node.afresh and (record := self.runs.stored(node.run)):
            self.opener.check_restaffing(record, rehearsal.launches)

    async def launch(self, node: Node) -> None:
        graph, workspace = self.board.graph, workspace_of(node, self.workspaces)
        env = environment(self.board.environment(node), None) | {WORKSPACE_VARIABLE: str(workspace)}
        try:
            await trio.Path(workspace).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HydraError(f"Cannot make {workspace}: {error.strerror}.") from None
        trunk, tip = await self.trunks.open(graph, node, env) or (None, "")
        plan, request = await self._planned(graph, node, env, in_git=trunk is not None)
        if node.run and self.runs.stored(node.run):
            async with self.runs.ended(node.run) as record:
                if record.landed:  # by a person, meanwhile
                    return
                if await self._can_go_on(record, plan):
                    await self._go_on(
                        node, record, plan, await self._within_limits(node, request), trunk, tip
                    )
                    return
                await self.opener.keep_changes_by_hand(record)
        plan = replace(plan, topic=wording.topic(graph, node, workspace))
        await self._begin(node, plan, await self._within_limits(node, request, anew=True), trunk, tip)

    async def _begin(self, node: Node, plan: Plan, request: StartRun, trunk: Trunk | None, tip: str) -> None:
        env = request.env or {}
        if trunk:
            # Of a run that cannot be continued, the branch is left.
            earlier = node.site and node.has_begun and await Git.of(trunk.git_dir, env).tip(node.site.branch)
            base = await self.trunks.with_dependencies(self.board.graph, node, trunk, earlier or tip, env)
            request = replace(request, base=base)
        # With its time, since a task that was removed can be made again under its id.
        request = replace(request, idempotency_key=f"task:{node.id}:{node.created_at}:{node.launches}")
        assignment = Assignment(node.name, env[WORKSPACE_VARIABLE], trunk.branch if trunk else None)
        start = await self.starter.prepare(plan, request, None, assignment)
        site = Site(trunk.git_dir, start.record.branch or "", trunk.branch) if trunk else None
        await self.board.tell(_launched(self.board.graph, node, start.record.id, site), also=start)

    async def _go_on(
        self, node: Node, record: Record, plan: Plan, request: StartRun, trunk: Trunk | None, tip: str
    ) -> None:
        graph, env, work = self.board.graph, request.env or {}, record.state.commit
        launched, catch_up = _launched(graph, node, record.id, node.site), None
        lacks_work = bool(trunk and work and await self.trunks.lacking(graph, node, trunk, work, env))
        is_complete = record.state.outcome == "complete" and not was_only_denied(record)
        if is_complete and not (
            record.refusal or node.news or lacks_work or await self.opener.is_changed(record)
        ):
            await self.board.tell(launched)  # only its landing is left
            return
        # Otherwise unfinished work is left as it is, to be committed past the repository's hooks.
        if trunk and work and (lacks_work or record.refusal or not record.unfinished):
            latest = await self.trunks.with_dependencies(graph, node, trunk, tip, env)
            catch_up = None if await Git.of(trunk.git_dir, env).contains(work, latest) else latest
        hint = "\n\n".join(node.news) or None
        start = await self.starter.prepare_to_renew(record, plan, request, hint, catch_up, afresh=node.afresh)
        await self.board.tell(launched, also=start)

    async def _can_go_on(self, record: Record, plan: Plan) -> bool:
        before, now = record.state.plan.protocol, plan.protocol
        is_alike = (before.roles.keys(), before.phases.keys()) == (now.roles.keys(), now.phases.keys())
        has_its_worktree = record.worktree_id is None or self.opener.worktree_of(record) is not None
        return bool(record.members) and is_alike and has_its_worktree and await trio.Path(record.cwd).is_dir()

    async def _planned(
        self, graph: Graph, node: Node, env: dict[str, str], *, in_git: bool
    ) -> tuple[Plan, StartRun]:
        settings: dict[str, Any] = {"protocol": DEFAULT_PROTOCOL} | graph.settings(node)
        if settings.setdefault("unattended", "answerWithin" not in settings):
            settings.pop("answerWithin", None)
        protocol = await off_the_loop(lambda: find_protocol(settings["protocol"], self.protocols))
        if settings["protocol"] != graph.top(node).settings.get("protocol", DEFAULT_PROTOCOL):
            settings |= _inherited_where_it_fits(settings, node, protocol)
        params = settings | {
            "topic": node.title,
            "name": node.name,
            "cwd": graph.nearest(node, "cwd"),
            "env": env,
            "worktree": in_git,
            "base": None,
            "setup": settings.get("setup") if in_git else None,
            "check": settings.get("check") if protocol.check else None,  # the landing runs it all the same
        }
        request = msgspec.convert(params, StartRun)
        return await off_the_loop(lambda: plan_run(request, self.protocols)), request

    async def _within_limits(self, node: Node, request: StartRun, *, anew: bool = False) -> StartRun:
        """The run may use all that is left, so its agents are warned. The scheduler adds the runs up."""
        graph = self.board.graph
        holders = [each for each in graph.lineage(node) if limits.budgets_of(each, node.usage)]
        if not holders:
            return request
        usage = usage_of_each(graph, (await self.lookout.conditions(graph)).usage)
        left: dict[str, float] = {}
        for holder in holders:
            for budget in limits.budgets_of(holder, usage[holder.id]):
                if budget.is_spent:
                    raise HydraError(f"{holder.name} cannot go on: {budget.reason}.")
                left[budget.flag] = min(left.get(budget.flag, budget.limit), budget.limit - budget.used)
        cost, tokens = (0, 0) if anew else (node.usage.cost_usd or 0, node.usage.tokens or 0)
        return replace(
            request,
            max_cost=cost + left["--max-cost"] if "--max-cost" in left else None,
            max_tokens=tokens + int(left["--max-tokens"]) if "--max-tokens" in left else None,
        )


def _launched(graph: Graph, node: Node, run_id: str, site: Site | None) -> Launched:
    return Launched(node.id, run_id, site, len(node.news), graph.signature(node))


async def _require_place(
    trunk: Trunk | None, cwd: str, settings: dict[str, Any], env: dict[str, str]
) -> None:
    if trunk is None:
        for name in filter(settings.get, _FOR_GIT):
            raise HydraError(f"--{name} needs a git repository, and {cwd} is in none.")
    elif trunk.inner:
        repository = Git.of(trunk.git_dir, env)
        start = await repository.tip(trunk.branch) or trunk.start
        if not await repository.run(
            "rev-parse", "--quiet", "--verify", f"{start}:{trunk.inner}", fine=(0, 1)
        ):
            raise HydraError(
                f"It is to work in {cwd}, which is not committed, and so in no worktree. Check --cwd."
            )


def _inherited_where_it_fits(settings: dict[str, Any], node: Node, protocol: Protocol) -> dict[str, Any]:
    """A `solo` task beneath a `build` has no critic to take the critic's settings."""
    known = {"roles": set(protocol.roles), "windows": set(protocol.phases)}
    return {
        name: {key: value for key, value in settings[name].items() if key in known[name]}
        for name in known
        if name in settings and name not in node.settings
    }
