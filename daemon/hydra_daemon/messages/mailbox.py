"""Accepts messages for sessions. A message is either stored or refused, and deliverer.py sends it later."""

from collections.abc import Iterable

from hydra_daemon.base import wire
from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.model import Delivery, Message
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.messages import HYDRA
from hydra_daemon.store.store import Store

MAX_UNDELIVERED = 1000


def check_text(text: str) -> None:
    wire.check_size(text, "message")
    if not text.strip():
        raise HydraError("The message is empty.")


def sender_named(initiator: str | None) -> str:
    """Returns the sender's name for a person's message, which is `user` by default."""
    if (sender := one_line(initiator or "", 80) or "user") == HYDRA:
        raise UsageError(f"The sender {HYDRA!r} is kept for Hydra's own messages. Choose another.")
    return sender


class Mailbox:
    def __init__(self, store: Store) -> None:
        self._store = store

    def post(
        self,
        session: TrackedSession,
        sender: str,
        text: str,
        *,
        meta: dict[str, str] | None = None,
        key: str | None = None,
        capped: bool = True,
    ) -> Message:
        """Stores a message for the session, as part of any open transaction. `key` is an idempotency key.

        A `capped` message is refused if it is empty or too long, or the session has ended or has too many
        waiting. Hydra's own messages are not capped, since nobody would hear the refusal.
        """
        self._store.idempotency.refuse_if_used(key)
        if capped:
            self._check(session, text)
        with self._store.transaction():
            message = self._store.messages.add(
                session.row.thread_id, sender, text, recipient=session.id, to=session.name, meta=meta
            )
            self._store.idempotency.claim(key, sessionId=session.id, messageId=message.message_id)
            self._journal("message.queued", f"a message from {one_line(sender, 80)}", session, message)
            self._store.on_commit(session.wakeup.announce)
        return message

    def post_once(self, session: TrackedSession, text: str, key: str) -> bool:
        """Posts a message from Hydra itself. Returns False if one with that key was posted before."""
        is_new = not self._store.idempotency.look_up(key)
        if is_new:
            self.post(session, HYDRA, text, key=key, capped=False)
        return is_new

    def reply(self, session: TrackedSession, text: str) -> Message:
        """Stores what a session says in its own thread. It is delivered to nobody."""
        check_text(text)
        with self._store.transaction():
            message = self._store.messages.add(session.row.thread_id, session.name, text)
            self._journal("message.reply", one_line(text), session, message)
        return message

    def tell_parent_of_end(self, child: TrackedSession, parent: TrackedSession | None) -> None:
        if parent and not parent.ended:
            news = f"Your child session {child.name} has ended as {child.state}: {child.end_reason()}"
            self.post(parent, HYDRA, news, capped=False)

    def mark(
        self, session: TrackedSession, ids: Iterable[str], delivery: Delivery, awaited_in: str | None = None
    ) -> None:
        """Sets how far the messages' delivery has come, unless it is already final.

        `awaited_in` is the epoch that owes a receipt for them (see delivery.py).
        """
        self._store.messages.mark(session.id, ids, delivery, awaited_in)
        self._store.on_commit(session.wakeup.announce)

    async def collect_receipts(self, session: TrackedSession) -> None:
        """Marks as received the undelivered messages whose ids appear in the agent's transcript."""
        transcript = await session.read_transcript()
        if transcript and (
            ids := transcript.receipts.intersection(self._store.messages.pending_ids(session.id))
        ):
            self.mark(session, ids, "received")

    def _journal(self, kind: str, text: str, session: TrackedSession, message: Message) -> None:
        data = {"messageId": message.message_id}
        self._store.journal.add(kind, text, session=session.name, session_id=session.id, data=data)

    def _check(self, session: TrackedSession, text: str) -> None:
        check_text(text)
        if session.ended or session.row.wanted == "stop":
            limit = f" and a higher {session.row.limit_reached}" if session.row.limit_reached else ""
            remedy = f" Bring it back with `hydra respawn {session.name}`{limit}." if session.launch else ""
            raise HydraError(f"{session.name} has ended.{remedy}")
        if self._store.messages.pending_count(session.id) >= MAX_UNDELIVERED:
            raise HydraError(
                f"{session.name} has {MAX_UNDELIVERED:,} undelivered messages, which is the limit."
                " Try again once it has taken some in."
            )
