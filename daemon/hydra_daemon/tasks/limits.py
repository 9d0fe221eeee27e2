"""A task's limits on time, cost and tokens, which cover all beneath it together."""

from collections.abc import Iterator

from msgspec.structs import replace

from hydra_daemon.base.times import parse_duration, spoken
from hydra_daemon.sessions.budgets import Budget, budgets
from hydra_daemon.tasks.events import Conditions
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.readiness import usage_of_each
from hydra_daemon.tasks.stored_task import LIMITS, UNDER_WAY, StoredTask, Usage


def reviewed(graph: Graph, conditions: Conditions) -> Iterator[StoredTask]:
    """Each task that has a limit or had one, with `spent` up to date."""
    holders = [node for node in graph if node.spent or not node.settings.keys().isdisjoint(LIMITS)]
    usage = usage_of_each(graph, conditions.usage) if holders else {}
    for node in holders:
        if node.spent or _has_work_left(graph, node):
            reasons = [each.reason for each in budgets_of(node, usage[node.id]) if each.is_spent]
            if (due := _due(graph, node)) is not None and due <= conditions.now:
                reasons.append(
                    f"it reached its deadline of {spoken(parse_duration(node.settings['deadline']))}"
                )
            yield replace(node, spent=next(iter(reasons), None))


def next_due(graph: Graph) -> float | None:
    """When the next deadline passes."""
    timed = (node for node in graph if "deadline" in node.settings and not node.spent)
    dues = (_due(graph, node) for node in timed if _has_work_left(graph, node))
    return min((due for due in dues if due is not None), default=None)


def budgets_of(node: StoredTask, usage: Usage) -> list[Budget]:
    limits = node.settings.get("maxCost"), node.settings.get("maxTokens")
    return budgets(usage.cost_usd or 0, usage.tokens or 0, *limits)


def _due(graph: Graph, node: StoredTask) -> float | None:
    """A task that does work uses none of its own deadline while it waits for its turn."""
    since = node.slot_since if graph.is_leaf(node) else node.clock
    if "deadline" not in node.settings or since is None or (graph.is_leaf(node) and node.status == "queued"):
        return None
    return since + parse_duration(node.settings["deadline"])


def _has_work_left(graph: Graph, node: StoredTask) -> bool:
    return any(each.status in UNDER_WAY for each in graph.leaves(node))
