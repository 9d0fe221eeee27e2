"""Operations on tasks, for agents. They write drafts and notes. What costs or grants is for people."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hydra_daemon.api import arguments, table
from hydra_daemon.base.text import some_of
from hydra_daemon.errors import HydraError
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.changes import ChangeStore
from hydra_daemon.task_model import Note
from hydra_daemon.tasks import fields
from hydra_daemon.tasks.editing import Author, Edits, TaskEdit, edited
from hydra_daemon.tasks.editor import Decision, TaskEditor
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.stored_task import StoredTask
from hydra_daemon.tasks.views import Viewer

_MOST_LISTED = 200
_MOST_NOTES = 100
_LONGEST_NOTE = 20_000
_IN_A_LIST = ("name", "title", "status", "parent", "after", "waitingFor", "reason", "createdBy")
_NOT_FOR_AGENTS = ("settings", "inherited", "position")
"""Arguments for an agent may hold a key."""


@dataclass(frozen=True, slots=True)
class TaskTools:
    editor: TaskEditor
    fleet: Fleet
    changes: ChangeStore

    @handles(table.LIST_TASKS)
    async def listing(self, _: Caller, call: arguments.ListTasks) -> list[dict[str, Any]]:
        def look(viewer: Viewer) -> list[dict[str, Any]]:
            graph = viewer.graph
            nodes = graph.family(graph.find(call.parent)) if call.parent else list(graph)
            nodes = [each for each in nodes if call.status in (None, each.status)]
            tasks = (msgspec.to_builtins(viewer.task(each)) for each in nodes[-_MOST_LISTED:])
            rest = {"earlier": len(nodes) - _MOST_LISTED, "hint": "Narrow the list by `parent` or `status`."}
            listed = [{key: each[key] for key in _IN_A_LIST if each[key]} for each in tasks]
            return [rest, *listed] if len(nodes) > _MOST_LISTED else listed

        return await self.editor.read(look)

    @handles(table.GET_TASK)
    async def get(self, caller: Caller, call: arguments.GetTask) -> dict[str, Any]:
        name = self._named_or_own(caller.agent, call.task)
        task = msgspec.to_builtins(await self.editor.read(lambda it: it.task(it.graph.find(name))))
        settings = task["inherited"] | task["settings"]
        shown = {name: settings[name] for name in ("model", "effort", "check") if name in settings}
        return {name: value for name, value in task.items() if name not in _NOT_FOR_AGENTS} | shown

    @handles(table.CREATE_TASK)
    async def create(self, caller: Caller, call: arguments.CreateTask) -> str:
        values, own, cwd = _given(call), self._task_of(caller.agent), self._directory_of(caller.agent)

        def decide(graph: Graph, author: Author) -> tuple[Graph, tuple[()]]:
            origin = graph.look_up(own) if own else None
            place = {} if call.parent else _beside(graph, origin) if origin else {"cwd": cwd}
            return edited(graph, Edits(create=[place | values]), author)[0], ()

        def answer(graph: Graph) -> str:
            node = graph.newest()
            where = f", as a part of {graph[node.parent].name}" if node.parent else ""
            start = f"hydra task start {graph.top(node).name if not graph.top(node).started else node.name}"
            return f"created the draft {node.name}{where}. Only a person can start it: `{start}`."

        return await self._change(caller, decide, answer)

    @handles(table.EDIT_TASK_TOOL)
    async def edit(self, caller: Caller, call: arguments.EditTaskArguments) -> str:
        values = {name: value for name, value in _given(call).items() if name not in ("task", "expected")}
        if not values:
            raise HydraError("nothing is to be changed. Give a field, such as `description`.")
        node = self.editor.board.graph.find(call.task)
        expected = self._as_last_seen(caller.agent, node, values) | (call.expected or {})

        def decide(graph: Graph, author: Author) -> tuple[Graph, tuple[()]]:
            _require_unstarted(graph, graph.find(node.id))
            return edited(graph, Edits(change=[TaskEdit(node.id, values, expected)]), author)[0], ()

        return await self._change(
            caller, decide, lambda graph: f"edited {graph[node.id].name}: {some_of(list(values))}."
        )

    @handles(table.ADD_NOTE)
    async def add_note(self, caller: Caller, call: arguments.AddNote) -> str:
        name = self._named_or_own(caller.agent, call.task)
        if not call.text.strip() or len(call.text) > _LONGEST_NOTE:
            raise HydraError(
                f"a note has 1 to {_LONGEST_NOTE:,} characters. A longer one is a file in the workspace."
            )

        def decide(graph: Graph, author: Author) -> tuple[Graph, tuple[()]]:
            if len((node := graph.find(name)).notes) >= _MOST_NOTES:
                raise HydraError(
                    f"{node.name} has {_MOST_NOTES} notes, which is the most. Use its workspace."
                )
            return graph.updated(
                [replace(node, notes=(*node.notes, Note(call.text, author.name, author.at)))]
            ), ()

        return await self._change(caller, decide, lambda graph: f"noted on {graph.find(name).name}.")

    async def _change(self, caller: Caller, decide: Decision, answer: Callable[[Graph], str]) -> str:
        def store() -> str:
            pending.commit()
            return answer(pending.after)

        async with self.editor.changing(decide, agent=caller.agent.name) as pending:
            return caller.accept(store)

    def _as_last_seen(
        self, agent: TrackedSession, node: StoredTask, values: dict[str, Any]
    ) -> dict[str, Any]:
        """What an agent that names no values must expect: each field as it was before another changed it."""
        expected = {name: fields.own_value(self.editor.board.graph, node, name) for name in values}
        settled: set[str] = set()
        for change in reversed(self.editor.board.history(node)):
            if change.by == agent.name:
                settled.add(change.field)
            elif change.field in values and change.field not in settled:
                expected[change.field] = change.before
        return expected

    def _task_of(self, agent: TrackedSession) -> str | None:
        session: TrackedSession | None = agent
        while session and session.row.task is None:
            session = self.fleet.get(session.row.parent)
        return session.row.task if session else None

    def _named_or_own(self, agent: TrackedSession, name: str | None) -> str:
        if (found := name or self._task_of(agent)) is None:
            raise HydraError("you work on no task, so name one as `task`.")
        return found

    def _directory_of(self, agent: TrackedSession) -> str | None:
        """A worktree of Hydra's may be gone before the draft is started."""
        if (change := self.changes.holding(agent.row.cwd)) and change.repository.root:
            return str(Path(change.repository.root, change.repository.inner))
        return agent.row.cwd


def _given(call: msgspec.Struct) -> dict[str, Any]:
    return fields.without_nulls(msgspec.to_builtins(call))


def _beside(graph: Graph, origin: StoredTask) -> dict[str, Any]:
    """Where a follow-up goes. With no parent to hand settings down, it has those of `origin`."""
    own = {name: fields.own_value(graph, origin, name) for name in ("parent", "cwd", "into")}
    return {**(origin.settings if origin.parent is None else {}), **own, "after": [origin.id]}


def _require_unstarted(graph: Graph, node: StoredTask) -> None:
    """A draft beneath a started task is a part of what a person started, unless an agent proposed it."""
    for each in graph.lineage(node):
        if each.started or each.status != "draft":
            how = "has been started by a person" if each.started else f"is {each.status}"
            whose = "" if each is node else f"{node.name} is a part of {each.name}, and "
            raise HydraError(f"{whose}{each.name} {how}, so you cannot change it. Use `add_note`.")
        if each.proposed:
            return
