"""From one graph to the next: the rows, the fields' history and the events that are stored for it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from hydra_daemon.base.text import one_line
from hydra_daemon.model import Event
from hydra_daemon.store.database import dump
from hydra_daemon.store.messages import HYDRA
from hydra_daemon.task_model import FieldChange, Status, in_words
from hydra_daemon.tasks import fields
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import UNDER_WAY, StoredTask

USER = "user"
"""Who made a change, if neither Hydra nor an agent did."""

_DUTIES = {
    "launch": "its run is to go on",
    "follow": "its run is under way",
    "land": "it is landing",
    "tidy": "its worktree is being cleared away",
    None: "it is at rest",
}


@dataclass(slots=True)
class Revision:
    number: int
    graph: Graph
    rows: list[tuple[int, str, str, str]] = field(default_factory=list)
    history: list[tuple[int, str]] = field(default_factory=list)
    removed: list[StoredTask] = field(default_factory=list)
    events: list[str] = field(default_factory=list)


def revision_of(before: Graph, asked: Graph, after: Graph, number: int, by: str, at: str) -> Revision:
    """`asked` is the graph as `by` left it, and `after` is what the scheduler made of that."""
    revision, stamped = Revision(number, after), []

    def announce(node: StoredTask, kind: str, text: str, **data: Any) -> None:
        data = {"revision": number, "by": by} | data
        event = Event(0, at, f"task.{kind}", text, task=node.name, task_id=node.id, data=data)
        revision.events.append(dump(event))

    def remember(node: StoredTask, author: str, name: str, *values: Any) -> None:
        revision.history.append((node.seq, dump(FieldChange(number, at, author, name, *values))))

    for node in (each for each in after if each is not before.nodes.get(each.id)):
        if (old := before.nodes.get(node.id)) == node:
            continue
        told = len(revision.events)
        if old is None:
            announce(node, "created", one_line(node.title))
        elif edited := edited_fields(old, node):
            for name in edited:
                remember(
                    node, by, name, fields.own_value(before, old, name), fields.own_value(after, node, name)
                )
            announce(node, "edited", f"edited: {', '.join(edited)}", fields=edited)
        status, is_leaf = old.status if old else "draft", after.is_leaf(node)
        for author, then in ((by, asked[node.id] if is_leaf else node), (HYDRA, node)):
            if then.status != status:
                remember(node, author, "status", status, then.status)
                reason = f": {one_line(then.reason, 400)}" if then.reason else ""
                announce(node, then.status, f"{then.status}{reason}", by=author, parts=not is_leaf)
                status, node = then.status, replace(node, changed_at=at)
        if old and node.parent is None and old.status in UNDER_WAY and status not in UNDER_WAY:
            counts = counts_of(after, node)
            announce(node, "ended", f"ended: {in_words(counts)}", status=status, counts=counts)
        if old and len(revision.events) == told:  # a board that follows the events must miss no revision
            announce(node, *_lesser_news(old, node))
        stamped.append(node := replace(node, revision=number))
        revision.rows.append((node.seq, node.id, node.name, dump(node)))
    revision.removed = [node for node in before if node.id not in after.nodes]
    for node in revision.removed:
        announce(node, "removed", "forgotten")
    revision.graph = after.updated(stamped)
    return revision


def counts_of(graph: Graph, node: StoredTask) -> dict[Status, int]:
    return dict(Counter(each.status for each in graph.leaves(node)))


def edited_fields(old: StoredTask, node: StoredTask) -> list[str]:
    plain = [name for name in fields.PLAIN if getattr(old, name) != getattr(node, name)]
    return plain + [
        name for name in old.settings | node.settings if old.settings.get(name) != node.settings.get(name)
    ]


def _lesser_news(old: StoredTask, node: StoredTask) -> tuple[str, str]:
    if len(node.notes) > len(old.notes):
        return "noted", f"a note: {one_line(node.notes[-1].text)}"
    if node.merged and node.merged != old.merged:
        return "merged", f"merged into {node.merged.into}"
    if node.refusal and node.refusal != old.refusal:
        return "landing_refused", one_line(node.refusal)
    return "updated", _DUTIES[node.duty] if node.duty != old.duty else node.spent or "its record has changed"
