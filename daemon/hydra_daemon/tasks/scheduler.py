"""Every decision about tasks, as a pure function from (graph, event, conditions) to the next graph.

A task that has no children goes this way, and a parent's status follows from theirs (see standing.py):

    draft --start--> queued --ready, and a slot--> running --complete--> landing --landed--> done
      ^                ^                            |  ^                  |  |
      |                |                            |  +--returned, twice-+  |
      |                +--retry-- stuck <-----------+------any other end-----+
      +--stop, from the three in the middle

The effects are in the graph too: `duty` says what the driver has to do for each task, so a new daemon simply
goes on. `status` is what is wanted and `duty` is what is happening. A task that was stopped keeps its duty,
and so its slot, until its agents are gone.

Each step ends by filling the free slots, so the event that frees one is the one that fills it.
"""

from collections.abc import Iterator
from typing import Any, assert_never

from msgspec.structs import replace

from hydra_daemon.api.options import DEFAULT_AGENT
from hydra_daemon.errors import HydraError
from hydra_daemon.store.containment import MOST_FAULTS
from hydra_daemon.task_model import Status
from hydra_daemon.tasks import limits
from hydra_daemon.tasks.events import (
    Conditions,
    ConditionsChanged,
    DeclaredDone,
    Event,
    Failed,
    Faulted,
    HasLanded,
    Merged,
    NotMerged,
    Progress,
    Released,
    Returned,
    RunEnded,
    RunLaunched,
    Started,
    Stopped,
    TaskCancelled,
    Told,
    Trouble,
)
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.readiness import Readiness
from hydra_daemon.tasks.stored_task import FINISHED, NO_USAGE, UNDER_WAY, StoredTask

MOST_RETURNS = 2
LANDED_BY_HAND = "landed by hand"
DONE_BY_HAND = "marked as done by hand"
"""The reason of a task that is done without having landed."""


def step(graph: Graph, event: Event, conditions: Conditions) -> Graph:
    return settle(take(graph, event, conditions.now), conditions)


def take(graph: Graph, event: Event, now: float) -> Graph:
    """The event alone. Several may be taken before one `settle`."""
    match event:
        case ConditionsChanged():
            return graph
        case Started(task=task):
            return graph.updated(_started(graph, graph[task], event, now))
        case Stopped(task=task, reason=reason):
            return graph.updated(_with_status(each, "draft", reason) for each in _stoppable(graph, task))
        case TaskCancelled(task=task):
            return graph.updated(_cancelled(graph, graph[task]))
        case DeclaredDone(task=task):
            return graph.updated(_declared_done(graph, graph[task]))
        case Merged(tasks=tasks, landed=landed):
            return graph.updated(
                replace(graph[each], merged=landed, refusal=None) for each in tasks & graph.nodes.keys()
            )
        case _ if event.task not in graph.nodes:  # it was removed while a person landed it
            return graph
        case NotMerged(task=task, why=why):
            return graph.updated([replace(graph[task], refusal=why)])
        case _:
            node = graph[event.task]
            progressed = _progressed(graph, node, event, now)
            is_proof = progressed.status == "done" and node.status != "done"
            return graph.updated([*(_acquitted(graph, [node]) if is_proof else ()), progressed])


def settle(graph: Graph, conditions: Conditions) -> Graph:
    graph = graph.updated(limits.reviewed(graph, conditions))
    graph = graph.updated(_over_a_limit(graph))
    standing = Readiness(graph)
    if (filled := graph.updated(_slots_filled(graph, standing, conditions))) is not graph:
        graph, standing = filled, Readiness(filled)
    return graph.updated(_parents(graph, standing))


def pause_of(graph: Graph, node: StoredTask, conditions: Conditions) -> str | None:
    """Why it cannot start for now, if one of its agents is of a kind that cannot work."""
    if not conditions.paused:
        return None
    settings = graph.settings(node)
    agents = [
        settings.get("agent", DEFAULT_AGENT),
        *(e.get("agent") for e in settings.get("roles", {}).values()),
    ]
    return next((conditions.paused[each] for each in agents if each in conditions.paused), None)


# What a person asks for


def _started(graph: Graph, named: StoredTask, wish: Started, now: float) -> Iterator[StoredTask]:
    leaves = graph.leaves(named)
    meant = {each.id for each in leaves if _is_meant(graph, each, named, wish)}
    if (
        wish.is_retry
        and not meant
        and (wish.hint or wish.restarts or named.status not in ("queued", "running", "stuck"))
    ):
        raise HydraError(f"{named.name} is {named.status}, and there is nothing to retry.")
    queued = [each for each in leaves if each.id in meant or each.status == "queued"]
    changed = {each.id: each for each in _acquitted(graph, queued)}
    beneath = {each.id for each in graph.family(named)}
    for node in {above.id: above for leaf in queued for above in graph.lineage(leaf)}.values():
        # A deadline that has passed counts afresh, but not for the sake of one task among many beneath it.
        is_at_rest = not any(each.status in UNDER_WAY for each in graph.leaves(node))
        clock = now if is_at_rest or (node.id in beneath and node.spent) else node.clock
        node = changed.get(node.id, node)
        changed[node.id] = replace(
            node, started=True, proposed=False, given_up=False, clock=clock, refusal=None
        )
    for node in (changed[each.id] for each in queued):
        if node.id in meant:
            news = (*node.news, wish.hint) if wish.hint else node.news
            node = replace(
                _with_status(node, "queued"), failed_landings=0, faults=0, news=news, afresh=wish.afresh
            )
        environment = (wish.keeps_environment and node.environment) or wish.environment
        changed[node.id] = replace(node, environment=environment)
    return iter(changed.values())


def _is_meant(graph: Graph, leaf: StoredTask, named: StoredTask, wish: Started) -> bool:
    """Starting a whole tree again must not run again what is stuck, nor what a person gave up."""
    match leaf.status:
        case "draft":
            return leaf is named or not wish.is_retry
        case "stuck":
            return leaf is named or wish.is_retry
        case "cancelled":
            return named.status == "cancelled"
        case "done":
            return leaf is named and leaf.reason == DONE_BY_HAND
        case "running":  # its agents may be at an error that only the new settings mend
            is_outdated = wish.restarts or leaf.launched_with != graph.signature(leaf)
            return wish.is_retry and leaf.duty == "follow" and is_outdated
        case _:
            return False


def _stoppable(graph: Graph, task: str | None) -> Iterator[StoredTask]:
    for leaf in graph.leaves(graph[task]) if task else filter(graph.is_leaf, graph):
        if leaf.status in UNDER_WAY or (leaf.id == task and leaf.status in ("stuck", "cancelled")):
            yield leaf


def _cancelled(graph: Graph, named: StoredTask) -> Iterator[StoredTask]:
    for node in (each for each in graph.family(named) if each.status not in FINISHED):
        yield (
            _with_status(node, "cancelled", "cancelled on request")
            if graph.is_leaf(node)
            else replace(node, given_up=True)
        )


def _declared_done(graph: Graph, named: StoredTask) -> Iterator[StoredTask]:
    if not graph.is_leaf(named):
        for part in graph.parts(named):
            yield from () if part.status in FINISHED else _declared_done(graph, part)
    elif named.takes_a_slot:
        raise HydraError(f"{named.name} is still at work. First `hydra task stop {named.name}`.")
    elif named.status != "done":
        yield _with_status(named, "done", DONE_BY_HAND)


# What the driver reports


def _progressed(graph: Graph, node: StoredTask, news: Progress, now: float) -> StoredTask:
    match news:
        case RunLaunched(run=run, told=told, signature=signature):
            if node.run not in (None, run):
                node = replace(node, earlier_usage=node.earlier_usage + node.usage, usage=NO_USAGE)
                node = replace(node, earlier_runs=(*node.earlier_runs, node.run))
            node = replace(node, plan_branch=news.plan_branch, branch=news.branch, target=news.target)
            launch = {"run": run, "launches": node.launches + 1, "launched_with": signature}
            return replace(node, duty="follow", news=node.news[told:], afresh=False, **launch)
        case Told(count=count):
            return replace(node, news=node.news[count:])
        case RunEnded():
            begun = node.has_begun or news.has_begun
            node = replace(
                node, usage=news.usage, summary=news.summary, denials=news.denials, has_begun=begun
            )
            return _run_ended(graph, node, news, now)
        case HasLanded():  # It is so, whatever a person has asked for meanwhile
            return _done(replace(node, landed=news.landed, landed_from=news.before), news.remark, now)
        case Returned(why=why) if node.status == "landing" and node.failed_landings < MOST_RETURNS:
            text = f"it went back to its builder: {why}"
            return replace(
                _with_status(node, "running", text), duty="launch", failed_landings=node.failed_landings + 1
            )
        case Returned(why=why):
            return _failed(
                graph, node, Trouble(f"it could not be landed, after {MOST_RETURNS} returns: {why}"), now
            )
        case Failed(trouble=trouble):
            return _failed(graph, node, trouble, now)
        case Faulted() if node.faults + 1 < MOST_FAULTS:
            return replace(node, faults=node.faults + 1)
        case Faulted(why=why):
            return _failed(graph, node, Trouble(why), now)
        case Released():
            return _released(node, now)
        case _:
            assert_never(news)


def _run_ended(graph: Graph, node: StoredTask, end: RunEnded, now: float) -> StoredTask:
    if end.trouble:
        return _failed(graph, node, end.trouble, now)
    if node.status != "running":
        return _released(node, now)
    if node.news:  # it came too late for this run, whose work is therefore not what is wanted
        return replace(node, duty="launch")
    if end.must_land:
        return replace(_with_status(node, "landing"), duty="land")
    return _done(node, end.remark, now)


def _failed(graph: Graph, node: StoredTask, trouble: Trouble, now: float) -> StoredTask:
    if node.status not in ("running", "landing"):
        return _released(node, now)
    if trouble.is_suspect and trouble.before_any_turn and Readiness(graph).suspicion(node):
        return _released(_with_status(node, "queued"), now)  # it was already starting when the rest were held
    return _released(_stuck(graph, node, trouble), now)


def _stuck(graph: Graph, node: StoredTask, trouble: Trouble) -> StoredTask:
    return _with_status(
        node, "stuck", trouble.text, suspect=graph.signature(node) if trouble.is_suspect else None
    )


def _done(node: StoredTask, remark: str | None, now: float) -> StoredTask:
    tidy: dict[str, Any] = {"duty": "tidy", "environment": node.environment, "news": ()}
    return replace(_released(_with_status(node, "done", remark), now), **tidy)


def _released(node: StoredTask, now: float) -> StoredTask:
    seconds = node.seconds + (max(0, now - node.slot_since) if node.slot_since is not None else 0)
    return _forgetting(replace(node, duty=None, slot_since=None, seconds=round(seconds, 3)))


def _with_status(
    node: StoredTask, status: Status, reason: str | None = None, suspect: str | None = None
) -> StoredTask:
    return _forgetting(replace(node, status=status, reason=reason, suspect=suspect))


def _forgetting(node: StoredTask) -> StoredTask:
    return replace(node, environment=None) if node.status in FINISHED and node.duty is None else node


def _acquitted(graph: Graph, vouched_for: list[StoredTask]) -> list[StoredTask]:
    """The suspects that have the settings of tasks which are done, or which a person has just started."""
    suspects = [each for each in graph if each.suspect]
    signatures = set(map(graph.signature, vouched_for)) if suspects else set()
    return [replace(each, suspect=None) for each in suspects if each.suspect in signatures]


# What follows


def _over_a_limit(graph: Graph) -> Iterator[StoredTask]:
    """Work that is complete still lands."""
    for node in (each for each in graph if each.status == "running" and graph.is_leaf(each)):
        if holder := next((each for each in graph.lineage(node) if each.spent), None):
            whose = "" if holder is node else f"it is part of {holder.name}, and "
            yield _with_status(node, "stuck", f"{whose}{holder.spent}")


def _slots_filled(graph: Graph, standing: Readiness, conditions: Conditions) -> Iterator[StoredTask]:
    ready = [each for each in graph if standing.is_ready(each) and not pause_of(graph, each, conditions)]
    ready.sort(key=lambda each: (-(graph.nearest(each, "priority") or 0), each.seq))
    busy = [each for each in graph if each.takes_a_slot]
    free = max(0, conditions.slots - len(busy))
    for node in ready[:free]:
        yield replace(_with_status(node, "running"), duty="launch", slot_since=conditions.now)
    is_one_leaving = any(each.status not in ("running", "landing") for each in busy)
    if ready[free:] and conditions.slots and not is_one_leaving:
        # One that needs a person may keep its slot only for as long as no other task wants it.
        for node in busy:
            if node.status == "running" and (wait := conditions.waits.get(node.id)) and wait.is_overdue:
                yield _stuck(graph, node, Trouble(f"{wait.text}, and nobody came", wait.before_any_turn))
                return


def _parents(graph: Graph, standing: Readiness) -> Iterator[StoredTask]:
    for node in map(graph.__getitem__, graph.shape.children):
        status = standing.status[node.id]
        reason = standing.why_stuck(node) if status == "stuck" else None
        yield replace(node, status=status, reason=reason, merged=node.merged if status == "done" else None)
