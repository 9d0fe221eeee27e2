"""Writes the sentences of `hydra why` that say how a session stands, and what to do about it.

Throughout, `history` is what the session's files and stored records show. `session` is the daemon's present
view of the session, or None while the daemon is down.
"""

from hydra_daemon.agents.faults import FAULT_WORDS
from hydra_daemon.base.text import activity_in_words
from hydra_daemon.diagnosis.exits import NORMAL
from hydra_daemon.diagnosis.history import SessionHistory
from hydra_daemon.host.processes import is_suspended
from hydra_daemon.model import Exit, Fault, Session

_REMEDIES: dict[Fault, str] = {
    "auth": "Log in again or set a valid key",
    "rate_limit": "Wait for the limit to lift",
    "server": "Wait for the service to recover",
    "network": "Check the network",
    "disk_full": "Free some disk space",
}


def standing(history: SessionHistory, session: Session | None) -> str:
    """Returns a sentence on the session's present state."""
    name = history.row.name
    if session is None:
        return f"{name} {_standing_by_files(history)}. The daemon is down; this is read from its files."
    if session.ended_at:
        return f"{name} has ended: {session.state}."
    text = f"{name} is {session.state}"
    if history.launch is None:
        text += " (started by hand, so Hydra has no record of its exits)"
    elif session.pid:
        text += f" in life {session.life}"
    if session.activity != "unknown":
        text += f", and {activity_in_words(session.activity, session.activity_detail)}"
    return f"{text}."


def budget(history: SessionHistory) -> str | None:
    """Says how many restarts the session has left. Returns None if it was started by hand."""
    if (launch := history.launch) is None:
        return None
    if launch.restart == "never":
        return "it is never restarted"
    left = history.ledger.restarts_left(launch.max_restarts, since=history.row.first_life)
    return f"{left} of {launch.max_restarts} restarts left"


def advise(history: SessionHistory, session: Session | None) -> str:
    """Says what a person should do next."""
    name = history.name_or_id
    if session and not session.ended_at:
        if history.remedy:
            return history.remedy.replace("NAME", name)
        return _while_it_cannot_start(history, session) or _while_live(name, session)
    if history.launch is None:
        return "Start it again by hand; Hydra does not control it."
    if session is None and not history.row.ended:
        if history.loop_alive() or history.agent_alive():
            return "`hydra up` takes it over again, and says what it is doing."
        return "`hydra up` reads its records in, and restarts it if its policy and budget allow."
    if (flag := history.row.limit_reached) and flag.startswith("--"):
        return f"Its work is kept. To go on, give it a higher limit: `hydra respawn {name} {flag} ...`."
    return _after_end(name, history.exits[-1] if history.exits else None)


def _standing_by_files(history: SessionHistory) -> str:
    if history.row.ended:
        return f"has ended: {history.row.ended}"
    if history.launch is None:
        return "was started by hand, so Hydra has no record of its exits"
    if start := history.open_life:
        if history.agent_alive():
            return f"is alive in life {start.life}, pid {start.pid}"
        return f"is not running: the process of life {start.life} is gone, and no record says how it ended"
    return "is between two lives" if history.loop_alive() else "is not running"


def _while_it_cannot_start(history: SessionHistory, session: Session) -> str | None:
    if session.state not in ("starting", "restarting"):
        return None
    if session.last_exit and session.last_exit.cause == "launch_failed" and not session.pid:
        return "Mend what keeps it from starting. Hydra tries again while restarts are left."
    return (
        f"Mend what keeps it from starting, and Hydra goes on: {history.launch_error}"
        if history.launch_error
        else None
    )


def _while_live(name: str, session: Session) -> str:
    place = f"`hydra attach {name}`" if session.pane_id else "its terminal"
    if session.pid and is_suspended(session.pid):
        return f"Its process is suspended. Let it go on: `kill -CONT {session.pid}`."
    match session.activity:
        case "needs_input" if session.questions:
            return f"See its question: `hydra questions {name}`."
        case "needs_input":
            return f"Answer it in {place}. Hydra never answers for you."
        case "blocked" if (session.activity_detail or "").startswith(FAULT_WORDS["auth"]):
            return f"Log in again in {place}, or set a valid key and `hydra respawn {name}`."
        case "blocked":
            return f'Nothing: it goes on when the time comes. To try now, `hydra send {name} "Go on"`.'
        case "stalled":
            return f"Look at it in {place}. It is left running; `hydra respawn {name}` restarts it."
    if session.state == "unreachable":
        return (
            f"It has no bridge, so messages wait. Look at it in {place}. If Hydra has moved, `hydra restart`."
        )
    return "Nothing." if session.state in ("running", "stopping") else "Nothing: Hydra is starting it."


def _after_end(name: str, exit: Exit | None) -> str:
    again = f"`hydra respawn {name}`"
    if exit is None or exit.cause in NORMAL:
        return f"Nothing. {again} starts it again, and `hydra rm {name}` forgets it."
    if exit.fault:
        return f"{_REMEDIES[exit.fault]}, then {again}."
    if exit.cause == "launch_failed":
        return f"Mend its command, directory or settings, then {again}."
    if exit.cause == "crashed":
        return f"Mend what it complains of (`hydra logs {name}` has more), then {again}."
    return f"{again} starts it again, with a full budget."
