"""Where people and agents bring their changes to the board, and read it."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import trio

from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.runs.opening import environment
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.runs import RunStore
from hydra_daemon.tasks import remarks, scheduler
from hydra_daemon.tasks.board import LiveBoard, key_of
from hydra_daemon.tasks.conditions import ConditionReader
from hydra_daemon.tasks.editing import ROOTS, Author
from hydra_daemon.tasks.events import Started, Wish
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.launching import Launcher, LaunchPreview
from hydra_daemon.tasks.revisions import USER
from hydra_daemon.tasks.stored_task import StoredTask
from hydra_daemon.tasks.views import Viewer

T = TypeVar("T")

Decision = Callable[[Graph, Author], tuple[Graph, Sequence[Wish]]]
"""Pure: the graph with its edits, and what is asked of the scheduler."""

_NOT_STARTED = "{task} could not run, so nothing was started. {error}"
_NOT_CHANGED = (
    "{task} is queued and could not run with that, so nothing was changed. {error}"
    " To change it all the same, stop the task first."
)


@dataclass(frozen=True, slots=True)
class Environment:
    """For the tasks that a request starts."""

    variables: dict[str, str]
    is_given: bool

    @classmethod
    def of(cls, given: dict[str, str] | None) -> "Environment":
        return cls(environment(given, None), given is not None)

    def start(self, task: str) -> Started:
        return Started(task, key_of(self.variables), not self.is_given)

    def retry(self, task: str, hint: str | None, *, restart: bool, afresh: bool) -> Started:
        return replace(self.start(task), is_retry=True, hint=hint, restarts=restart or afresh, afresh=afresh)


@dataclass(frozen=True, slots=True)
class Pending:
    before: Graph
    after: Graph
    wishes: Sequence[Wish]
    remarks: list[str]
    commit: Callable[[], None]
    """To be called in the caller's transaction."""


@dataclass(frozen=True, slots=True)
class TaskEditor:
    board: LiveBoard
    condition_reader: ConditionReader
    launcher: Launcher
    fleet: Fleet
    runs: RunStore
    workspaces: Path

    async def read(self, look: Callable[[Viewer], T]) -> T:
        """`look` runs in a thread."""
        graph = self.board.graph
        conditions = await self.condition_reader.conditions(graph)
        return await trio.to_thread.run_sync(lambda: look(Viewer(graph, conditions, self.workspaces)))

    @asynccontextmanager
    async def changing(
        self, decide: Decision, env: Environment | None = None, *, agent: str | None = None
    ) -> AsyncIterator[Pending]:
        """Nothing is changed unless the block commits."""
        async with self.board.turn:
            held = {name.lower() for name in (*self.runs.names(), *(each.name for each in self.fleet))}
            author = Author(
                agent or USER, iso(), held, is_agent=agent is not None, is_directory=os.path.isdir
            )
            before = self.board.graph
            graph, wishes = await trio.to_thread.run_sync(
                _decided, decide, before, author, self.condition_reader.now()
            )
            said = await self._rehearse_starts(graph, wishes, env) if env else []
            await self._rehearse_edits(before, graph, env)
            revision = await self.board.prepare(graph, author.name)
            commit = partial(self.board.commit, revision, env.variables if env else None)
            yield Pending(before, revision.graph, wishes, said, commit)

    async def at_rest(self, task_id: str) -> None:
        """Until what was stopped beneath the task has no agents left, and what is done is cleared away."""

        def is_leaving(node: StoredTask) -> bool:
            return node.duty is not None and node.status not in ("running", "landing")

        def holds() -> bool:
            graph = self.board.graph
            return task_id not in graph.nodes or not any(map(is_leaving, graph.leaves(graph[task_id])))

        await self.board.wakeup.until(holds)

    async def _rehearse_starts(self, graph: Graph, wishes: Sequence[Wish], env: Environment) -> list[str]:
        started = [graph[wish.task] for wish in wishes if isinstance(wish, Started)]
        rehearsals: list[tuple[LaunchPreview, list[str]]] = []
        for alike in await trio.to_thread.run_sync(_queued_alike, graph, started):
            variables = self.board.environment(alike[0]) or env.variables
            with _blaming(alike[0], _NOT_STARTED):
                rehearsal = await self.launcher.rehearse(graph, alike[0], variables, is_start=True)
            for node in alike:
                if node.run and self.board.graph[node.id].status != "queued":
                    with _blaming(node, _NOT_STARTED):
                        self.launcher.check_conversations(node, rehearsal)
            rehearsals.append((rehearsal, [each.name for each in alike]))
        return list(remarks.on_what_is_allowed(rehearsals))

    async def _rehearse_edits(self, before: Graph, graph: Graph, env: Environment | None) -> None:
        """A task that is queued already takes its new settings with no further start."""
        for alike in await trio.to_thread.run_sync(lambda: _queued_alike(graph, _set_anew(before, graph))):
            variables = self.board.environment(alike[0]) or (env or Environment.of(None)).variables
            with _blaming(alike[0], _NOT_CHANGED):
                rehearsal = await self.launcher.rehearse(graph, alike[0], variables, is_start=False)
            for node in alike:
                with _blaming(node, _NOT_CHANGED):
                    self.launcher.check_conversations(node, rehearsal)


@contextmanager
def _blaming(node: StoredTask, wording: str) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except HydraError as error:
        raise type(error)(wording.format(task=node.name, error=error)) from None


def _decided(decide: Decision, graph: Graph, author: Author, now: float) -> tuple[Graph, Sequence[Wish]]:
    graph, wishes = decide(graph, author)
    for wish in wishes:
        graph = scheduler.take(graph, wish, now)
    return graph, wishes


def _set_anew(before: Graph, graph: Graph) -> Iterator[StoredTask]:
    """The tasks that were queued, and whose launch an edit of theirs or of a parent's has changed."""
    launch_of = attrgetter("settings", *ROOTS)
    for node in graph:
        if (old := before.nodes.get(node.id)) and launch_of(old) != launch_of(node):
            leaves = (each for each in graph.leaves(node) if each.id in before.nodes)
            yield from (each for each in leaves if before[each.id].status == "queued")


def _queued_alike(graph: Graph, tasks: Iterable[StoredTask]) -> list[list[StoredTask]]:
    """Those that are queued beneath these, in groups of which one can stand for all."""
    groups: dict[object, list[StoredTask]] = {}
    for node in {leaf.id: leaf for each in tasks for leaf in graph.leaves(each)}.values():
        if node.status == "queued":
            limits = tuple(
                each.id for each in graph.lineage(node) if each.settings.keys() & {"maxCost", "maxTokens"}
            )
            likeness = (
                graph.signature(node),
                graph.top(node).id,
                graph.nearest(node, "into"),
                node.environment,
                limits,
            )
            groups.setdefault(likeness, []).append(node)
    return list(groups.values())
