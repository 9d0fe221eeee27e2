"""Agents' questions, open and settled."""

from typing import Any, Literal

import msgspec

from hydra_daemon.model import Question
from hydra_daemon.store.database import Database, dump, load

SETTLED_KEPT = 100
"""For each session."""


class StoredQuestion(msgspec.Struct, frozen=True):
    version: Literal[1]
    question: Question
    key: str
    """By which the agent's kind knows it."""
    buttons: dict[str, tuple[str, dict[str, Any]]] = {}
    """From the secret of each on a phone to its label and its reply."""
    topic: str = ""
    """A digest of the address that its buttons are for."""
    phone: Literal["perhaps", "yes"] | None = None
    """Whether its message is there."""

    @property
    def is_live(self) -> bool:
        return self.question.status == "open" or self.phone is not None


class QuestionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def live(self) -> list[StoredQuestion]:
        rows = self._database.rows("SELECT data FROM questions WHERE live ORDER BY seq")
        return [load(data, StoredQuestion) for (data,) in rows]

    def get(self, question_id: str) -> StoredQuestion | None:
        query = "SELECT data FROM questions WHERE id = ?"
        data = self._database.value(query, question_id) if question_id.isascii() else None
        return load(data, StoredQuestion) if data else None

    def latest_of(self, session_id: str) -> StoredQuestion | None:
        data = self._database.value(
            "SELECT data FROM questions WHERE session = ? ORDER BY seq DESC", session_id
        )
        return load(data, StoredQuestion) if data else None

    def save(self, stored: StoredQuestion) -> None:
        session = stored.question.session_id
        self._database.execute(
            "INSERT INTO questions (id, session, live, data) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET live = excluded.live, data = excluded.data",
            *(stored.question.question_id, session, stored.is_live, dump(stored)),
        )
        self._database.execute(
            "DELETE FROM questions WHERE seq IN"
            " (SELECT seq FROM questions WHERE session = ? AND NOT live ORDER BY seq DESC LIMIT -1 OFFSET ?)",
            *(session, SETTLED_KEPT),
        )

    def delete(self, question_id: str) -> None:
        self._database.execute("DELETE FROM questions WHERE id = ?", question_id)

    def delete_settled_of(self, session_id: str) -> None:
        """One that is still on a phone stays until it has been taken down."""
        self._database.execute("DELETE FROM questions WHERE session = ? AND NOT live", session_id)
