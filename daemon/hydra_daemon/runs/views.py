"""Turns a run's stored record into the `Run` and `RunBrief` structs that Hydra reports."""

import math
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.base.text import one_line, some_of
from hydra_daemon.run_model import Run, RunBrief, Turn
from hydra_daemon.runs.participants import Participants
from hydra_daemon.runs.record import Record, transcript_path
from hydra_daemon.sessions.fleet import Fleet

TURNS_REPORTED = 40 << 20
"""How many bytes of turns a report holds. A client accepts that even at six JSON characters a byte."""
_LEFT_OUT = "(Left out for its size. The run's transcript has it.)"


def view(record: Record, folder: Path, name: str, participants: Participants | None = None) -> Run:
    """Returns the run's report, which shows no outcome until the rest of the report is there.

    `folder` holds the transcripts, and `name` is the run's `name_or_id`.
    """
    state, result, ended = record.state, record.result, record.ended_at is not None
    return Run(
        run_id=record.id,
        seq=record.seq,
        protocol=state.plan.protocol.name,
        topic=state.plan.topic,
        phase=record.phase,
        actor=state.actor,
        round=state.round,
        rounds=state.plan.rounds,
        participants={role: member.name for role, member in record.members.items()},
        thread_id=record.thread_id,
        turns=list(state.turns),
        outcome=state.outcome if ended else None,
        reason=reason(record) if ended else None,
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
        name=record.name,
        worktree=record.worktree,
        base=record.base,
        commit=state.commit,
        no_commit=record.no_commit,
        commits=result.commits,
        lines=result.lines,
        approval=state.approval,
        set_aside=result.set_aside,
        changed_since=result.changed_since,
        landed=record.landed,
        refusal=record.refusal.text if record.refusal else None,
        waiting_on=participants.waiting_on() if participants and not state.outcome else None,
        continued_seq=record.continued_seq,
        next=_next_command(record, name, participants),
        left_out=result.left_out,
        notes=tuple(notes(record)),
        task=record.task,
    )


def brief(record: Record, waiting_on: str | None = None) -> RunBrief:
    state = record.state
    return RunBrief(
        run_id=record.id,
        seq=record.seq,
        protocol=state.plan.protocol.name,
        topic=one_line(state.plan.topic),
        phase=record.phase,
        round=state.round,
        rounds=state.plan.rounds,
        outcome=state.outcome if record.ended_at else None,
        started_at=record.started_at,
        ended_at=record.ended_at,
        name=record.name,
        branch=record.branch,
        lines=record.result.lines,
        cost_usd=record.cost_usd,
        partial=record.partial,
        landed=record.landed,
        title=one_line(state.plan.topic.partition("\n")[0]),
        refused=record.refusal is not None,
        waiting_on=waiting_on,
        task=record.task,
    )


def fit_to_send(run: Run) -> Run:
    """Returns the run with every turn, but without the earliest turns' content if it is too large."""
    turns: list[Turn] = []
    size = 0
    for turn in reversed(run.turns):
        size += len(turn.content.encode(errors="replace"))
        turns.append(turn if size <= TURNS_REPORTED else replace(turn, content=_LEFT_OUT))
    return replace(run, turns=turns[::-1])


def name_or_id(record: Record, fleet: Fleet) -> str:
    """Returns what a person calls the run in a command: its name, or its id if a session has that name."""
    return record.name if not fleet.named(record.name) else record.id


def changed_nothing(record: Record) -> bool:
    """Returns whether the run was to build something, and is complete, but has changed no file."""
    protocol = record.state.plan.protocol
    was_to_build = protocol.check is not None and protocol.start in protocol.check.after
    return record.state.outcome == "complete" and was_to_build and record.result.is_unchanged


def reason(record: Record) -> str | None:
    state = record.state
    if changed_nothing(record):
        return f"no changes; {state.reason}" if state.reason else "no changes"
    return state.reason


def notes(record: Record) -> list[str]:
    """Returns what a person should know of the run's work before they land it."""
    said, left_out = list(record.result.notes), record.result.left_out
    if left_out:
        said.append(f"Left out of the commit, as ignored or local to this machine: {some_of(left_out, 10)}.")
    return said


def _next_command(record: Record, name: str, participants: Participants | None) -> str | None:
    if record.ended_at is None:
        asking = [
            each
            for each in (participants.sessions() if participants else ())
            if each.doing.activity == "needs_input"
        ]
        return asking[0].command_for_person if asking else f"hydra runs {name} --follow"
    if record.task:
        return f"hydra tasks {record.task}"
    if record.landed or not record.members:
        return f"hydra rm {name}"
    if record.state.outcome != "complete" or record.refusal:
        more = (f" {each.flag} {math.ceil(each.used * 2)}" for each in record.budgets if each.is_spent)
        return f"hydra continue {name}{''.join(more)}"
    if record.worktree:
        is_empty = record.result.is_unchanged and not record.given_owner
        return f"hydra rm {name}" if is_empty else f"hydra diff {name} && hydra land {name}"
    return f"hydra diff {name}" if record.result.lines else None
