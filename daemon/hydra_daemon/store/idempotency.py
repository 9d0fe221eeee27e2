"""Lets a request be sent twice and still be carried out once.

A client may give an idempotency key, which is stored with the ids of what the request made, and a second
request with that key is refused. An agent's tool call is known by its id, and a repeat gets the stored
result.
"""

import json
import time
from typing import Any

from hydra_daemon.errors import UsageError
from hydra_daemon.store.database import Database, dump, from_blob, to_blob

KEYS_KEPT_FOR = 7 * 86400
CALLS_KEPT_FOR = 86400


class IdempotencyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def look_up(self, key: str) -> dict[str, Any] | None:
        """Returns what the first request with this key made, or None if the key is unused."""
        stored = self._database.value("SELECT data FROM keys WHERE key = ?", to_blob(key))
        return json.loads(stored) if stored else None

    def refuse_if_used(self, key: str | None) -> None:
        if key is not None and (first := self.look_up(key)):
            id_fields = ("messageId", "runId", "taskId", "sessionId", "revision")
            made = next(first[each] for each in id_fields if each in first)
            raise UsageError(
                f"The idempotency key {key!r} was already used, for {made}. Nothing was done again."
            )

    def claim(self, key: str | None, **result: str) -> None:
        """Marks the key as used, or refuses a used one. Call it in the transaction that stores the result."""
        if key is not None:
            self.refuse_if_used(key)
            self._database.execute(
                "INSERT INTO keys VALUES (?, ?, ?)", to_blob(key), time.time(), dump(result)
            )

    def clear(self, key: str) -> bool:
        """Frees the key for another request. Returns whether it had been used."""
        return self._database.execute("DELETE FROM keys WHERE key = ?", to_blob(key)).rowcount > 0

    def result_of(self, session_id: str, call_id: str) -> str | None:
        """Returns the stored result of a session's tool call, or None if it has not been carried out."""
        stored = self._database.value(
            "SELECT result FROM tool_calls WHERE session = ? AND id = ?", session_id, to_blob(call_id)
        )
        return None if stored is None else from_blob(stored)

    def keep_result(self, session_id: str, call_id: str, result: str) -> None:
        self._database.execute(
            "REPLACE INTO tool_calls VALUES (?, ?, ?, ?)",
            session_id,
            to_blob(call_id),
            time.time(),
            to_blob(result),
        )

    def prune(self) -> None:
        self._database.execute("DELETE FROM keys WHERE at < ?", time.time() - KEYS_KEPT_FOR)
        self._database.execute("DELETE FROM tool_calls WHERE at < ?", time.time() - CALLS_KEPT_FOR)
