"""The agents' tools for tasks. An agent may read tasks, and write drafts and notes.

Whatever costs money or grants a permission, such as starting a task, is left to people (tasks.py).
"""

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
"""These fields are hidden from agents, since an agent's arguments in the settings may hold a key."""


@dataclass(frozen=True, slots=True)
class TaskTools:
    editor: TaskEditor
    fleet: Fleet
    changes: ChangeStore

    @handles(table.LIST_TASKS)
    async def listing(self, _: Caller, call: arguments.ListTasks) -> list[dict[str, Any]]:
        def look(viewer: Viewer) -> list[dict[str, Any]]:
            graph = viewer.graph
            found = graph.family(graph.find(call.parent)) if call.parent else list(graph)
            found = [each for each in found if call.status in (None, each.status)]
            tasks = (msgspec.to_builtins(viewer.task(each)) for each in found[-_MOST_LISTED:])
            rest = {"earlier": len(found) - _MOST_LISTED, "hint": "Narrow the list by `parent` or `status`."}
            listed = [{key: each[key] for key in _IN_A_LIST if each[key]} for each in tasks]
            return [rest, *listed] if len(found) > _MOST_LISTED else listed

        return await self.editor.read(look)

    @handles(table.GET_TASK)
    async def get(self, caller: Caller, call: arguments.GetTask) -> dict[str, Any]:
        name = self._named_or_own(caller.agent, call.task)
        task = msgspec.to_builtins(
            await self.editor.read(lambda viewer: viewer.task(viewer.graph.find(name)))
        )
        settings = task["inherited"] | task["settings"]
        shown = {name: settings[name] for name in ("model", "effort", "check") if name in settings}
        return {name: value for name, value in task.items() if name not in _NOT_FOR_AGENTS} | shown

    @handles(table.CREATE_TASK)
    async def create(self, caller: Caller, call: arguments.CreateTask) -> str:
        values, own, cwd = _given(call), self._task_of(caller.agent), self._directory_of(caller.agent)

        def decide(graph: Graph, author: Author) -> tuple[Graph, tuple[()]]:
            origin = graph.look_up(own) if own else None
            place = {} if call.parent else _follow_up_fields(graph, origin) if origin else {"cwd": cwd}
            return edited(graph, Edits(create=[place | values]), author)[0], ()

        def answer(graph: Graph) -> str:
            task = graph.newest()
            where = f", as a part of {graph[task.parent].name}" if task.parent else ""
            top = graph.top(task)
            start = f"hydra task start {task.name if top.started else top.name}"
            return f"created the draft {task.name}{where}. Only a person can start it: `{start}`."

        return await self._change(caller, decide, answer)

    @handles(table.EDIT_TASK_TOOL)
    async def edit(self, caller: Caller, call: arguments.EditTaskArguments) -> str:
        values = {name: value for name, value in _given(call).items() if name not in ("task", "expected")}
        if not values:
            raise HydraError("nothing is to be changed. Give a field, such as `description`.")
        task = self.editor.board.graph.find(call.task)
        expected = self._expected_values(caller.agent, task, values) | (call.expected or {})

        def decide(graph: Graph, author: Author) -> tuple[Graph, tuple[()]]:
            _require_unstarted(graph, graph.find(task.id))
            return edited(graph, Edits(change=[TaskEdit(task.id, values, expected)]), author)[0], ()

        return await self._change(
            caller, decide, lambda graph: f"edited {graph[task.id].name}: {some_of(list(values))}."
        )

    @handles(table.ADD_NOTE)
    async def add_note(self, caller: Caller, call: arguments.AddNote) -> str:
        name = self._named_or_own(caller.agent, call.task)
        if not call.text.strip() or len(call.text) > _LONGEST_NOTE:
            raise HydraError(
                f"a note has 1 to {_LONGEST_NOTE:,} characters. A longer one is a file in the workspace."
            )

        def decide(graph: Graph, author: Author) -> tuple[Graph, tuple[()]]:
            if len((task := graph.find(name)).notes) >= _MOST_NOTES:
                raise HydraError(
                    f"{task.name} has {_MOST_NOTES} notes, which is the most. Use its workspace."
                )
            note = Note(call.text, author.name, author.at)
            return graph.updated([replace(task, notes=(*task.notes, note))]), ()

        return await self._change(caller, decide, lambda graph: f"noted on {graph.find(name).name}.")

    async def _change(self, caller: Caller, decide: Decision, answer: Callable[[Graph], str]) -> str:
        """Applies a decision to the board, and returns what `answer` says of the new graph."""

        def store() -> str:
            pending.commit()
            return answer(pending.after)

        async with self.editor.changing(decide, agent=caller.agent.name) as pending:
            return caller.accept(store)

    def _expected_values(
        self, agent: TrackedSession, task: StoredTask, values: dict[str, Any]
    ) -> dict[str, Any]:
        """Returns the value that each edited field must still have, for an agent that states none.

        That is the field's value before anyone else changed it since this agent last did, so that an agent
        never overwrites another's edit unawares.
        """
        expected = {name: fields.own_value(self.editor.board.graph, task, name) for name in values}
        settled: set[str] = set()
        for change in reversed(self.editor.board.history(task)):
            if change.by == agent.name:
                settled.add(change.field)
            elif change.field in values and change.field not in settled:
                expected[change.field] = change.before
        return expected

    def _task_of(self, agent: TrackedSession) -> str | None:
        """Returns the task that the agent, or its nearest ancestor that has one, works on."""
        session: TrackedSession | None = agent
        while session and session.row.task is None:
            session = self.fleet.get(session.row.parent)
        return session.row.task if session else None

    def _named_or_own(self, agent: TrackedSession, name: str | None) -> str:
        if (found := name or self._task_of(agent)) is None:
            raise HydraError("you work on no task, so name one as `task`.")
        return found

    def _directory_of(self, agent: TrackedSession) -> str | None:
        """Returns the directory for an agent's draft.

        A worktree of Hydra's may be gone before the draft is started, so the user's checkout stands in for
        it.
        """
        if (change := self.changes.containing(agent.row.cwd)) and change.repository.root:
            return str(Path(change.repository.root, change.repository.inner))
        return agent.row.cwd


def _given(call: msgspec.Struct) -> dict[str, Any]:
    return fields.without_nulls(msgspec.to_builtins(call))


def _follow_up_fields(graph: Graph, origin: StoredTask) -> dict[str, Any]:
    """Returns the fields that place a new task after `origin`, under the same parent.

    With no parent to inherit settings from, the new task gets a copy of those of `origin`.
    """
    own = {name: fields.own_value(graph, origin, name) for name in ("parent", "cwd", "into")}
    return {**(origin.settings if origin.parent is None else {}), **own, "after": [origin.id]}


def _require_unstarted(graph: Graph, task: StoredTask) -> None:
    """Raises unless an agent may still edit the task.

    A draft beneath a started task is a part of what a person started, unless an agent proposed it.
    """
    for each in graph.lineage(task):
        if each.started or each.status != "draft":
            how = "has been started by a person" if each.started else f"is {each.status}"
            whose = "" if each is task else f"{task.name} is a part of {each.name}, and "
            raise HydraError(f"{whose}{each.name} {how}, so you cannot change it. Use `add_note`.")
        if each.proposed:
            return
