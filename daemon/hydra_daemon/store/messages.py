"""Stores messages. One table serves as every thread, and as every session's queue.

Each message belongs to a thread, and `seq` gives their order. A message with a recipient is *pending* until
its delivery needs nothing more. One without a recipient is only there to be read, as an agent's reply is. The
same table keeps *answers*: the last words of each of an agent's turns, taken from its transcript.
"""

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
"""The sender's name on the messages that Hydra itself writes."""
ID_PATTERN = r"m-[0-9a-f]{16}"

_COLUMNS = "id, seq, envelope, text, delivery, pending, sent_in, answer_of"
_NOT_AN_ANSWER = "answer_of IS NULL"
"""Most queries leave answers out, since clients and agents would take an answer for a reply."""
_PAGE_BYTES = 1 << 20


class _Envelope(msgspec.Struct):
    sender: str
    to: str | None
    at: str
    meta: dict[str, str]


@dataclass(frozen=True, slots=True)
class StoredMessage:
    """A message, with the fields that only its delivery needs."""

    message: Message
    meta: dict[str, str]
    sent_in: str | None
    """The epoch under which the message was last sent: the life, connection or queue that it went to."""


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
        """Adds a message to the thread, and queues it for `recipient`, a session's id, if one is given.

        `to` is the addressee's name as readers of the thread see it.
        """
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
        """Stores an answer of the session's. One that is stored already is changed only if its text grew."""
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

    def answers_after(self, thread: str, session_id: str, seq: int) -> Iterator[StoredMessage]:
        while found := self._select(
            "thread = ? AND answer_of = ? AND seq > ? ORDER BY seq LIMIT 20", thread, session_id, seq
        ):
            yield from found
            seq = found[-1].message.seq

    def last_answer(self, thread: str, session_id: str, *, non_empty: bool) -> Message | None:
        """Returns the session's latest answer or, with `non_empty`, its latest one that has any text."""
        condition = "thread = ? AND answer_of = ? AND length(text) >= ? ORDER BY seq DESC"
        return self._first(condition, thread, session_id, int(non_empty))

    def reply_of(self, thread: str, sender: str, *, after: int | None = None) -> Message | None:
        """Returns the sender's first reply after the `seq` given as `after`, or without it their latest."""
        is_a_reply = f"recipient IS NULL AND {_NOT_AN_ANSWER}"
        condition = f"thread = ? AND {is_a_reply} AND json_extract(envelope, '$.sender') = ?"
        order = "DESC" if after is None else "ASC"
        return self._first(f"{condition} AND seq > ? ORDER BY seq {order}", thread, sender, after or 0)

    def thread(self, thread: str, after: int, limit: int, *, answers: bool = False) -> list[Message]:
        """Returns the thread's messages after the `seq` given as `after`, oldest first.

        It may return fewer than `limit`, so that they fit in a frame. `answers` adds the answers that have
        text.
        """
        which = f"({_NOT_AN_ANSWER} OR length(text))" if answers else _NOT_AN_ANSWER
        found = self._select(f"thread = ? AND {which} AND seq > ? ORDER BY seq LIMIT ?", thread, after, limit)
        return [stored.message for stored in found]

    def latest(self, thread: str, limit: int) -> list[Message]:
        found = self._select(f"thread = ? AND {_NOT_AN_ANSWER} ORDER BY seq DESC LIMIT ?", thread, limit)
        return [stored.message for stored in reversed(found)]

    def latest_to(self, thread: str, recipient: str) -> Message | None:
        """Returns the last message that was handed to the recipient."""
        found = self._select(
            "thread = ? AND recipient = ? AND delivery IN ('sent', 'received') ORDER BY seq DESC LIMIT 1",
            thread,
            recipient,
        )
        return found[0].message if found else None

    def before(self, thread: str, seq: int, limit: int) -> list[Message]:
        found = self._select(
            f"thread = ? AND {_NOT_AN_ANSWER} AND seq < ? ORDER BY seq DESC LIMIT ?", thread, seq, limit
        )
        return [stored.message for stored in reversed(found)]

    def count_from(self, sender_id: str, thread: str, recipient: str, since: str) -> int:
        """Returns how many messages one session has sent to another since the given time."""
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

    def pending(self, recipient: str, limit: int) -> list[StoredMessage]:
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
        """Sets the delivery state of those of the messages that are still pending.

        `awaited_in` is the epoch that owes a receipt for them. With it they stay pending, and without it they
        do not.
        """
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

    def _select(self, condition: str, *values: object) -> list[StoredMessage]:
        """Returns the matching messages, up to `_PAGE_BYTES` of text. The first is returned at any size."""
        found: list[StoredMessage] = []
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
) -> StoredMessage:
    unpacked = load(envelope, _Envelope)
    message = Message(
        message_id,
        seq,
        unpacked.sender,
        unpacked.to,
        from_blob(text),
        unpacked.at,
        delivery,
        not pending,
        answer_of is not None,
    )
    return StoredMessage(message, unpacked.meta, sent_in)
