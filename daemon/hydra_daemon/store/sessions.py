"""Stores sessions, their launch settings, and the exits that say how each of their lives ended."""

import msgspec

from hydra_daemon.model import Exit, Figure, State, Wanted
from hydra_daemon.store.database import Database, dump, load

EXITS_KEPT = 200


class SessionRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is stored of a session. A *life* is one run of its agent's process, and lives count from 0."""

    id: str
    name: str
    role: str
    thread_id: str
    created_at: str
    token: str = ""
    """The secret with which the session's bridge proves who it is."""
    cwd: str | None = None
    worktree: str | None = None
    """The path of the worktree that the session works in, which other sessions may share."""
    worktree_id: str | None = None
    """The id of the change that has that worktree."""
    description: str | None = None
    wanted: Wanted = "run"
    """What was last asked of the session, which it may not have reached yet."""
    stop_reason: str = ""
    first_life: int = 0
    """The first life since someone asked for a start. How earlier ones ended decides nothing."""
    announced_life: int = -1
    """The last life whose start is in the journal."""
    announced_sweeps: int = 0
    """How many of the ledger's sweeps, which end the processes that a life left, are in the journal."""
    ended: State | None = None
    """The state in which the session ended, or None while it has not."""
    ended_at: str | None = None
    generation: int = 0
    """A count that each connect and disconnect of the bridge raises, so that a stale probe can be dropped."""
    had_bridge: bool = False
    """Whether a bridge has connected for the session, so that one is expected again."""
    conversation: str | None = None
    parent: str | None = None
    """The id of the session whose agent spawned this one."""
    run: str | None = None
    """The id of the run that the session was spawned for."""
    task: str | None = None
    """The name of that run's task."""
    guest: bool = False
    """Whether the session was spawned for a role in a run other than the owner's."""
    tokens: dict[str, int] = msgspec.field(default_factory=dict)
    """The tokens that the agent has used in each transcript, by that transcript's `identity`."""
    cost_usd: float | None = None
    context_percent: float | None = None
    partial: tuple[Figure, ...] = ()
    """The figures that are known to be too low."""
    last_answer: str | None = None
    """The beginning of the agent's latest answer."""
    transcript: str | None = None
    """The path of the agent's transcript."""
    denials: int = 0
    """How many of the agent's denied tool calls are in the journal."""
    restored_at: str | None = None
    """When the session was started again after a reboot. The end of its next turn clears this."""
    time_limit: float | None = None
    """How many seconds after its creation the session is stopped. A respawn lifts the limit."""
    limit_reached: str | None = None
    """The flag of the limit that stopped the session."""
    needs_respawn: str | None = None
    """What the loop that an older Hydra launched cannot do. The next launch clears this."""


class SessionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[tuple[SessionRow, str | None]]:
        """Returns every session, oldest first, with its launch settings as JSON. An external one has none."""
        rows = self._database.rows("SELECT data, launch FROM sessions ORDER BY rowid")
        return [(load(data, SessionRow), launch) for data, launch in rows]

    def save(self, row: SessionRow, launch: object = None) -> None:
        """Stores the row. Without `launch`, the launch settings that are stored stay as they are."""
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
        """Returns the session's latest exits, oldest first."""
        rows = self._database.rows(
            "SELECT data FROM exits WHERE session = ? ORDER BY life DESC LIMIT ?", session_id, latest
        )
        return [load(data, Exit) for (data,) in reversed(rows)]
