"""Waiting until sessions reach a state or an activity."""

from collections.abc import Sequence

import trio

from hydra_daemon.base.text import activity_in_words
from hydra_daemon.base.times import format_duration
from hydra_daemon.base.wakeup import at_most
from hydra_daemon.errors import HydraError, TimedOut
from hydra_daemon.sessions.session import TrackedSession


async def wait_for(
    sessions: list[TrackedSession], goals: Sequence[str], any_will_do: bool, seconds: float | None
) -> list[TrackedSession]:
    """Waits until all the sessions, or any, are in a state or an activity of `goals`. Returns those that are.

    Without goals, it waits for their end. It raises if an end makes that impossible, or when time is up.
    """
    reached: set[TrackedSession] = set()

    def has_reached(session: TrackedSession) -> bool:
        if not goals:
            return session.ended
        return session.state in goals or session.doing.activity in goals

    async def follow(session: TrackedSession) -> None:
        await session.wakeup.until(lambda: has_reached(session) or session.ended)
        if has_reached(session):
            reached.add(session)
        # With `any_will_do` the first success ends the wait, and without it the first failure does.
        if (session in reached) == any_will_do:
            nursery.cancel_scope.cancel()

    with at_most(seconds):
        async with trio.open_nursery() as nursery:
            for session in sessions:
                nursery.start_soon(follow, session)
    reached.update(filter(has_reached, sessions))
    missing = [session for session in sessions if session not in reached]
    if not missing or (any_will_do and reached):
        return [session for session in sessions if session in reached]
    ended = [session for session in missing if session.ended]
    if ended and (not any_will_do or ended == missing):
        raise HydraError(f"{ended[0].name} ended before it was {' or '.join(goals)}: {ended[0].end_reason()}")
    hint = "" if goals else " Without --for, it is the end that is waited for."
    raise TimedOut(f"After {format_duration(seconds or 0)}, {'; '.join(map(describe, missing))}.{hint}")


def describe(session: TrackedSession) -> str:
    """Returns a clause that says what the session is doing."""
    doing = session.doing
    if doing.activity == "unknown":
        return f"{session.name} is still {session.state}"
    return f"{session.name} {activity_in_words(doing.activity, doing.detail)}"
