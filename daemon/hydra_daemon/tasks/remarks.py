"""What a person is told of the consequences of a change, in sentences."""

from collections.abc import Iterator, Sequence

from hydra_daemon.agents.kinds import kind_of
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.text import counted, one_line, some_of
from hydra_daemon.tasks.fields import shown_value
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.launching import Rehearsal
from hydra_daemon.tasks.node import FINISHED, Node
from hydra_daemon.tasks.plan_file import PlanFile
from hydra_daemon.tasks.revisions import edited_fields
from hydra_daemon.tasks.views import Viewer

_MOST_NAMED = 10


def on_what_is_allowed(rehearsals: Sequence[tuple[Rehearsal, list[str]]]) -> Iterator[str]:
    """Each rehearsal comes with its tasks' names, which are given where a sentence is not for all."""
    said: dict[str, list[str]] = {}
    for rehearsal, names in rehearsals:
        for sentence in _rehearsed(rehearsal):
            said.setdefault(sentence, []).extend(names)
    everyone = sum(len(names) for _, names in rehearsals)
    for sentence, names in said.items():
        yield (sentence if len(names) == everyone else f"({some_of(names, 5)}) {sentence}")


def on_what_will_not_start(viewer: Viewer, named: Node) -> Iterator[str]:
    graph, leaves = viewer.graph, viewer.graph.leaves(named)
    if not viewer.conditions.slots:
        yield "Nothing starts while HYDRA_MAX_TASKS is 0."
    for status, command in (("stuck", "retry"), ("cancelled", "start")):
        if names := [each.name for each in leaves if each.status == status and each is not named]:
            yield f"Left {status}: {_some(names)}. To go on: `hydra task {command} {names[0]}`."
    queued = (each for each in leaves if each.status == "queued")
    waiting = [
        e for e in queued if e.id in viewer.standing.held or viewer.draft_awaited(e) or viewer.is_paused(e)
    ]
    for each in waiting[:_MOST_NAMED]:
        yield f"{each.name} does not start yet: {viewer.reason(each)}."
    if named.status == "done" and not any(graph[each.id].duty for each in leaves):
        yield "There is nothing left to do."


def on_the_work(graph: Graph, named: Node) -> Iterator[str]:
    """After a stop, a cancellation or a person's `done`."""
    leaves = graph.leaves(named)
    unlanded = [each for each in leaves if each.has_begun and not each.landed and not each.is_done_in_place]
    for each in unlanded[:_MOST_NAMED]:
        if each.site is None:
            yield f"What the agents of {each.name} did stays in {graph.nearest(each, 'cwd')}."
        else:
            to_land = f" To land it as it is: `hydra land {each.name} --force`." * (each.status in FINISHED)
            yield f"The work of {each.name} has not landed, and is kept on {each.site.branch}.{to_land}"
    if len(unlanded) > _MOST_NAMED:
        yield f"So is that of {len(unlanded) - _MOST_NAMED:,} more."
    if landed := [each for each in leaves if each.landed and not each.merged and each is not named]:
        names = _some([each.name for each in landed])
        yield f"What has landed stays on {shown_value(graph, landed[0], 'into')}: {names}."
    if not any(each.has_begun for each in leaves):
        yield "No agent had begun on it."


def on_the_dependents(graph: Graph, named: Node) -> Iterator[str]:
    dependents = [each for each in graph.dependents(graph.family(named)) if each.status not in FINISHED]
    if not dependents:
        return
    names, first = _some([each.name for each in dependents]), dependents[0]
    if named.status == "done":
        into = shown_value(graph, first, "into")
        yield f"No longer waiting for it: {names}. Each starts from {into} as it stands."
    else:
        awaited = next(each for each in graph.family(named) if each.id in first.after)
        command = f"hydra task edit {first.name} --not-after {awaited.name}"
        yield f"Still waiting for it: {names}. To do without it: `{command}`."


def on_an_edit(before: Graph, after: Graph, task_id: str) -> Iterator[str]:
    if (old := before.nodes.get(task_id)) is None:
        return
    node, at_work = after[task_id], [each for each in before.leaves(old) if each.status == "running"]
    names = _some([each.name for each in at_work])
    if at_work and (old.title, old.description) != (node.title, node.description):
        yield f"The agents of {names} are told."
    if at_work and old.settings != node.settings:
        yield f"The agents of {names} keep their settings until you stop and start them."
    if node.status == "stuck" and old.settings != node.settings:
        yield f"To try again with that: `hydra task retry {node.name}`."


def on_an_import(before: Graph, after: Graph, plan: PlanFile) -> list[str]:
    nodes = [after.find(name) for name in plan.tasks]
    added = [each.name for each in nodes if each.id not in before.nodes]
    changed = [each for each in nodes if each.id in before.nodes and edited_fields(before[each.id], each)]
    said = [
        f"Added {counted(len(added), 'draft')}: {_some(added)}." if added else "",
        f"Updated {_some([each.name for each in changed])}." if changed else "",
        "Nothing has changed." if not (added or changed) else "",
        *(sentence for each in changed[:_MOST_NAMED] for sentence in on_an_edit(before, after, each.id)),
        f"No longer in the file, and left as they are: {_some(left)}."
        if (left := plan.left_out(after))
        else "",
        f"To start: `hydra task start {plan.top}`." if any(each.status == "draft" for each in nodes) else "",
    ]
    return list(filter(None, said))


def on_a_removal(before: Graph, after: Graph) -> Iterator[str]:
    gone = [each for each in before if each.id not in after.nodes]
    if dependents := [each.name for each in before.dependents(gone) if each.status not in FINISHED]:
        yield f"No longer waiting for what was removed: {_some(dependents)}."
    leaves = (
        each for each in after if after.is_leaf(each) and each.id in before.nodes and before.is_leaf(each)
    )
    if drafts := [
        each.name for each in leaves if each.status == "draft" and before[each.id].status == "queued" and gone
    ]:
        yield f"Taken back to drafts, so as not to start without that work: {_some(drafts)}."


def _some(names: Sequence[str]) -> str:
    return some_of(names, _MOST_NAMED)


def _rehearsed(rehearsal: Rehearsal) -> Iterator[str]:
    if trunk := rehearsal.trunk:
        origin = (
            f", a new branch from {trunk.origin or trunk.start[:12]}"
            if trunk.is_new and not trunk.base
            else ""
        )
        yield f"The work lands on {trunk.branch}{origin}."
    else:
        cwd = next(iter(rehearsal.launches.values())).cwd
        yield f"The agents work in {cwd} itself, which is in no git repository, so nothing is landed."
    if rehearsal.check:
        yield f"The check is `{one_line(rehearsal.check)}`."
    else:
        yield "There is no check, so nothing tests the merged work. Give one with --check."
    for role, launch in rehearsal.launches.items():
        yield f"The {role} ({launch.agent}) {_allowance(launch)}."
    yield from rehearsal.cautions


def _allowance(launch: LaunchSettings) -> str:
    if not kind_of(launch).takes_permissions:
        asking = (
            "; it is told never to ask" if launch.unattended and kind_of(launch).has_conversations else ""
        )
        return f"may do whatever its own settings allow, with your rights{asking}"
    if launch.permission_mode == "bypassPermissions":
        mode = "may do anything that you may, without asking (bypassPermissions)"
    elif launch.permission_mode:
        mode = f"runs in the permission mode {launch.permission_mode}"
    else:
        mode = "runs in its own default permission mode (--permission-mode acceptEdits lets it edit)"
    granted = [*launch.allowed_tools, *(["the check"] if launch.allowed_command else ())]
    withheld = [*launch.disallowed_tools, *(["editing tools"] if launch.read_only else ())]
    parts = (
        mode,
        f"has only {some_of(launch.tools) or 'the tools of Hydra'}" if launch.tools is not None else "",
        f"may use {some_of(granted)}" if granted else "",
        f"has no {some_of(withheld)}" if withheld else "",
        "is denied whatever needs permission"
        if launch.unattended
        else "waits for you where it needs permission",
    )
    return "; ".join(filter(None, parts))
