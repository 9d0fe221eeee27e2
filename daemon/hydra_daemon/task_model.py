"""What Hydra reports of tasks. One task names another by its name."""

from collections.abc import Mapping
from typing import Any, Literal

from hydra_daemon.model import Data, Figure
from hydra_daemon.run_model import Landed

Status = Literal["draft", "queued", "running", "landing", "done", "stuck", "cancelled"]

_IN_COUNTS: tuple[Status, ...] = ("done", "landing", "running", "queued", "stuck", "cancelled", "draft")


def in_words(counts: Mapping[Status, int]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in _IN_COUNTS if status in counts)


class Position(Data):
    x: float
    y: float


class Note(Data):
    text: str
    by: str
    at: str


class Task(Data, kw_only=True):
    task_id: str
    name: str
    title: str
    description: str
    status: Status
    reason: str | None
    priority: int
    colour: str | None
    position: Position | None
    parent: str | None
    after: list[str]
    waiting_for: list[str]
    """The tasks that it, or a task that it is part of, comes after, and that are not done."""
    cwd: str
    into: str | None
    """None once it has run outside a repository."""
    settings: dict[str, Any]
    """Its own."""
    inherited: dict[str, Any]
    run: str | None
    branch: str | None
    """Where its work is, until that has landed."""
    workspace: str | None
    summary: str | None
    denials: list[str]
    """The first few things that its agents were not allowed to do."""
    notes: list[Note]
    commit: str | None
    """Where `into` stood once the task had landed."""
    merged: Landed | None
    """Where `hydra land` took it from there."""
    refusal: str | None = None
    """Why the latest `hydra land` did not."""
    counts: dict[Status, int] | None
    """Of the tasks beneath it that do work."""
    cost_usd: float | None
    tokens: int | None
    partial: tuple[Figure, ...]
    seconds: float
    """How long it has run and landed, or the tasks beneath it have, added up."""
    revision: int
    created_by: str
    created_at: str
    changed_at: str
    """When it got its status."""


class ChangedTask(Task, kw_only=True):
    remarks: list[str]
    """What follows from the change, in sentences."""


class Board(Data):
    revision: int
    tasks: list[Task]
    """Oldest first."""


class TaskChanges(Board):
    """Its `tasks` are only those that changed."""

    removed: list[str]
    remarks: list[str]


class FieldChange(Data):
    revision: int
    at: str
    by: str
    field: str
    before: Any
    after: Any


class ReportItem(Data):
    kind: Literal["task", "run", "session"]
    name: str
    title: str
    text: str | None
    """Its summary, or why it needs a person."""
    cost_usd: float | None = None
    next: str | None = None
    """A command."""


class Report(Data):
    since: str
    needs_person: list[ReportItem]
    ready_to_land: list[ReportItem]
    landed: list[ReportItem]
    under_way: list[ReportItem]
    drafts: list[ReportItem]
    """Those that agents have left."""
    cost_usd: float | None
    """Of the sessions that were running at any time since then."""
    partial: tuple[Figure, ...]
    next: list[str]
