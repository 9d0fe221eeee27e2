"""A task as it is stored. One task names another by its id."""

from typing import Any, Literal

import msgspec

from hydra_daemon.model import Figure
from hydra_daemon.run_model import Landed
from hydra_daemon.store.changes import Span
from hydra_daemon.task_model import Note, Position, Status

Duty = Literal["launch", "follow", "land", "tidy"]
"""What the driver has to do for a task. All but the last take a slot."""

UNDER_WAY: tuple[Status, ...] = ("queued", "running", "landing")
FINISHED: tuple[Status, ...] = ("done", "cancelled")
LIMITS = ("deadline", "maxCost", "maxTokens")
"""Settings that are not handed down, since they cover all beneath a task together."""


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    cost_usd: float | None = None
    tokens: int | None = None
    partial: tuple[Figure, ...] = ()

    def __add__(self, other: "Usage") -> "Usage":
        if other == NO_USAGE:
            return self
        costs = [each.cost_usd for each in (self, other) if each.cost_usd is not None]
        counts = [each.tokens for each in (self, other) if each.tokens is not None]
        partial = {*self.partial, *other.partial}
        if costs and any(each.tokens and each.cost_usd is None for each in (self, other)):
            partial.add("costUsd")
        cost = round(sum(costs), 6) if costs else None
        return Usage(cost, sum(counts) if counts else None, tuple(sorted(partial)))


NO_USAGE = Usage()


class StoredTask(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: Literal[2]
    id: str
    seq: int
    """Rises with each new task."""
    name: str
    created_by: str
    created_at: str
    revision: int = 0

    # What people and agents write
    title: str = ""
    description: str = ""
    priority: int | None = None
    colour: str | None = None
    position: Position | None = None
    parent: str | None = None
    after: tuple[str, ...] = ()
    cwd: str | None = None
    into: str | None = None
    settings: dict[str, Any] = {}
    """Its own, by their names on the wire."""
    notes: tuple[Note, ...] = ()
    imported: tuple[str, ...] = ()
    """The fields that its plan file last had."""
    plan_file: str | None = None
    """Of a top-level task, the one that it was last imported from."""
    proposed: bool = False
    """An agent left it beneath a started task, which does not wait for it unless a person starts it."""

    # What the scheduler decides
    status: Status = "draft"
    reason: str | None = None
    changed_at: str | None = None
    duty: Duty | None = None
    started: bool = False
    """A person has at some time started it, or a task beneath it."""
    given_up: bool = False
    """It was cancelled as a whole, so the parts that were done by then do not make it done."""
    environment: str | None = None
    """The key of the stored one. It may hold secrets, and is dropped once the task has finished."""
    clock: float | None = None
    """When a parent's deadline began to count."""
    spent: str | None = None
    """Which of its limits has been reached, in words."""
    suspect: str | None = None
    """Its `Graph.signature`, if it got stuck in a way that its settings may have caused."""
    news: tuple[str, ...] = ()
    """What its agents have yet to be told."""
    afresh: bool = False
    """Its agents' conversations are to be dropped at its next launch."""
    faults: int = 0
    """How many unexpected errors its duties have met since a person last started it."""
    failed_landings: int = 0
    """How many landings have failed since a person last started the task."""

    # What has come of it
    launches: int = 0
    launched_with: str | None = None
    """Its `Graph.signature` at that time."""
    run: str | None = None
    earlier_runs: tuple[str, ...] = ()
    """Those that could not be continued."""
    plan_branch: str | None = None
    """The id of the change that is its plan's branch. Outside a repository it has none, nor the next two."""
    branch: str | None = None
    target: str | None = None
    """Its own branch, and the plan's."""
    has_begun: bool = False
    """Agents have been at it."""
    summary: str | None = None
    denials: tuple[str, ...] = ()
    """The first few, each a tool and what it was asked to do."""
    landed: Landed | None = None
    landed_from: str | None = None
    """Where that branch stood before."""
    merged: Landed | None = None
    refusal: str | None = None
    """Of the latest `hydra land`, until one succeeds or the task is started again."""
    usage: Usage = NO_USAGE
    """Of its run, when that last ended."""
    earlier_usage: Usage = NO_USAGE
    seconds: float = 0
    slot_since: float | None = None

    @property
    def takes_a_slot(self) -> bool:
        return self.duty not in (None, "tidy")

    @property
    def span(self) -> Span | None:
        """What it has landed."""
        return Span(self.landed_from, self.landed.commit) if self.landed and self.landed_from else None

    @property
    def is_done_in_place(self) -> bool:
        """Outside a repository, where there is nothing to land."""
        return self.status == "done" and self.has_begun and self.branch is None

    @property
    def is_rooted(self) -> bool:
        """It has work that is tied to its name and its place."""
        return self.has_begun or self.duty is not None
