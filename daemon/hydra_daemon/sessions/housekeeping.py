"""Keeps the state directory from growing without end: caps logs, and drops old records and sessions."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.store import Store
from hydra_shell.script import LIVES_KEPT

log = logging.getLogger(__name__)

ENDED_KEPT = 500
ENDED_KEPT_FOR = 30 * 86400

_CUT_NOTICE = b"[hydra] earlier lines were dropped\n"


class Housekeeper:
    """Does the housekeeping. An ended session for which `is_needed` holds is never removed."""

    def __init__(
        self, fleet: Fleet, store: Store, config: LiveConfig, is_needed: Callable[[TrackedSession], bool]
    ) -> None:
        self._is_needed = is_needed
        self._fleet = fleet
        self._store = store
        self._config = config
        self._first_growing_log = WeakKeyDictionary[TrackedSession, int]()
        """For each session, the first life whose logs may still grow. Earlier ones are capped for good."""

    async def tidy(self) -> None:
        """Does one round of housekeeping."""
        limit = (self._config.current.log_limit_kb << 10) or 1024
        logs = [path for session in self._fleet if session.launch for path in self._growing_logs(session)]
        if logs:
            await trio.to_thread.run_sync(_cap_logs, logs, limit)
        with self._store.transaction(durable=False):
            self._store.journal.prune()
            self._store.idempotency.prune()
        await self._forget_old_sessions()

    def _growing_logs(self, session: TrackedSession) -> list[str]:
        """Returns the logs that may have grown. Those of a life that has ended are returned one last time."""
        first = max(self._first_growing_log.get(session, 0), session.life - LIVES_KEPT)
        lives = range(first, session.life + 1)
        if session.ended and not lives:
            return []
        self._first_growing_log[session] = session.life + session.ended
        names = ("loop.log", *(f"{life}.{kind}" for life in lives for kind in ("stderr", "debug")))
        return [f"{session.files.root}/{name}" for name in names]

    async def _forget_old_sessions(self) -> None:
        ended = [
            (each, each.row.ended_at or "")
            for each in self._fleet
            if each.ended and not self._is_needed(each)
        ]
        ended.sort(key=lambda each: each[1], reverse=True)
        too_old = iso(time.time() - ENDED_KEPT_FOR)
        for rank, (session, ended_at) in enumerate(ended):
            # While an earlier removal was awaited, this session may have been removed or respawned.
            untouched = self._fleet.get(session.id) and (session.row.ended_at or "") == ended_at
            if untouched and (rank >= ENDED_KEPT or ended_at < too_old):
                try:
                    await self._fleet.remove(session, durable=False)
                except HydraError as error:
                    log.warning("Kept %s: %s", session.name, error)


def _cap_logs(paths: list[str], limit: int) -> None:
    for path in paths:
        with suppress(OSError):
            cap_log(path, limit)


def cap_log(path: str, limit: int) -> None:
    """Cuts a log that is over `limit` bytes down to its last half of that limit.

    The cut is made in the same file, since its writer holds it open and appends. The end is copied before
    anything is cut, so whoever looks for a marker there always finds it.
    """
    if os.stat(path).st_size <= limit:
        return
    with open(path, "r+b", buffering=0) as file:
        file.seek(-(limit // 2), os.SEEK_END)
        kept = file.read(limit // 2)
        size = os.pwrite(file.fileno(), _CUT_NOTICE + (kept.partition(b"\n")[2] or kept), 0)
        size += os.pwrite(file.fileno(), file.read(limit // 4), size)  # This came meanwhile.
        file.truncate(size)
