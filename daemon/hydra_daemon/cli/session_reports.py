"""Sessions, in words and rows. A daemon of an earlier version leaves out the newer keys."""

import time
from collections import Counter

from hydra_daemon.base.text import activity_in_words, dollars, one_line
from hydra_daemon.base.times import from_iso, spoken
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.output import figure, local_time

_USAGE = ("memory", "cpu", "tokens", "cost")


def list_table(sessions: list[Frame], usage: bool) -> tuple[tuple[str, ...], list[tuple[object, ...]]]:
    holders = Counter(session["name"] for session in sessions)

    def row(session: Frame) -> tuple[object, ...]:
        name, ended = session["name"], session["endedAt"]
        if ended and holders[name] > 1:  # its name may mean another session now
            name += f" ({session['sessionId']})"
        age = spoken(round((from_iso(ended) if ended else time.time()) - from_iso(session["createdAt"])))
        activity = None if session["activity"] == "unknown" else session["activity"]
        where = ":".join(filter(None, (session.get("repository"), session.get("branch")))) or None
        figures = _usage(session) if usage else ()
        return (
            name,
            session["state"],
            activity,
            _for(session),
            session["life"],
            age,
            where,
            *figures,
            _note(session),
        )

    figures = map(str.upper, _USAGE if usage else ())
    return ("NAME", "STATE", "ACTIVITY", "FOR", "LIFE", "AGE", "BRANCH", *figures, "NOTE"), list(
        map(row, sessions)
    )


def status_fields(session: Frame) -> list[tuple[str, object]]:
    last_exit, detail, settings = (
        session["lastExit"],
        session["activityDetail"],
        session.get("settings") or {},
    )
    lasted, context = _for(session), session.get("contextPercent")
    return [
        ("name", f"{session['name']} ({session['sessionId']})"),
        ("state", session["state"]),
        (
            "activity",
            session["activity"] + (f" for {lasted}" if lasted else "") + (f": {detail}" if detail else ""),
        ),
        ("background jobs", session.get("background") or None),
        ("description", session["description"]),
        ("last answer", one_line(session.get("lastAnswer") or "", 100)),
        ("agent", f"{session['agent']}, as {session['role']}"),
        *_settings(settings),
        ("restarts left", None if settings.get("restart") == "never" else session["restartsLeft"]),
        ("denied", (session.get("denials") and f"{session['denials']}; `hydra why` lists them") or None),
        ("parent", session["parent"]),
        ("run", session.get("run")),
        ("directory", session["cwd"]),
        ("repository", session.get("repository")),
        ("branch", session.get("branch")),
        ("worktree", session["worktree"]),
        ("bridge", session["bridge"]),
        ("pid", session["pid"]),
        ("life", session["life"]),
        ("conversation", session["conversationId"]),
        *zip(_USAGE, _usage(session), strict=True),
        ("context", None if context is None else f"{context:.0f}% full"),
        ("last exit", last_exit and f"{local_time(last_exit['endedAt'])}, {last_exit['reason']}"),
    ]


def arrival(session: Frame, goals: tuple[str, ...]) -> str:
    """What `wait` says."""
    name, state = session["name"], session["state"]
    if state == "failed" and session["lastExit"]:
        return f"{name} has failed: {session['lastExit']['reason']}"
    if session["endedAt"]:
        return f"{name} has {state}."
    if session["activity"] in goals:
        return f"{name} {activity_in_words(session['activity'], session['activityDetail'])}."
    return f"{name} is {state}."


def _settings(settings: Frame) -> list[tuple[str, object]]:
    tools, most_cost, most_tokens = (settings.get(key) for key in ("tools", "maxCost", "maxTokens"))
    return [
        ("model", settings.get("model")),
        ("effort", settings.get("effort")),
        ("permission mode", settings.get("permissionMode")),
        ("tools", None if tools is None else ", ".join(tools) or "none"),
        ("allowed tools", ", ".join(settings.get("allowedTools", ()))),
        ("always allowed", ", ".join(settings.get("granted", ()))),
        ("disallowed tools", ", ".join(settings.get("disallowedTools", ()))),
        ("unattended", "yes" if settings.get("unattended") else None),
        ("answer within", settings.get("answerWithin") and spoken(settings["answerWithin"])),
        ("max cost", most_cost and dollars(most_cost)),
        ("max tokens", most_tokens and f"{most_tokens:,}"),
        ("restart", settings.get("restart")),
    ]


def _for(session: Frame) -> str | None:
    since = session.get("activitySince")
    return spoken(max(0, round(time.time() - from_iso(since)))) if since else None


def _note(session: Frame) -> str:
    exit, jobs, restored = session["lastExit"], session.get("background"), session.get("restoredAt")
    if exit and session["endedAt"]:
        past = exit["reason"]
    elif restored:
        past = f"restored at {local_time(restored)[:-3]}"
    else:
        past = exit and not exit.get("rebooted") and f"life {exit['life']}: {exit['reason']}"
    background = jobs and f"{jobs} in the background"
    at_rest = session["activity"] == "idle" or session["endedAt"]
    answer = at_rest and one_line((session.get("lastAnswer") or "").strip().partition("\n")[0], 100)
    parts = (
        session["activityDetail"],
        *session.get("questions", ()),
        background,
        past,
        session["description"],
        answer,
    )
    return " | ".join(filter(None, parts))


def _usage(session: Frame) -> tuple[str | None, ...]:
    memory, cpu = session["memoryBytes"], session["cpuPercent"]
    return (
        None if memory is None else f"{memory / 2**20:.0f} MiB",
        None if cpu is None else f"{cpu:.0f}%",
        figure(session, "tokens"),
        figure(session, "costUsd"),
    )
