"""A run as it is stored, with its own copy of its protocol, and as it is reported."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from hydra_daemon.base.text import one_line
from hydra_daemon.model import Figure
from hydra_daemon.run_model import Denied, Run, RunBrief, Turn
from hydra_daemon.runs.protocol import CHECK, WINDING_UP
from hydra_daemon.runs.state import RunState
from hydra_daemon.store.database import load
from hydra_daemon.store.runs import RunStore

TURNS_REPORTED = 40 << 20
"""In bytes. At six characters of JSON for each, a report still fits what a client accepts."""
_LONGEST_INLINE = 4096
_LEFT_OUT = "(Left out for its size. The run's transcript has it.)"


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


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    id: str
    seq: int
    state: RunState
    members: dict[str, Member]
    given_owner: str | None
    """The id of a session that was there before. In a protocol without an owner it only hears the result."""
    thread_id: str
    cwd: str
    check_env: dict[str, str] = {}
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
                return {"run": record.id, "phase": CHECK if state.checking else state.phase, "role": role}
    return {}


def view(record: Record, folder: Path) -> Run:
    """The outcome is held back until the rest of the report is there."""
    state, ended = record.state, record.ended_at is not None
    return Run(
        run_id=record.id,
        seq=record.seq,
        protocol=state.plan.protocol.name,
        topic=state.plan.topic,
        phase=_phase(record),
        actor=state.actor,
        round=state.round,
        rounds=state.plan.rounds,
        participants={role: member.name for role, member in record.members.items()},
        thread_id=record.thread_id,
        turns=list(state.turns),
        outcome=state.outcome if ended else None,
        reason=state.reason if ended else None,
        summary=state.summary,
        findings=state.findings,
        check=state.plan.check,
        checks=list(state.checks),
        denials=list(record.denials),
        tokens=record.tokens,
        cost_usd=record.cost_usd,
        partial=record.partial,
        cwd=record.cwd,
        branch=record.branch,
        diffstat=record.diffstat,
        uncommitted=list(record.uncommitted),
        started_at=record.started_at,
        ended_at=record.ended_at,
        transcript=str(transcript_path(record.id, folder)),
    )


def brief(record: Record) -> RunBrief:
    state = record.state
    return RunBrief(
        run_id=record.id,
        seq=record.seq,
        protocol=state.plan.protocol.name,
        topic=one_line(state.plan.topic),
        phase=_phase(record),
        round=state.round,
        rounds=state.plan.rounds,
        outcome=state.outcome if record.ended_at else None,
        started_at=record.started_at,
        ended_at=record.ended_at,
    )


def fit_to_send(run: Run) -> Run:
    """Every turn is there, but past the limit the earliest have lost their content."""
    turns: list[Turn] = []
    size = 0
    for turn in reversed(run.turns):
        size += len(turn.content.encode(errors="replace"))
        turns.append(turn if size <= TURNS_REPORTED else replace(turn, content=_LEFT_OUT))
    return replace(run, turns=turns[::-1])


def _phase(record: Record) -> str:
    if record.state.outcome and record.ended_at is None:
        return WINDING_UP
    return CHECK if record.state.checking else record.state.phase
