"""Rebuilds sessions from their directories, for a database that was moved aside or restored from a backup.

Each launch first leaves a copy of the session's settings beside its loop. Nothing else needs keeping:
adoption reads from the ledger and the file `launch` whether the session runs, has ended or was stopped.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.store.database import dump
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles

log = logging.getLogger(__name__)

_FILE = "session.json"


class _Copy(msgspec.Struct):
    v: Literal[1]
    row: SessionRow
    launch: LaunchSettings


def keep_copy(files: SessionFiles, row: SessionRow, launch: LaunchSettings) -> None:
    """Writes the copy. This comes before the loop starts, so that no agent ever runs without one."""
    files.replace(_FILE, dump(_Copy(1, row, launch)).encode())


def drop_copy(files: SessionFiles) -> None:
    """Deletes the copy ahead of its directory, so that a half-removed directory brings no session back."""
    with suppress(OSError):
        files.remove(_FILE)


def rebuild_sessions(store: Store, sessions: Path) -> None:
    """Stores each session that the database lacks, or knows only as it was before a respawn."""
    stored = {row.id: row for row, _ in store.sessions.all()}
    found = filter(None, map(_read, sessions.glob(f"*/{_FILE}")))
    # They are stored in the order of their launches, since a name belongs to its latest holder.
    for _, copy in sorted(found, key=lambda each: each[0]):
        known = stored.get(copy.row.id)
        if known and known.first_life >= copy.row.first_life:
            continue
        row = replace(copy.row, run=known.run if known else None)  # Its run was lost with the database.
        with store.transaction(durable=False):
            store.sessions.save(row, copy.launch)
            text = "rebuilt from its directory; messages and runs that the database lacks are lost"
            store.journal.add("session.salvaged", text, session=row.name, session_id=row.id)


def _read(path: Path) -> tuple[int, _Copy] | None:
    """Returns when the copy was written and what it holds, or None if it cannot be used."""
    try:
        written_at, copy = path.stat().st_mtime_ns, msgspec.convert(json.loads(path.read_bytes()), _Copy)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        log.warning("Passed over %s: %s", path, error)
        return None
    # A copied directory still describes the original, whose agent must not be adopted twice.
    return (written_at, copy) if copy.row.id == path.parent.name else None
