"""Stored runs. What a record holds is the runner's business, apart from its `ended_at`."""

from collections.abc import Iterator

from hydra_daemon.store.database import Database, dump


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, run_id: str, seq: int, record: object) -> None:
        self._database.execute(
            "REPLACE INTO runs (rowid, id, data) VALUES (?, ?, ?)", seq, run_id, dump(record)
        )

    def get(self, run_id: str) -> str | None:
        if not run_id.isascii():
            return None
        stored: str | None = self._database.value("SELECT data FROM runs WHERE id = ?", run_id)
        return stored

    def unfinished(self) -> list[str]:
        rows = self._database.rows("SELECT data FROM runs WHERE json_extract(data, '$.ended_at') IS NULL")
        return [data for (data,) in rows]

    def after(self, seq: int) -> Iterator[str]:
        """Oldest first, and read only as far as they are asked for."""
        while rows := self._database.rows(
            "SELECT rowid, data FROM runs WHERE rowid > ? ORDER BY rowid LIMIT 1", seq
        ):
            seq, data = rows[0]
            yield data
