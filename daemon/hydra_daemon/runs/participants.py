"""A run's sessions: finding them by role, adding up what they spend, and observing them for the clocks."""

from collections.abc import Callable

from msgspec.structs import replace

from hydra_daemon.base.text import activity_in_words
from hydra_daemon.run_model import Denied
from hydra_daemon.runs.record import Member, Record
from hydra_daemon.runs.state import Condition, Seen
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_shell.records import denials

_HELD = ("blocked", "needs_input")
_CONDITION_OF_ACTIVITY: dict[str, Condition] = {"working": "working", "idle": "idle"}


class Participants:
    def __init__(self, members: Callable[[], dict[str, Member]], fleet: Fleet) -> None:
        self._found: dict[str, TrackedSession] = {}
        """The sessions found so far, by id. A session that has been removed still says here why it ended."""
        self._members = members
        self._fleet = fleet

    def get(self, role: str | None) -> TrackedSession | None:
        if (member := self._members().get(role or "")) is None:
            return None
        if session := self._fleet.get(member.session_id):
            self._found[session.id] = session
        return self._found.get(member.session_id)

    def sessions(self) -> list[TrackedSession]:
        return [session for role in self._members() if (session := self.get(role))]

    def with_usage(self, record: Record) -> Record:
        """Returns the record with the run's spending and denied permissions brought up to date."""
        denied = (
            Denied(role, denial.tool, denial.input)
            for role, member in record.members.items()
            if (session := self.get(role))
            for denial in denials(session.files)[member.earlier_denials :]
        )
        return replace(self.with_spending(record), denials=tuple(denied))

    def with_spending(self, record: Record) -> Record:
        """Returns the record with what the sessions and their children have spent since the baseline.

        Its `partial` names the figures that are too low, because not every agent reported them.
        """
        if (since := record.baseline) is None:
            return record
        rows = {
            each.id: each.row for member in self.sessions() for each in self._fleet.family(member)
        }.values()
        costs = [row.cost_usd for row in rows if row.cost_usd is not None]
        counts = [count for row in rows for count in row.tokens.values()]
        partial = {figure for row in rows for figure in row.partial}
        if costs and any(row.tokens and row.cost_usd is None for row in rows):
            partial.add("costUsd")
        return replace(
            record,
            cost_usd=round(max(0, sum(costs) - since.cost_usd), 6) if costs else None,
            tokens=max(0, sum(counts) - since.tokens) if counts else None,
            partial=tuple(sorted(partial)),
        )

    def role_of(self, session: TrackedSession) -> str | None:
        members = self._members().items()
        return next((role for role, member in members if member.session_id == session.id), None)

    def is_anyone_working(self) -> bool:
        return any(not each.ended and each.doing.activity == "working" for each in self.sessions())

    def waiting_on(self) -> str | None:
        """Says in words which participants wait for a person, or for an API error to pass."""
        held = [
            f"the {self.role_of(each)}, {each.name}, "
            + activity_in_words(each.doing.activity, each.doing.detail)
            + (f" (`{each.command_for_person}`)" if each.questions else "")
            for each in self.sessions()
            if not each.ended and each.doing.activity in _HELD
        ]
        return "; ".join(held) or None


def observe(session: TrackedSession | None, connection: str | None, since: str) -> Seen:
    """Returns what a session's state means to its run.

    `since` is when the turn began. A life that ended after that is mentioned in the `trouble`.
    """
    if session is None:
        return Seen("ended", trouble="its session was removed")
    if session.ended:
        return Seen("ended", trouble=session.end_reason())
    exit, doing = session.last_exit, session.doing
    if exit and session.state in ("restarting", "stopping") and doing.activity not in _HELD:
        return Seen("away", connection, exit.reason)
    troubles = (
        [f"it was restarted during this turn ({exit.reason})"] if exit and exit.ended_at >= since else []
    )
    if doing.activity in _HELD:
        troubles.append(f"it {activity_in_words(doing.activity, doing.detail)}")
        return Seen("held", connection, ", and ".join(troubles))
    if connection is None or session.state != "running":
        troubles.append(_absence(session))
        return Seen("away", connection, ", and ".join(troubles))
    return Seen(_CONDITION_OF_ACTIVITY.get(doing.activity, "present"), connection, ", and ".join(troubles))


def _absence(session: TrackedSession) -> str:
    if session.state in ("restarting", "stopping"):
        return f"it is {session.state}"
    if not (session.row.had_bridge or session.row.generation):
        return "its bridge has never connected"
    return "it is unreachable, since its bridge is not connected"
