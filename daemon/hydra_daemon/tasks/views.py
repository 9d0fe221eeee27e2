"""Tasks as they are reported."""

from collections import Counter, defaultdict
from pathlib import Path

from hydra_daemon.task_model import Status, Task
from hydra_daemon.tasks import fields
from hydra_daemon.tasks.events import Conditions
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.readiness import Readiness, usage_of_each
from hydra_daemon.tasks.scheduler import pause_of
from hydra_daemon.tasks.stored_task import StoredTask


def workspace_of(node: StoredTask, folder: Path) -> Path:
    """With a part of its id, since a workspace may outlast its task, and the name be given again."""
    return folder / f"{node.name}-{node.id[2:6]}"


class Viewer:
    """Of one graph. Making it takes time in proportion to the graph, and each view then takes little."""

    def __init__(self, graph: Graph, conditions: Conditions, workspaces: Path) -> None:
        self.graph, self.conditions, self.standing = graph, conditions, Readiness(graph)
        self._workspaces = workspaces
        self.usage = usage_of_each(graph, conditions.usage)
        self._counts: dict[str, Counter[Status]] = defaultdict(Counter)
        self._seconds: dict[str, float] = defaultdict(float)
        for leaf in filter(graph.is_leaf, graph):
            seconds = leaf.seconds + (max(0, conditions.now - leaf.slot_since) if leaf.slot_since else 0)
            for each in graph.lineage(leaf):
                self._seconds[each.id] += seconds
                if each is not leaf:
                    self._counts[each.id][leaf.status] += 1

    def task(self, node: StoredTask) -> Task:
        graph, usage = self.graph, self.usage[node.id]
        landed = node.landed if graph.is_leaf(node) else None
        if node.status == "done" and not graph.is_leaf(node):
            landed = max(
                filter(None, (e.landed for e in graph.leaves(node))), key=lambda e: e.at, default=None
            )
        return Task(
            task_id=node.id,
            name=node.name,
            title=node.title,
            description=node.description,
            status=node.status,
            reason=self.reason(node),
            priority=fields.shown_value(graph, node, "priority"),
            colour=node.colour,
            position=node.position,
            parent=fields.own_value(graph, node, "parent"),
            after=graph.names(node.after),
            waiting_for=[]
            if node.status == "done"
            else graph.names(dict.fromkeys(self.standing.waits[node.id])),
            cwd=fields.shown_value(graph, node, "cwd"),
            into=fields.shown_value(graph, node, "into"),
            settings=node.settings,
            inherited={
                name: value for name, value in graph.settings(node).items() if name not in node.settings
            },
            run=node.run,
            branch=node.branch if node.is_rooted and not node.landed else None,
            workspace=str(workspace_of(node, self._workspaces)) if node.run else None,
            summary=node.summary,
            denials=list(node.denials),
            notes=list(node.notes),
            commit=landed.commit if landed else None,
            merged=node.merged,
            refusal=node.refusal,
            counts=None if graph.is_leaf(node) else dict(self._counts[node.id]),
            cost_usd=usage.cost_usd,
            tokens=usage.tokens,
            partial=usage.partial,
            seconds=round(self._seconds[node.id], 3),
            revision=node.revision,
            created_by=node.created_by,
            created_at=node.created_at,
            changed_at=node.changed_at or node.created_at,
        )

    def reason(self, node: StoredTask) -> str | None:
        if node.status == "running" and (wait := self.conditions.waits.get(node.id)):
            return wait.text
        if node.status != "queued":
            return node.reason
        if held := self.standing.held.get(node.id):
            return f"it {held}"
        if draft := self.draft_awaited(node):
            return f"it waits for {draft.name}, which is a draft"
        if not self.standing.is_ready(node):
            return None
        pause = pause_of(self.graph, node, self.conditions)
        return f"it is paused while {pause}" if pause else "it waits for a slot (HYDRA_MAX_TASKS)"

    def is_paused(self, node: StoredTask) -> bool:
        return self.standing.is_ready(node) and bool(pause_of(self.graph, node, self.conditions))

    def draft_awaited(self, node: StoredTask) -> StoredTask | None:
        awaited = map(self.graph.__getitem__, self.standing.waits[node.id])
        return next((each for each in awaited if each.status == "draft"), None)
