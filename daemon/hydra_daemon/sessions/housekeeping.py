"""Keeps the state directory from growing without end."""

import logging
import os
import time
from contextlib import suppress

from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_shell.script import LIVES_KEPT

log = logging.getLogger(__name__)

ENDED_KEPT = 500
ENDED_KEPT_FOR = 30 * 86400

_CUT = b"[hydra] earlier lines were dropped\n"


def tidy(fleet: Fleet) -> None:
    limit = fleet.config.current.log_limit_kb << 10 or 1024
    for session in fleet:
        if session.launch:
            _cap_logs(session, limit)
    with fleet.store.transaction(durable=False):
        fleet.store.journal.prune()
        fleet.store.repeats.prune()
    _forget_old_sessions(fleet)


def cap_log(path: str, limit: int) -> None:
    """Keeps the newer half of the limit, in the same file: its writer holds it open, appending.

    The end is copied before anything is cut, so whoever looks for a marker there always finds it.
    """
    if os.stat(path).st_size <= limit:
        return
    with open(path, "r+b", buffering=0) as file:
        file.seek(-(limit // 2), os.SEEK_END)
        kept = file.read(limit // 2)
        size = os.pwrite(file.fileno(), _CUT + (kept.partition(b"\n")[2] or kept), 0)
        size += os.pwrite(file.fileno(), file.read(limit // 4), size)  # what was written meanwhile
        file.truncate(size)


def _cap_logs(session: TrackedSession, limit: int) -> None:
    """A life that has ended is looked at one last time."""
    lives = range(max(session.first_growing_log, session.life - LIVES_KEPT), session.life + 1)
    if session.ended and not lives:
        return
    for name in ("loop.log", *(f"{life}.{kind}" for life in lives for kind in ("stderr", "debug"))):
        with suppress(OSError):
            cap_log(f"{session.files.root}/{name}", limit)
    session.first_growing_log = session.life + session.ended


def _forget_old_sessions(fleet: Fleet) -> None:
    ended = sorted(
        (each for each in fleet if each.ended), key=lambda each: each.row.ended_at or "", reverse=True
    )
    too_old = iso(time.time() - ENDED_KEPT_FOR)
    for rank, session in enumerate(ended):
        if rank >= ENDED_KEPT or (session.row.ended_at or "") < too_old:
            try:
                fleet.remove(session)
            except HydraError as error:
                log.warning("Kept %s: %s", session.name, error)
