"""Turns sessions into the rows of `hydra list` and the fields of `hydra status`."""

import time
from collections import Counter

from hydra_daemon.base.text import activity_in_words, dollars, one_line
from hydra_daemon.base.times import format_duration, from_iso
from hydra_daemon.cli.output import cost_of, local_time, tokens_of
from hydra_daemon.model import Session, Settings

_USAGE = ("memory", "cpu", "tokens", "cost")


def list_table(sessions: list[Session], usage: bool) -> tuple[tuple[str, ...], list[tuple[object, ...]]]:
    """Returns the headings and rows of `hydra list`. `usage` adds memory, CPU, tokens and cost."""
    name_counts = Counter(session.name for session in sessions)

    def row(session: Session) -> tuple[object, ...]:
        name, ended = session.name, session.ended_at
        if ended and name_counts[name] > 1:  # The name may mean another session now.
            name += f" ({session.session_id})"
        age = format_duration(
            round((from_iso(ended) if ended else time.time()) - from_iso(session.created_at))
        )
        activity = None if session.activity == "unknown" else session.activity
        where = ":".join(filter(None, (session.repository, session.branch))) or None
        figures = _usage(session) if usage else ()
        return (
            name,
            session.state,
            activity,
            _time_in_activity(session),
            session.life,
            age,
            where,
            *figures,
            _note(session),
        )

    figures = map(str.upper, _USAGE if usage else ())
    headings = ("NAME", "STATE", "ACTIVITY", "FOR", "LIFE", "AGE", "BRANCH", *figures, "NOTE")
    return headings, [row(session) for session in sessions]


def status_fields(session: Session) -> list[tuple[str, object]]:
    last_exit, detail, settings = session.last_exit, session.activity_detail, session.settings
    lasted, context = _time_in_activity(session), session.context_percent
    return [
        ("name", f"{session.name} ({session.session_id})"),
        ("state", session.state),
        ("needs a respawn", session.needs_respawn),
        (
            "activity",
            session.activity + (f" for {lasted}" if lasted else "") + (f": {detail}" if detail else ""),
        ),
        ("background jobs", session.background or None),
        ("description", session.description),
        ("last answer", one_line(session.last_answer or "", 100)),
        ("agent", f"{session.agent}, as {session.role}"),
        *(_settings(settings) if settings else ()),
        ("restarts left", None if settings and settings.restart == "never" else session.restarts_left),
        ("denied", f"{session.denials}; `hydra why` lists them" if session.denials else None),
        ("parent", session.parent),
        ("run", session.run),
        ("directory", session.cwd),
        ("repository", session.repository),
        ("branch", session.branch),
        ("worktree", session.worktree),
        ("bridge", session.bridge),
        ("pid", session.pid),
        ("life", session.life),
        ("conversation", session.conversation_id),
        *zip(_USAGE, _usage(session), strict=True),
        ("context", None if context is None else f"{context:.0f}% full"),
        ("last exit", last_exit and f"{local_time(last_exit.ended_at)}, {last_exit.reason}"),
    ]


def respawn_advice(session: Session) -> str | None:
    """Returns what to tell a person about a session that needs a respawn, or None if it needs none."""
    if session.needs_respawn is None:
        return None
    return (
        f"{session.name} was started by an older Hydra, and {session.needs_respawn}."
        f" Run `hydra respawn {session.name}`, which keeps its conversation."
    )


def outcome_of_wait(session: Session, goals: tuple[str, ...]) -> str:
    """Returns the sentence that `hydra wait` prints. `goals` are the states and activities waited for."""
    name, state = session.name, session.state
    if state == "failed" and session.last_exit:
        return f"{name} has failed: {session.last_exit.reason}"
    if session.ended_at:
        return f"{name} has {state}."
    if session.activity in goals:
        return f"{name} {activity_in_words(session.activity, session.activity_detail)}."
    return f"{name} is {state}."


def _settings(settings: Settings) -> list[tuple[str, object]]:
    tools, most_cost, most_tokens = settings.tools, settings.max_cost, settings.max_tokens
    return [
        ("model", settings.model),
        ("effort", settings.effort),
        ("permission mode", settings.permission_mode),
        ("tools", None if tools is None else ", ".join(tools) or "none"),
        ("allowed tools", ", ".join(settings.allowed_tools)),
        ("always allowed", ", ".join(settings.granted)),
        ("disallowed tools", ", ".join(settings.disallowed_tools)),
        ("unattended", "yes" if settings.unattended else None),
        ("answer within", settings.answer_within and format_duration(settings.answer_within)),
        ("max cost", most_cost and dollars(most_cost)),
        ("max tokens", most_tokens and f"{most_tokens:,}"),
        ("restart", settings.restart),
    ]


def _time_in_activity(session: Session) -> str | None:
    since = session.activity_since
    return format_duration(max(0, round(time.time() - from_iso(since)))) if since else None


def _note(session: Session) -> str:
    """Returns the NOTE column: what the session needs or is doing, how it last ended, and its last answer."""
    exit, jobs, restored = session.last_exit, session.background, session.restored_at
    past = None
    if exit and session.ended_at:
        past = exit.reason
    elif restored:
        past = f"restored at {local_time(restored)[:-3]}"
    elif exit and not exit.rebooted:
        past = f"life {exit.life}: {exit.reason}"
    background = f"{jobs} in the background" if jobs else None
    at_rest = session.activity == "idle" or session.ended_at
    answer = one_line((session.last_answer or "").strip().partition("\n")[0], 100) if at_rest else None
    parts = (
        session.needs_respawn and "needs `hydra respawn`",
        session.activity_detail,
        *session.questions,
        background,
        past,
        session.description,
        answer,
    )
    return " | ".join(filter(None, parts))


def _usage(session: Session) -> tuple[str | None, ...]:
    """Returns the figures that _USAGE names, in that order."""
    memory, cpu = session.memory_bytes, session.cpu_percent
    return (
        None if memory is None else f"{memory / 2**20:.0f} MiB",
        None if cpu is None else f"{cpu:.0f}%",
        tokens_of(session),
        cost_of(session),
    )
