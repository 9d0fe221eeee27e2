"""Stores the questions that agents ask, both open and settled."""

from typing import Any, Literal

import msgspec

from hydra_daemon.model import Question
from hydra_daemon.store.database import Database, dump, load

SETTLED_KEPT = 100
"""This many settled questions are kept for each session."""


class StoredQuestion(msgspec.Struct, frozen=True):
    """A question, with what is needed to answer the agent and to show the question on a phone."""

    version: Literal[1]
    question: Question
    key: str
    """The key by which the agent's `Kind` identifies the question."""
    buttons: dict[str, tuple[str, dict[str, Any]]] = {}
    """The label and the reply of each button on the phone, by the button's secret."""
    topic: str = ""
    """A digest of the ntfy address that the buttons were made for."""
    phone: Literal["perhaps", "yes"] | None = None
    """Whether the question is on the phone. It is "perhaps" from when it is sent until that is confirmed."""

    @property
    def is_live(self) -> bool:
        """Whether there is still work to do: the question is open, or has yet to be taken off the phone."""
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
        """Stores the question, and deletes its session's oldest settled questions beyond `SETTLED_KEPT`."""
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
        """Deletes a session's settled questions, except any that have yet to be taken off the phone."""
        self._database.execute("DELETE FROM questions WHERE session = ? AND NOT live", session_id)
