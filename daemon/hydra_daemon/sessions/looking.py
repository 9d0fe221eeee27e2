"""Repeats a job for one session, whenever the session changes or the job's own pause is over."""

from collections.abc import Awaitable, Callable

import trio

from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.containment import contained

_PAUSE_AFTER_A_FAULT = 1.0


async def keep_looking(session: TrackedSession, look: Callable[[], Awaitable[float]], what: str) -> None:
    """Calls `look` for ever. It returns how many seconds may pass before the next call if nothing changes.

    A fault is logged, with `what` as the name of the job, and the next call comes a second later.
    """
    while True:
        changed = session.wakeup.upcoming()
        pause = None
        with contained(f"{what} {session.name}"):
            pause = await look()
        if pause is None:
            changed, pause = trio.Event(), _PAUSE_AFTER_A_FAULT
        with trio.move_on_after(pause):
            await changed.wait()
