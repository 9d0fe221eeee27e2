"""Landings that are under way."""

from typing import Literal

import msgspec

from hydra_daemon.store.database import Database, dump, load
from hydra_daemon.store.worktrees import Worktree


class Landing(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    id: str = ""
    name: str
    run: str | None
    worktree: Worktree
    """Where the work was done, which says how to set up another like it."""
    inner: str
    """The way from the repository's root to where the check runs."""
    commit: str
    into: str
    squash: bool = False
    message: str = ""
    check: str | None = None
    passed_tree: str | None = None
    """One on which that check has passed."""
    candidate: str | None = None
    """What the branch is being moved to."""

    @property
    def git_dir(self) -> str:
        return self.worktree.git_dir


class LandingStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Landing]:
        return [load(data, Landing) for (data,) in self._database.rows("SELECT data FROM landings")]

    def save(self, landing: Landing) -> None:
        with self._database.transaction():
            self._database.execute("REPLACE INTO landings VALUES (?, ?)", landing.id, dump(landing))

    def delete(self, landing_id: str) -> None:
        self._database.execute("DELETE FROM landings WHERE id = ?", landing_id)
