"""The landed work of tasks as spans of their plans' branches, and the checks that go with it."""

from collections.abc import Iterable, Mapping

from hydra_daemon.changes import plans
from hydra_daemon.changes.gate import Recipe
from hydra_daemon.changes.plans import BranchWanted
from hydra_daemon.store.changes import Change, Span
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import StoredTask


def branch_wanted(graph: Graph, node: StoredTask) -> BranchWanted:
    top, base = graph.top(node), graph.settings(node).get("base")
    return BranchWanted(top.id, top.name, graph.nearest(node, "cwd"), graph.nearest(node, "into"), base)


def landed_among(nodes: Iterable[StoredTask]) -> list[StoredTask]:
    """Returns those that have landed, in the order in which they did."""
    return sorted(
        {each.id: each for each in nodes if each.span}.values(), key=lambda e: e.landed.at if e.landed else ""
    )


def needed_by(graph: Graph, node: StoredTask) -> list[StoredTask]:
    return landed_among(each for it in graph.dependencies(node) for each in graph.leaves(it))


def with_all_before(graph: Graph, nodes: Iterable[StoredTask]) -> list[StoredTask]:
    """Adds the landed tasks that these come after, however indirectly."""
    found = {each.id: each for each in nodes}
    waiting = list(found.values())
    while waiting:
        new = [each for each in needed_by(graph, waiting.pop()) if each.id not in found]
        found |= {each.id: each for each in new}
        waiting += new
    return landed_among(found.values())


def spans_of(nodes: Iterable[StoredTask]) -> list[Span]:
    return [each.span for each in nodes if each.span]


async def recipes_of(
    graph: Graph, nodes: Iterable[StoredTask], plan: Change, env: Mapping[str, str], check: str | None = None
) -> list[Recipe]:
    """Returns each distinct check of those tasks. `check` takes the place of all, where the first task works.

    A part's own set-up takes the place of the first task's, since the work may need what only it installs.
    """
    wanted = [
        (check or graph.settings(e).get("check"), graph.settings(e).get("setup"), graph.nearest(e, "cwd"))
        for e in nodes
    ]
    _, common_setup, first_cwd = wanted[0]
    has_its_own = {(command, cwd) for command, setup, cwd in wanted if setup != common_setup}
    return [
        Recipe(command, setup, await plans.inner_of(plan, cwd, env))
        for command, setup, cwd in dict.fromkeys(wanted)
        if command
        and not (check and cwd != first_cwd)
        and (setup != common_setup or (command, cwd) not in has_its_own)
    ]
