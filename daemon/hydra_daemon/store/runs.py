"""Stores runs. A run's record is opaque JSON here: runs/record.py defines it.

A run can be many megabytes, and is saved at each step. So the text of a long turn is stored once, apart from
the record. A run that has ended also has a *brief*, a summary that is all that a list reads. A run's `seq` is
its place in the order of creation, and is its row id.
"""

from collections.abc import Iterator, Mapping

from hydra_daemon.run_model import RunBrief
from hydra_daemon.store.database import Database, dump, from_blob, load, to_blob

ENDED_RUNS_KEPT = 10_000


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, run_id: str, seq: int, record: object) -> None:
        self._database.execute(
            "REPLACE INTO runs (rowid, id, data) VALUES (?, ?, ?)", seq, run_id, dump(record)
        )

    def keep_long_turns(self, seq: int, contents: Mapping[int, str]) -> None:
        """Stores each turn's text, given by the turn's number, unless it is stored already."""
        kept = {turn for (turn,) in self._database.rows("SELECT turn FROM long_turns WHERE run = ?", seq)}
        for turn in contents.keys() - kept:
            self._database.execute(
                "INSERT INTO long_turns VALUES (?, ?, ?)", seq, turn, to_blob(contents[turn])
            )

    def long_turns(self, seq: int) -> dict[int, str]:
        rows = self._database.rows("SELECT turn, content FROM long_turns WHERE run = ?", seq)
        return {turn: from_blob(content) for turn, content in rows}

    def mark_ended(self, brief: RunBrief) -> None:
        self._database.execute("REPLACE INTO ended_runs VALUES (?, ?)", brief.seq, dump(brief))

    def mark_continued(self, seq: int) -> None:
        self._database.execute("DELETE FROM ended_runs WHERE seq = ?", seq)

    def hold_name(self, name: str, run_id: str) -> None:
        """Reserves the name for the run, until the run is deleted or another run is given that name."""
        self._database.execute("REPLACE INTO run_names VALUES (?, ?)", name, run_id)

    def named(self, name: str) -> str | None:
        """Returns the id of the run that has the name."""
        query = "SELECT id FROM run_names WHERE name = ?"
        found: str | None = self._database.value(query, name) if name.isascii() else None
        return found

    def name_of(self, run_id: str) -> str | None:
        name: str | None = self._database.value("SELECT name FROM run_names WHERE id = ?", run_id)
        return name

    def names(self) -> list[str]:
        return [name for (name,) in self._database.rows("SELECT name FROM run_names")]

    def ids(self) -> Iterator[str]:
        yield from (run_id for (run_id,) in self._database.rows("SELECT id FROM runs"))

    def delete(self, run_id: str, seq: int) -> None:
        with self._database.transaction(durable=False):
            self._database.execute("DELETE FROM runs WHERE rowid = ?", seq)
            self._database.execute("DELETE FROM long_turns WHERE run = ?", seq)
            self._database.execute("DELETE FROM ended_runs WHERE seq = ?", seq)
            self._database.execute("DELETE FROM run_names WHERE id = ?", run_id)

    def get(self, run_id: str) -> str | None:
        """Returns the run's record as JSON, or None if there is no such run."""
        if not run_id.isascii():
            return None
        stored: str | None = self._database.value("SELECT data FROM runs WHERE id = ?", run_id)
        return stored

    def unfinished(self) -> Iterator[str]:
        """Yields the records of the runs that are not marked as ended, oldest first."""
        unmarked = "SELECT rowid FROM runs WHERE rowid NOT IN (SELECT seq FROM ended_runs)"
        for (seq,) in sorted(self._database.rows(unmarked)):
            yield self._database.value("SELECT data FROM runs WHERE rowid = ?", seq)

    def after(self, seq: int) -> Iterator[str]:
        """Yields the records of the runs after `seq`, oldest first.

        Each is read only when it is asked for.
        """
        while rows := self._database.rows(
            "SELECT rowid, data FROM runs WHERE rowid > ? ORDER BY rowid LIMIT 1", seq
        ):
            seq, data = rows[0]
            yield data

    def ended_before(self, seq: int, limit: int) -> list[RunBrief]:
        """Returns the briefs of the latest `limit` ended runs before `seq`, oldest first."""
        query = "SELECT brief FROM ended_runs WHERE seq < ? ORDER BY seq DESC LIMIT ?"
        return [load(brief, RunBrief) for (brief,) in reversed(self._database.rows(query, seq, limit))]

    def count_ended_before(self, seq: int) -> int:
        count: int = self._database.value("SELECT count(*) FROM ended_runs WHERE seq < ?", seq)
        return count

    def next_to_prune(self) -> str | None:
        """Returns the id of an ended run that is too old to be kept."""
        query = "SELECT brief FROM ended_runs ORDER BY seq DESC LIMIT 1 OFFSET ?"
        stored = self._database.value(query, ENDED_RUNS_KEPT)
        return load(stored, RunBrief).run_id if stored else None
