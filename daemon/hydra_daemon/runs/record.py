"""A run as it is stored, with its own copy of its protocol."""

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
    session_id: str
    name: str
    briefed: bool = False
    """Its role's prompt is in its system prompt."""
    earlier_denials: int = 0


class Baseline(msgspec.Struct, frozen=True):
    """How things stood at the start."""

    commit: str | None
    tokens: int
    cost_usd: float = 0
    tree: str = ""
    """The files as they stood, which need not be those of `commit`."""


class Result(msgspec.Struct, frozen=True):
    """What git said of the work when the run ended."""

    commits: tuple[str, ...] = ()
    lines: Lines | None = None
    set_aside: str | None = None
    changed_since: tuple[str, ...] = ()
    is_unchanged: bool = False
    left_out: tuple[str, ...] = ()
    changed_outside: bool = False
    """Whether the user's own checkout changed during the run."""
    notes: tuple[str, ...] = ()


class RefusedLanding(msgspec.Struct, frozen=True):
    into: str
    text: str


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[3] = 3
    id: str
    name: str | None = None
    task: str | None = None
    """The name of its task, which is the run's too."""
    workspace: str | None = None
    seq: int
    state: RunState
    members: dict[str, Member]
    given_owner: str | None
    """The id of a session that was there before. In a protocol without an owner it only hears the result."""
    thread_id: str
    cwd: str
    check_env: dict[str, str] = {}
    """For git too. It may hold secrets, and is dropped at the end."""
    request: StartRun | None = None
    """Until its worktree is set up and its sessions exist."""
    change: str | None = None
    """The id of its change, in a git repository."""
    worktree: str | None = None
    """The worktree of Hydra's in which it commits. Anywhere else it only takes snapshots."""
    no_commit: str | None = None
    unfinished: str | None = None
    """A commit that was made at its end, past only the message hook."""
    conflicted: tuple[str, ...] = ()
    """The files that conflicted when a landing's target was brought in."""
    result: Result = Result()
    refusal: RefusedLanding | None = None
    landed: Landed | None = None
    continued_seq: int | None = None
    started_at: str
    turn_began: str = ""
    outstanding: tuple[tuple[str, str], ...] = ()
    """The role and id of each message about this turn. The first is the turn itself."""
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
    """Set once there is an outcome, the run's sessions are stopped, and its report is written."""

    @property
    def base(self) -> str | None:
        return self.baseline.commit if self.baseline else None

    @property
    def subject(self) -> str:
        plan = self.state.plan
        return subject_of(plan.title or plan.topic)

    @property
    def message(self) -> str:
        """The message for its commits is the one that its author gave, or else its title."""
        return self.state.message or self.subject

    @property
    def phase(self) -> str:
        state = self.state
        if state.outcome and self.ended_at is None:
            return WINDING_UP
        if not state.turn and not state.checking:
            return SETTING_UP
        return COMMITTING if state.tending else CHECK if state.checking else state.phase

    @property
    def budgets(self) -> list[Budget]:
        return budgets(self.cost_usd or 0, self.tokens or 0, self.max_cost, self.max_tokens)


def save_record(runs: RunStore, record: Record) -> None:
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
    """The run, phase and role that a session is busy with, if any."""
    for record in (load(stored, Record) for stored in runs.unfinished()):
        state = record.state
        for role, member in record.members.items():
            if member.session_id == session_id and not state.outcome:
                return {"run": record.id, "phase": record.phase, "role": role}
    return {}
