"""Holds a session to its limits on time, cost and tokens: it warns the agent, and then stops it.

What a session's descendants spend counts against its limits. A budget's *holder* is the session that it was
given to. When a budget is spent, its holder is stopped with all of its descendants.
"""

import math
import time
from collections.abc import Iterator

from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.times import from_iso
from hydra_daemon.errors import HydraError
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.sessions.budgets import Budget, budgets
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.sessions.session import TrackedSession

_CLOCK_CHECK = 1.0


def require_budget_left(fleet: Fleet, session: TrackedSession, launch: LaunchSettings) -> None:
    """Raises if a budget is already spent, since a respawned session would be stopped again at once."""
    for holder, budget in _shared_budgets(fleet, session, launch):
        if budget.is_spent and holder is session:
            raise HydraError(f"{session.name} cannot go on: {budget.reason}. Give a higher {budget.flag}.")
        if budget.is_spent:
            raise HydraError(
                f"{session.name} cannot go on: it works for {holder.name}, and {budget.reason}."
                f" First respawn {holder.name} with a higher {budget.flag}."
            )


class Limiter:
    def __init__(self, session: TrackedSession, fleet: Fleet, mailbox: Mailbox) -> None:
        self._session = session
        self._fleet = fleet
        self._mailbox = mailbox

    async def run(self) -> None:
        await keep_looking(self._session, self._look, "limiting")

    async def _look(self) -> float:
        """Warns or stops the session if that is due. Returns how many seconds the next look can wait."""
        session = self._session
        if session.ended or session.row.wanted != "run":
            return math.inf
        for holder, budget in self._budgets():
            if budget.is_spent:
                self._stop(holder, budget)
                return math.inf
            # A warning to an agent at rest would start a turn, and spend more.
            key = f"warning:{session.id}:{budget.flag}:{budget.limit}"
            at_work = session.doing.activity == "working" or not session.observer.tells_activity
            is_due = budget.is_nearly_spent and at_work
            if is_due and self._mailbox.post_once(session, budget.warning, key):
                session.note("session.warned", f"warned that it is near its limit ({budget.flag})")
        return _CLOCK_CHECK if session.row.time_limit else math.inf

    def _budgets(self) -> Iterator[tuple[TrackedSession, Budget]]:
        session = self._session
        if limit := session.row.time_limit:
            yield session, Budget("phase_budget", time.time() - from_iso(session.created_at), limit)
        # A run applies its own limits to the sessions that were spawned for it, all together.
        in_a_run = session.row.run and not session.row.first_life
        yield from _shared_budgets(self._fleet, session, None if in_a_run else session.launch)

    def _stop(self, holder: TrackedSession, budget: Budget) -> None:
        for member in self._fleet.family(holder):
            if not member.ended and member.row.wanted != "stop":
                whose = "" if member is holder else f"it worked for {holder.name}, and "
                member.update_regardless(limit_reached=budget.flag if member is holder else None)
                self._fleet.stop(member, f"stopped: {whose}{budget.reason}")
        holder.note("session.limit_reached", budget.reason, limit=budget.flag)


def _shared_budgets(
    fleet: Fleet, session: TrackedSession, launch: LaunchSettings | None
) -> Iterator[tuple[TrackedSession, Budget]]:
    """Yields the session's budgets under `launch`, and its ancestors' budgets, each with its holder."""
    holder: TrackedSession | None = session
    while holder:
        if launch:
            yield from ((holder, each) for each in _spending(fleet, holder, launch))
        holder = fleet.get(holder.row.parent)
        launch = holder.launch if holder else None


def _spending(fleet: Fleet, session: TrackedSession, launch: LaunchSettings) -> list[Budget]:
    """Returns the budgets that `launch` sets, with what the session and its descendants have spent."""
    if not (launch.max_cost or launch.max_tokens):
        return []
    family = fleet.family(session)
    cost, tokens = sum(each.row.cost_usd or 0 for each in family), sum(each.tokens for each in family)
    return budgets(cost, tokens, launch.max_cost, launch.max_tokens)
