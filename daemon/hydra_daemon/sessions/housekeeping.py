"""Keeps the state directory from growing without end."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from hydra_daemon.errors import HydraError
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.times import iso

log = logging.getLogger(__name__)

ENDED_KEPT = 500
ENDED_KEPT_FOR = 30 * 86400


def tidy(fleet: Fleet) -> None:
    limit = fleet.config.current.log_limit_kb << 10
    for session in fleet:
        if session.launch and not session.ended:
            for kind in ("stderr", "debug"):
                with suppress(OSError):
                    cap_log(f"{session.files.root}/{session.life}.{kind}", limit)
    with fleet.store.transaction(durable=False):
        fleet.store.journal.prune()
        fleet.store.repeats.prune()
    _forget_old_sessions(fleet)


def cap_log(path: str, limit: int) -> None:
    """Moves the end of the log to `<path>.1` and empties it in place: its writer holds it open, appending."""
    if os.stat(path).st_size <= limit:
        return
    with open(path, "r+b") as file:
        file.seek(-limit, os.SEEK_END)
        kept = file.read()
        file.truncate(0)
    Path(f"{path}.1").write_bytes(kept)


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
