"""What Hydra reports of runs."""

from typing import Literal

from hydra_daemon.model import Data, Figure

Outcome = Literal["complete", "unresolved", "cancelled"]


class Turn(Data):
    turn: int
    phase: str
    role: str
    round: int
    verdict: str | None
    content: str


class Check(Data):
    after_turn: int
    passed: bool
    result: str
    """How the command ended, as in `exited with code 1`."""
    output: str
    """Only its end."""


class Denied(Data):
    """A permission request that was refused because nobody was there to ask."""

    role: str
    tool: str
    input: str


class Run(Data):
    run_id: str
    seq: int
    """That of its first event in the journal."""
    protocol: str
    topic: str
    phase: str
    actor: str | None
    round: int
    rounds: int
    participants: dict[str, str]
    thread_id: str
    turns: list[Turn]
    outcome: Outcome | None
    reason: str | None
    summary: str | None
    findings: str | None
    check: str | None
    checks: list[Check]
    denials: list[Denied]
    tokens: int | None
    cwd: str
    branch: str | None
    diffstat: str | None
    uncommitted: list[str]
    started_at: str
    ended_at: str | None
    transcript: str
    cost_usd: float | None = None
    partial: tuple[Figure, ...] = ()


class RunBrief(Data):
    """A run in a list."""

    run_id: str
    seq: int
    protocol: str
    topic: str
    """Its start, as one line."""
    phase: str
    round: int
    rounds: int
    outcome: Outcome | None
    started_at: str
    ended_at: str | None


class RunList(Data):
    runs: list[RunBrief]
    """Oldest first."""
    earlier: int
    """How many ended runs come before these."""
    before: int
    """What to ask with for those."""


class ProtocolSummary(Data):
    """A faulty protocol has an `error` and nothing else but its name and source."""

    name: str
    source: str
    description: str = ""
    roles: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    owner: str | None = None
    """The role that a given owner takes."""
    error: str | None = None
