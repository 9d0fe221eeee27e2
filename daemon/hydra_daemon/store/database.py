"""Opens the database and runs transactions.

Calls are synchronous: a transaction has no checkpoint in it, so no other task sees it half done.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hydra_daemon.errors import HydraError
from hydra_daemon.store.migrations import MIGRATIONS

T = TypeVar("T")


class StoreError(HydraError):
    pass


class Database:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path = path
        self.in_transaction = False
        self._on_commit: list[Callable[[], object]] = []
        self._on_rollback: list[Callable[[], object]] = []
        self._durable: bool | None = None
        with self._explained():
            mode = "ro" if read_only else "rwc"
            self._sql = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, isolation_level=None)
            version: int = self._sql.execute("PRAGMA user_version").fetchone()[0]
            if version > len(MIGRATIONS):
                raise StoreError(
                    f"{path} has schema version {version}, and this Hydra knows {len(MIGRATIONS)}."
                    " Upgrade Hydra."
                )
            if not read_only:
                self._sql.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;")
                # On macOS a plain fsync leaves the data in the drive's cache. Elsewhere this does nothing.
                self._sql.execute("PRAGMA fullfsync = ON")
                for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
                    self._sql.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")

    def close(self) -> None:
        self._sql.close()

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        self._require_whole_transaction()
        with self._explained():
            return self._sql.execute(statement, values)

    def execute_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._require_whole_transaction()
        with self._explained():
            self._sql.executemany(statement, rows)

    def rows(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            return self._sql.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        rows = self.rows(statement, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Joins the one that is open, if any.

        Every commit survives the daemon's death. A durable one, for what is acknowledged to someone,
        also waits for the disk and so survives the machine's.
        """
        if self.in_transaction:
            yield
            return
        if durable != self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")
        self.in_transaction = True
        effects, undoings = self._on_commit, self._on_rollback
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            for undo in reversed(undoings):
                undo()
            self._sql.rollback()
            raise
        finally:
            self.in_transaction = False
            self._on_commit, self._on_rollback = [], []
        for effect in effects:
            effect()

    def on_commit(self, callback: Callable[[], object]) -> None:
        """For an effect, which must not happen unless what calls for it is stored."""
        if self.in_transaction:
            self._on_commit.append(callback)
        else:
            callback()

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """For a change in memory. It is made at once, so that the rest of the transaction builds on it."""
        assert self.in_transaction
        self._on_rollback.append(undo)

    def remembered(self, name: str) -> str | None:
        value: str | None = self.value("SELECT value FROM meta WHERE name = ?", name)
        return value

    def remember(self, name: str, value: str) -> None:
        if self.remembered(name) != value:
            self.execute("REPLACE INTO meta VALUES (?, ?)", name, value)

    def _require_whole_transaction(self) -> None:
        """SQLite may have given it up at an error that a caller passed over. The rest is not stored alone."""
        if self.in_transaction and not self._sql.in_transaction:
            raise self._unusable("a transaction was cut short")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise _damaged(self.path, error) from None
            if isinstance(error, sqlite3.OperationalError):
                raise self._unusable(error) from None
            raise

    def _unusable(self, cause: object) -> StoreError:
        return StoreError(
            f"Cannot use {self.path}: {cause}. Nothing was stored. Check the free space on its disk."
        )


def dump(value: object) -> str:
    """As ASCII, because SQLite refuses a string with a lone surrogate."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def load(stored: str, kind: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(stored), kind)
    except (ValueError, msgspec.ValidationError) as error:  # SQLite has no checksums
        raise _damaged("hydra.db", error) from None


def _damaged(name: Path | str, error: Exception) -> StoreError:
    return StoreError(
        f"{name} is damaged ({error}). Agents keep running."
        " Run `hydra down`, restore it from a backup or move it aside, and run `hydra up`."
    )


def to_blob(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def from_blob(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass")
