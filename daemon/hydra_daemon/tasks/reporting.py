"""The tasks' part of the morning's report."""

import math
from collections.abc import Iterator
from typing import Literal

from hydra_daemon.base.text import some_of
from hydra_daemon.task_model import ReportItem, in_words
from hydra_daemon.tasks.limits import budgets_of
from hydra_daemon.tasks.revisions import USER, counts_of
from hydra_daemon.tasks.stored_task import FINISHED, NO_USAGE, UNDER_WAY, StoredTask, Usage
from hydra_daemon.tasks.views import Viewer

Section = Literal["needs_person", "ready_to_land", "landed", "under_way", "drafts"]


def items_of(viewer: Viewer, since: str) -> Iterator[tuple[Section, ReportItem]]:
    """What waits for a person is listed however old it is."""
    for node in viewer.graph:
        for section, text, command in _places_of(viewer, node, since):
            cost = viewer.usage[node.id].cost_usd
            yield section, ReportItem("task", node.name, node.title, text, cost, command)


def usage_since(viewer: Viewer, since: str) -> Usage:
    at_work = (each for each in viewer.graph if each.run and (each.duty or (each.changed_at or "") >= since))
    return sum((viewer.usage[each.id] for each in at_work), NO_USAGE)


def _places_of(
    viewer: Viewer, node: StoredTask, since: str
) -> Iterator[tuple[Section, str | None, str | None]]:
    graph, name = viewer.graph, node.name
    if node.spent and node.status not in FINISHED and not graph.is_leaf(node):
        yield "needs_person", node.spent, _after_a_limit(viewer, node)
    elif graph.is_leaf(node):
        yield from _places_of_a_leaf(viewer, node, since)
    if node.status == "draft" and node.created_by != USER and not node.started:
        parent = graph[node.parent] if node.parent else None
        if not (parent and parent.created_by != USER and not parent.started):
            yield "drafts", f"by {node.created_by}", f"hydra tasks {name}"
    if node.parent is None:
        yield from _places_of_a_top(viewer, node)


def _places_of_a_top(viewer: Viewer, node: StoredTask) -> Iterator[tuple[Section, str | None, str | None]]:
    graph, name = viewer.graph, node.name
    drafts = [
        e.name
        for e in graph.leaves(node)
        if e.status == "draft" and not any(a.proposed for a in graph.lineage(e))
    ]
    if node.started and drafts and node.status not in UNDER_WAY:
        yield "needs_person", f"stopped, or never started: {some_of(drafts, 10)}", f"hydra task start {name}"
    counts = None if graph.is_leaf(node) else in_words(counts_of(graph, node))
    if node.status in UNDER_WAY and counts:
        yield "under_way", counts, f"hydra tasks {name}"
    if node.status not in UNDER_WAY and (branches := _unmerged(viewer, node)):
        force = "" if node.status == "done" else " --force"
        text = f"{counts or 'done'}, on {some_of(branches)}"
        section: Section = "needs_person" if node.refusal else "ready_to_land"
        yield section, node.refusal or text, f"hydra diff {name} && hydra land {name}{force}"


def _places_of_a_leaf(
    viewer: Viewer, node: StoredTask, since: str
) -> Iterator[tuple[Section, str | None, str | None]]:
    graph, reason, wait = viewer.graph, viewer.reason(node), viewer.conditions.waits.get(node.id)
    if node.status == "done" and (node.changed_at or "") >= since:
        denied = f"It was denied: {'; '.join(node.denials)}" if node.denials else None
        yield "landed", "\n".join(filter(None, (reason, denied, node.summary))) or None, None
    elif any(each.spent for each in graph.lineage(node)[1:]) and node.status in ("stuck", "queued"):
        return  # the task that has the limit is listed
    elif node.status == "stuck" or (node.status == "queued" and node.spent):
        yield "needs_person", *_about_a_stuck_one(viewer, node)
    elif node.status == "running" and wait and wait.command:
        yield "needs_person", reason, wait.command
    elif node.status == "queued" and (awaited := _given_up(viewer, node)):
        holder = next(each for each in graph.lineage(node) if awaited.id in each.after)
        without = f"hydra task edit {holder.name} --not-after {awaited.name}"
        yield (
            "needs_person",
            reason,
            f"hydra task start {awaited.name}" if awaited.status == "draft" else without,
        )
    elif node.takes_a_slot or viewer.is_paused(node) or (node.status == "queued" and not node.parent):
        yield "under_way", reason or node.status, None


def _about_a_stuck_one(viewer: Viewer, node: StoredTask) -> tuple[str, str]:
    graph, lines = viewer.graph, [str(viewer.reason(node))]
    if node.branch and node.has_begun:
        lines.append(f"Its work is kept, with the branch {node.branch}: `hydra diff {node.name}`.")
    if behind := [each.name for each in graph.dependents([node]) if each.status == "queued"]:
        lines.append(f"Waiting for it: {some_of(behind, 10)}")
    if node.suspect:
        top = graph.top(node).name
        held = " The tasks that share them are held back." if viewer.standing.suspicion(node) else ""
        lines.append(f"Its settings may be the cause: see `hydra task edit {top} --help`.{held}")
        return "\n".join(lines), f"hydra task retry {top}"
    return "\n".join(lines), _after_a_limit(viewer, node)


def _given_up(viewer: Viewer, node: StoredTask) -> StoredTask | None:
    """A dependency that will not run unless it is started. One that is done has a part that was cancelled."""
    awaited = map(viewer.graph.__getitem__, viewer.standing.waits[node.id])
    return next((each for each in awaited if each.status in ("draft", "cancelled", "done")), None)


def _after_a_limit(viewer: Viewer, node: StoredTask) -> str:
    spent = (each for each in budgets_of(node, viewer.usage[node.id]) if each.is_spent)
    more = "".join(f" {each.flag} {math.ceil(each.used * 2)}" for each in spent)
    return (f"hydra task edit {node.name}{more} && " if more else "") + f"hydra task retry {node.name}"


def _unmerged(viewer: Viewer, top: StoredTask) -> list[str]:
    """Hydra's own branches on which work waits for `hydra land`."""
    graph = viewer.graph
    landed = (each for each in graph.leaves(top) if each.landed and not each.merged)
    return list(
        {each.landed.into: None for each in landed if each.landed and not graph.nearest(each, "into")}
    )
