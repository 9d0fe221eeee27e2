"""What the end of a run means for its task."""

from hydra_daemon.base.text import one_line, some_of
from hydra_daemon.runs import views
from hydra_daemon.runs.record import Record
from hydra_daemon.tasks.events import RunEnded, Trouble
from hydra_daemon.tasks.lookout import usage_of

_MOST_DENIALS = 5


def end_of(task_id: str, record: Record, *, check_is_broken: bool) -> RunEnded:
    state = record.state
    return RunEnded(
        task_id,
        _trouble(record, check_is_broken),
        has_begun=bool(record.members),
        must_land=record.commits_work,
        remark=views.reason(record),
        summary=state.summary
        or (state.turns[-1].content if state.turns and state.outcome == "complete" else None),
        usage=usage_of(record),
        denials=tuple(dict.fromkeys(one_line(f"{each.tool} {each.input}") for each in record.denials))[
            :_MOST_DENIALS
        ],
    )


def ended_at_the_check(record: Record) -> bool:
    checks = record.state.checks
    return (
        record.state.outcome == "unresolved"
        and bool(checks)
        and checks[-1].of == "check"
        and not checks[-1].passed
    )


def was_only_denied(record: Record) -> bool:
    """An agent that may not edit can still hand in a polite report."""
    return views.changed_nothing(record) and bool(record.denials)


def _trouble(record: Record, check_is_broken: bool) -> Trouble | None:
    state = record.state
    if was_only_denied(record):
        tools = some_of(sorted({each.tool for each in record.denials}), 5)
        return Trouble(
            f"it changed nothing, and was denied {tools}. Check --permission-mode and --allowed-tools", True
        )
    if state.outcome == "complete":
        return None
    if not record.members:
        return Trouble(f"it could not be started: {state.reason}", is_suspect=True, before_any_turn=True)
    if ended_at_the_check(record):
        last_words = one_line(state.checks[-1].output.rpartition("\n")[2])
        also = ", and it fails without this task's work too" if check_is_broken else ""
        return Trouble(f"{state.reason}{also}" + (f": {last_words}" if last_words else ""), check_is_broken)
    agent_failed = state.outcome == "cancelled" and any(each.trouble for each in state.seen.values())
    return Trouble(state.reason or str(state.outcome), agent_failed, before_any_turn=not state.turns)
