"""The loop of a task that serves a session."""

import logging
from collections.abc import Awaitable, Callable

import trio

from hydra_daemon.sessions.session import TrackedSession

log = logging.getLogger(__name__)

_AFTER_A_FAULT = 1.0


async def keep_looking(session: TrackedSession, look: Callable[[], Awaitable[float]], what: str) -> None:
    """`look` returns how long the next can wait if the session does not change. A fault costs one look."""
    while True:
        changed = session.changes.upcoming()
        try:
            pause = await look()
        except Exception:
            log.exception("A fault in %s %s", what, session.name)
            changed, pause = trio.Event(), _AFTER_A_FAULT
        with trio.move_on_after(pause):
            await changed.wait()
