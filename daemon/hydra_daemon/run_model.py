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
    of: Literal["check", "commit"] = "check"
    """`commit` where the work could not be committed, as when a hook refused it."""
    flaky: bool = False
    """Whether the check has both passed and failed on these files."""
    remark: str | None = None
    """What Hydra noticed of a failure."""


class Landed(Data):
    into: str
    commit: str
    """Where that branch then stood."""
    at: str


class Lines(Data):
    added: int
    removed: int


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
    name: str | None = None
    """None for a run of version 0.1."""
    worktree: str | None = None
    """Hydra's own, if the work is committed on its branch."""
    base: str | None = None
    commit: str | None = None
    """Of a `complete` run, the one that was checked and approved."""
    no_commit: str | None = None
    """Why there can be none."""
    commits: tuple[str, ...] = ()
    """From `base` to `commit`, newest first, each an id and a subject."""
    lines: Lines | None = None
    approval: str | None = None
    set_aside: str | None = None
    changed_since: tuple[str, ...] = ()
    landed: Landed | None = None
    refusal: str | None = None
    """Of the latest landing."""
    waiting_on: str | None = None
    continued_seq: int | None = None
    """That of the event with which it was last continued."""
    next: str | None = None
    """The command that most likely comes next."""
    task: str | None = None
    left_out: tuple[str, ...] = ()
    """What the agents made that is in no commit, such as ignored files. A folder ends in a slash."""
    notes: tuple[str, ...] = ()
    """What a person should know before they land it, in sentences."""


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
    name: str | None = None
    branch: str | None = None
    lines: Lines | None = None
    cost_usd: float | None = None
    partial: tuple[Figure, ...] = ()
    landed: Landed | None = None
    refused: bool = False
    """Its latest landing."""
    title: str = ""
    """The first line of its topic."""
    waiting_on: str | None = None
    task: str | None = None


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
