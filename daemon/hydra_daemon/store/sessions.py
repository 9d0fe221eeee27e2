"""Stored sessions and their exits."""

import msgspec

from hydra_daemon.model import Exit, Figure, State, Wanted
from hydra_daemon.store.database import Database, dump, load

EXITS_KEPT = 200


class SessionRow(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    role: str
    thread_id: str
    created_at: str
    token: str = ""
    cwd: str | None = None
    worktree: str | None = None
    """The path of the one that it works in, which others may share."""
    worktree_id: str | None = None
    """The id of the change that has that worktree."""
    description: str | None = None
    wanted: Wanted = "run"
    stop_reason: str = ""
    first_life: int = 0
    """The first life since someone asked for a start. How earlier ones ended decides nothing."""
    announced_life: int = -1
    """The last one whose start is in the journal."""
    announced_sweeps: int = 0
    ended: State | None = None
    ended_at: str | None = None
    generation: int = 0
    had_bridge: bool = False
    conversation: str | None = None
    parent: str | None = None
    run: str | None = None
    """The run that it was spawned for."""
    task: str | None = None
    """The name of that run's task."""
    guest: bool = False
    tokens: dict[str, int] = msgspec.field(default_factory=dict)
    """By conversation."""
    cost_usd: float | None = None
    context_percent: float | None = None
    partial: tuple[Figure, ...] = ()
    last_answer: str | None = None
    """Its beginning."""
    transcript: str | None = None
    denials: int = 0
    """How many are in the journal."""
    restored_at: str | None = None
    time_limit: float | None = None
    """In seconds from its creation, until a respawn."""
    limit_reached: str | None = None
    """The flag of the limit that stopped it."""
    needs_respawn: str | None = None
    """What the loop that an older Hydra launched cannot do. The next launch clears this."""


class SessionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[tuple[SessionRow, str | None]]:
        """Oldest first, each with its launch settings as they were stored; an external session has none."""
        rows = self._database.rows("SELECT data, launch FROM sessions ORDER BY rowid")
        return [(load(data, SessionRow), launch) for data, launch in rows]

    def save(self, row: SessionRow, launch: object = None) -> None:
        self._database.execute(
            "INSERT INTO sessions VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET data = excluded.data, launch = coalesce(excluded.launch, launch)",
            row.id,
            dump(row),
            None if launch is None else dump(launch),
        )

    def delete(self, session_id: str) -> None:
        self._database.execute("DELETE FROM sessions WHERE id = ?", session_id)

    def add_exit(self, session_id: str, exit: Exit) -> None:
        self._database.execute(
            "INSERT OR IGNORE INTO exits VALUES (?, ?, ?)", session_id, exit.life, dump(exit)
        )
        self._database.execute(
            "DELETE FROM exits WHERE session = ? AND life <= ?", session_id, exit.life - EXITS_KEPT
        )

    def exits(self, session_id: str, latest: int = EXITS_KEPT) -> list[Exit]:
        """Oldest first."""
        rows = self._database.rows(
            "SELECT data FROM exits WHERE session = ? ORDER BY life DESC LIMIT ?", session_id, latest
        )
        return [load(data, Exit) for (data,) in reversed(rows)]
