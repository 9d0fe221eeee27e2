"""What Hydra reports of runs."""

from typing import Literal

from hydra_daemon.model import Data, Figure

Outcome = Literal["complete", "unresolved", "cancelled"]


class Turn(Data):
    """One finished turn, with what its actor handed in."""

    turn: int
    phase: str
    role: str
    round: int
    verdict: str | None
    content: str


class Check(Data):
    """One result of the run's check, or one failure to commit the work."""

    after_turn: int
    passed: bool
    result: str
    """How the command ended, as in `exited with code 1`."""
    output: str
    """The end of the command's output."""
    of: Literal["check", "commit"] = "check"
    """This is `commit` where the work could not be committed, as when a hook refused it."""
    flaky: bool = False
    """Whether the check has both passed and failed on these files."""
    remark: str | None = None
    """What Hydra noticed about a failure."""


class Landed(Data):
    into: str
    commit: str
    """The commit at which `into` stood after the landing."""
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
    """The number of the run's first event in the journal."""
    protocol: str
    topic: str
    phase: str
    actor: str | None
    """The role whose turn it is."""
    round: int
    rounds: int
    participants: dict[str, str]
    """The name of each role's session."""
    thread_id: str
    turns: list[Turn]
    outcome: Outcome | None
    reason: str | None
    summary: str | None
    findings: str | None
    """The content of the latest review, unless that review let the work pass."""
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
    """The path of the run's transcript."""
    cost_usd: float | None = None
    partial: tuple[Figure, ...] = ()
    """The figures that are too low, because not every agent reported them."""
    name: str = ""
    worktree: str | None = None
    """The path of Hydra's own worktree, if the work is committed on that worktree's branch."""
    base: str | None = None
    """The commit that the work is compared with."""
    commit: str | None = None
    """The latest commit of the work. In a `complete` run, it is the one that was checked and approved."""
    no_commit: str | None = None
    """Why the run can have no commit."""
    commits: tuple[str, ...] = ()
    """The commits from `base` to `commit`, newest first, each as an id and a subject."""
    lines: Lines | None = None
    approval: str | None = None
    """The content of the latest review, if it let the work pass and no work has been done since."""
    set_aside: str | None = None
    """The ref that holds changes which were made after `commit`, and taken out of the worktree."""
    changed_since: tuple[str, ...] = ()
    """The files that differ from `commit`, where the run worked in the user's own checkout."""
    landed: Landed | None = None
    refusal: str | None = None
    """Why the latest landing was refused."""
    waiting_on: str | None = None
    """Which participants wait for a person, or for an API error to pass, in words."""
    continued_seq: int | None = None
    """The number of the journal's event with which the run was last continued."""
    next: str | None = None
    """The command that most likely comes next."""
    task: str | None = None
    """The name of the task that the run works for."""
    left_out: tuple[str, ...] = ()
    """What the agents made that is in no commit, such as ignored files. A folder ends in a slash."""
    notes: tuple[str, ...] = ()
    """Sentences that a person should read before they land the work."""


class RunBrief(Data):
    """A run as it appears in a list. Its fields mean the same as in `Run`."""

    run_id: str
    seq: int
    protocol: str
    topic: str
    """The start of the topic, as one line."""
    phase: str
    round: int
    rounds: int
    outcome: Outcome | None
    started_at: str
    ended_at: str | None
    name: str = ""
    branch: str | None = None
    lines: Lines | None = None
    cost_usd: float | None = None
    partial: tuple[Figure, ...] = ()
    landed: Landed | None = None
    refused: bool = False
    """Whether the latest landing was refused."""
    title: str = ""
    """The first line of the topic."""
    waiting_on: str | None = None
    task: str | None = None


class RunList(Data):
    runs: list[RunBrief]
    """The runs, oldest first."""
    earlier: int
    """How many ended runs come before these."""
    before: int
    """The value to pass as `before`, to get those earlier runs."""


class ProtocolSummary(Data):
    """A faulty protocol has an `error` and nothing else but its name and source."""

    name: str
    source: str
    description: str = ""
    roles: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    owner: str | None = None
    """The role that an existing session takes when it is given as the run's owner."""
    error: str | None = None
