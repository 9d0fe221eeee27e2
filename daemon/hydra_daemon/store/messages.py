"""Threads, and each session's queue of messages that have yet to arrive."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from hydra_daemon.base.times import iso
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.model import Delivery, Message
from hydra_daemon.store.database import Database, dump, from_blob, load, to_blob
from hydra_daemon.store.sessions import SessionRow

HYDRA = "hydra"
"""The sender of what Hydra itself says."""
ID_PATTERN = r"m-[0-9a-f]{16}"

_COLUMNS = "id, seq, envelope, text, delivery, pending, sent_in, answer_of"
_NO_ANSWER = "answer_of IS NULL"
"""Released programs, and agents, would take a final answer for a reply."""
_PAGE_BYTES = 1 << 20


class _Envelope(msgspec.Struct):
    sender: str
    to: str | None
    at: str
    meta: dict[str, str]


@dataclass(frozen=True, slots=True)
class Stored:
    message: Message
    meta: dict[str, str]
    sent_in: str | None
    """Names the life or connection that it was last sent to."""


class MessageStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.wakeup = Wakeup()

    def add(
        self,
        thread: str,
        sender: str,
        text: str,
        *,
        recipient: str | None = None,
        to: str | None = None,
        meta: dict[str, str] | None = None,
    ) -> Message:
        """Queued for `recipient`, a session id; without one it only joins the thread."""
        message_id = f"m-{secrets.token_hex(8)}"
        envelope = _Envelope(sender, to, iso(), meta or {})
        delivery: Delivery | None = "queued" if recipient else None
        cursor = self._database.execute(
            "INSERT INTO messages (id, thread, recipient, delivery, pending, envelope, text)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            message_id,
            thread,
            recipient,
            delivery,
            bool(recipient),
            dump(envelope),
            to_blob(text),
        )
        self._database.on_commit(self.wakeup.announce)
        return Message(
            message_id, cursor.lastrowid or 0, sender, to, text, envelope.at, delivery, not recipient
        )

    def get(self, message_id: str) -> Message | None:
        found = self._select("id = ?", message_id) if message_id.isascii() else []
        return found[0].message if found else None

    def keep_answer(
        self, message_id: str, session: SessionRow, text: str, at: str, meta: dict[str, str]
    ) -> None:
        """One that is there already stays as it is, unless it has grown."""
        self._database.execute(
            "INSERT INTO messages (id, thread, pending, envelope, text, answer_of) VALUES (?, ?, 0, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET text = excluded.text WHERE length(excluded.text) > length(text)",
            *(
                message_id,
                session.thread_id,
                dump(_Envelope(session.name, None, at, meta)),
                to_blob(text),
                session.id,
            ),
        )
        self._database.on_commit(self.wakeup.announce)

    def answers_after(self, thread: str, session_id: str, seq: int) -> Iterator[Stored]:
        while found := self._select(
            "thread = ? AND answer_of = ? AND seq > ? ORDER BY seq LIMIT 20", thread, session_id, seq
        ):
            yield from found
            seq = found[-1].message.seq

    def last_answer(self, thread: str, session_id: str, *, with_words: bool) -> Message | None:
        condition = "thread = ? AND answer_of = ? AND length(text) >= ? ORDER BY seq DESC"
        return self._first(condition, thread, session_id, int(with_words))

    def reply_of(self, thread: str, sender: str, *, after: int | None = None) -> Message | None:
        """The first one after that `seq`, or else the latest."""
        condition = (
            f"thread = ? AND recipient IS NULL AND {_NO_ANSWER} AND json_extract(envelope, '$.sender') = ?"
        )
        order = "DESC" if after is None else "ASC"
        return self._first(f"{condition} AND seq > ? ORDER BY seq {order}", thread, sender, after or 0)

    def thread(self, thread: str, after: int, limit: int, *, answers: bool = False) -> list[Message]:
        """May return fewer than `limit`, to fit a frame."""
        which = f"({_NO_ANSWER} OR length(text))" if answers else _NO_ANSWER
        found = self._select(f"thread = ? AND {which} AND seq > ? ORDER BY seq LIMIT ?", thread, after, limit)
        return [stored.message for stored in found]

    def latest(self, thread: str, limit: int) -> list[Message]:
        found = self._select(f"thread = ? AND {_NO_ANSWER} ORDER BY seq DESC LIMIT ?", thread, limit)
        return [stored.message for stored in reversed(found)]

    def latest_to(self, thread: str, recipient: str) -> Message | None:
        """The last one that was handed to the recipient."""
        found = self._select(
            "thread = ? AND recipient = ? AND delivery IN ('sent', 'received') ORDER BY seq DESC LIMIT 1",
            thread,
            recipient,
        )
        return found[0].message if found else None

    def before(self, thread: str, seq: int, limit: int) -> list[Message]:
        found = self._select(
            f"thread = ? AND {_NO_ANSWER} AND seq < ? ORDER BY seq DESC LIMIT ?", thread, seq, limit
        )
        return [stored.message for stored in reversed(found)]

    def count_from(self, sender_id: str, thread: str, recipient: str, since: str) -> int:
        """How many one session has sent another."""
        count: int = self._database.value(
            "SELECT count(*) FROM messages WHERE thread = ? AND recipient = ?"
            " AND json_extract(envelope, '$.meta.from_session') = ? AND json_extract(envelope, '$.at') > ?",
            thread,
            recipient,
            sender_id,
            since,
        )
        return count

    def recipient_of(self, message_id: str) -> str | None:
        recipient: str | None = self._database.value(
            "SELECT recipient FROM messages WHERE id = ?", message_id
        )
        return recipient

    def pending(self, recipient: str, limit: int) -> list[Stored]:
        return self._select("recipient = ? AND pending ORDER BY seq LIMIT ?", recipient, limit)

    def pending_ids(self, recipient: str) -> list[str]:
        rows = self._database.rows("SELECT id FROM messages WHERE recipient = ? AND pending", recipient)
        return [message_id for (message_id,) in rows]

    def pending_count(self, recipient: str) -> int:
        return int(
            self._database.value("SELECT count(*) FROM messages WHERE recipient = ? AND pending", recipient)
        )

    def mark(
        self, recipient: str, ids: Iterable[str], delivery: Delivery, awaited_in: str | None = None
    ) -> None:
        """Only a pending message changes. It stays pending if its receipt is `awaited_in` some life."""
        with self._database.transaction(durable=False):
            for message_id in ids:
                self._database.execute(
                    "UPDATE messages SET delivery = ?, pending = ?, sent_in = ?"
                    " WHERE id = ? AND recipient = ? AND pending",
                    delivery,
                    awaited_in is not None,
                    awaited_in,
                    message_id,
                    recipient,
                )
            self._database.on_commit(self.wakeup.announce)

    def delete_thread(self, thread: str) -> None:
        self._database.execute("DELETE FROM messages WHERE thread = ?", thread)

    def _first(self, condition: str, *values: object) -> Message | None:
        return next((each.message for each in self._select(f"{condition} LIMIT 1", *values)), None)

    def _select(self, condition: str, *values: object) -> list[Stored]:
        found: list[Stored] = []
        size = 0
        cursor = self._database.execute(f"SELECT {_COLUMNS} FROM messages WHERE {condition}", *values)
        for row in cursor:
            size += len(row[3])
            if found and size > _PAGE_BYTES:
                break
            found.append(_stored(*row))
        cursor.close()
        return found


def _stored(
    message_id: str,
    seq: int,
    envelope: str,
    text: bytes,
    delivery: Any,
    pending: int,
    sent_in: str | None,
    answer_of: str | None,
) -> Stored:
    cover = load(envelope, _Envelope)
    message = Message(
        message_id,
        seq,
        cover.sender,
        cover.to,
        from_blob(text),
        cover.at,
        delivery,
        not pending,
        answer_of is not None,
    )
    return Stored(message, cover.meta, sent_in)
