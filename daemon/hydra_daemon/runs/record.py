"""A run as it is stored: the state that `step.py` decides on, with the run's sessions, place and result.

The fields' names are the stored format, so they do not change.
"""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from hydra_daemon.api.params import StartRun
from hydra_daemon.changes.results import subject_of
from hydra_daemon.model import Figure
from hydra_daemon.run_model import Denied, Landed, Lines
from hydra_daemon.runs.protocol import CHECK, COMMITTING, SETTING_UP, WINDING_UP
from hydra_daemon.runs.state import RunState
from hydra_daemon.sessions.budgets import Budget, budgets
from hydra_daemon.store.database import load
from hydra_daemon.store.runs import RunStore

_LONGEST_INLINE = 4096


class Member(msgspec.Struct, frozen=True):
    """The session that has one of the run's roles."""

    session_id: str
    name: str
    briefed: bool = False
    """Whether the role's prompt is in the session's system prompt, so that no message need carry it."""
    earlier_denials: int = 0
    """How many permissions the session had been denied before it joined the run."""


class Baseline(msgspec.Struct, frozen=True):
    """How things stood at the run's start. Its changes and its spending are measured from here."""

    commit: str | None
    tokens: int
    cost_usd: float = 0
    tree: str = ""
    """The git tree of the files as they stood, which need not be the tree of `commit`."""


class Result(msgspec.Struct, frozen=True):
    """What git said of the work when the run ended."""

    commits: tuple[str, ...] = ()
    lines: Lines | None = None
    set_aside: str | None = None
    """The ref that holds changes which were made after the run's commit."""
    changed_since: tuple[str, ...] = ()
    """The files that differ from the run's commit, where it worked in the user's own checkout."""
    is_unchanged: bool = False
    left_out: tuple[str, ...] = ()
    """The files that the agents made and that are in no commit. A folder ends in a slash."""
    changed_outside: bool = False
    """Whether the user's own checkout changed during the run."""
    notes: tuple[str, ...] = ()


class RefusedLanding(msgspec.Struct, frozen=True):
    into: str
    text: str


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[3] = 3
    id: str
    name: str = ""
    """The run's name, which is settled when the run is first stored."""
    task: str | None = None
    """The name of the run's task, which is the run's name too."""
    workspace: str | None = None
    """The folder of the run's task for notes and reports."""
    seq: int
    """The number of the run's first event in the journal."""
    state: RunState
    members: dict[str, Member]
    """The session in each role. This is empty until the sessions have been created."""
    given_owner: str | None
    """The id of a session that existed before the run, and was given as its owner.

    In a protocol without an owner's role, that session only hears the result.
    """
    thread_id: str
    cwd: str
    check_env: dict[str, str] = {}
    """The environment for the check and for git. It may hold secrets, and is dropped at the end."""
    request: StartRun | None = None
    """The request that started the run, kept until its worktree is set up and its sessions exist."""
    change: str | None = None
    """The id of the `Change` that records the run's work, if it works in a git repository."""
    worktree: str | None = None
    """The worktree of Hydra's in which the run commits. Anywhere else it only takes snapshots."""
    no_commit: str | None = None
    """Why the run can have no commit."""
    unfinished: str | None = None
    """A commit of unfinished work that was made at the run's end, and passed only the message hook."""
    conflicted: tuple[str, ...] = ()
    """The files that conflicted when the branch that the work is to land on was merged in."""
    result: Result = Result()
    refusal: RefusedLanding | None = None
    landed: Landed | None = None
    continued_seq: int | None = None
    """The number of the journal's event with which the run was last continued."""
    started_at: str
    turn_began: str = ""
    outstanding: tuple[tuple[str, str], ...] = ()
    """The role and id of each message about the present turn. The first is the turn's own message."""
    baseline: Baseline | None = None
    branch: str | None = None
    diffstat: str | None = None
    uncommitted: tuple[str, ...] = ()
    denials: tuple[Denied, ...] = ()
    tokens: int | None = None
    cost_usd: float | None = None
    partial: tuple[Figure, ...] = ()
    max_cost: float | None = None
    max_tokens: int | None = None
    ended_at: str | None = None
    """When the run had an outcome, its sessions were stopped, and its report was written."""

    @property
    def base(self) -> str | None:
        return self.baseline.commit if self.baseline else None

    @property
    def subject(self) -> str:
        plan = self.state.plan
        return subject_of(plan.title or plan.topic)

    @property
    def message(self) -> str:
        """The message for the run's commits: the one that an author gave, or else the run's title."""
        return self.state.message or self.subject

    @property
    def phase(self) -> str:
        """The phase as it is reported, which between turns says what Hydra is doing."""
        state = self.state
        if state.outcome and self.ended_at is None:
            return WINDING_UP
        if not state.turn and not state.checking:
            return SETTING_UP
        if state.tending:
            return COMMITTING
        return CHECK if state.checking else state.phase

    @property
    def budgets(self) -> list[Budget]:
        return budgets(self.cost_usd or 0, self.tokens or 0, self.max_cost, self.max_tokens)


def save_record(runs: RunStore, record: Record) -> None:
    """Stores the record. Long turns are stored apart, so that they are not rewritten at every save."""
    long = {turn.turn: turn.content for turn in record.state.turns if len(turn.content) > _LONGEST_INLINE}
    if long:
        runs.keep_long_turns(record.seq, long)
    runs.save(record.id, record.seq, _with_contents(record, dict.fromkeys(long, "")))


def load_record(runs: RunStore, stored: str) -> Record:
    record = load(stored, Record)
    return _with_contents(record, runs.long_turns(record.seq))


def _with_contents(record: Record, contents: dict[int, str]) -> Record:
    turns = tuple(replace(turn, content=contents.get(turn.turn, turn.content)) for turn in record.state.turns)
    return replace(record, state=replace(record.state, turns=turns))


def transcript_path(run_id: str, folder: Path) -> Path:
    return folder / f"{run_id}.md"


def call_site(runs: RunStore, session_id: str) -> dict[str, str]:
    """Returns the run, phase and role that a session is busy with, or nothing if it is in no run."""
    for record in (load(stored, Record) for stored in runs.unfinished()):
        state = record.state
        for role, member in record.members.items():
            if member.session_id == session_id and not state.outcome:
                return {"run": record.id, "phase": record.phase, "role": role}
    return {}
