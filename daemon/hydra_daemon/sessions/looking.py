"""The loop of a task that serves a session."""

from collections.abc import Awaitable, Callable

import trio

from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.containment import contained

_AFTER_A_FAULT = 1.0


async def keep_looking(session: TrackedSession, look: Callable[[], Awaitable[float]], what: str) -> None:
    """`look` returns how long the next can wait if the session does not change. A fault costs one look."""
    while True:
        changed = session.wakeup.upcoming()
        pause = None
        with contained(f"{what} {session.name}"):
            pause = await look()
        if pause is None:
            changed, pause = trio.Event(), _AFTER_A_FAULT
        with trio.move_on_after(pause):
            await changed.wait()
