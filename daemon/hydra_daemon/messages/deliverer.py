"""Delivers one session's messages, in a trio task of its own.

The decisions are in delivery.py. Each time the session changes, the deliverer gathers the facts, passes them
to `delivery.step`, and carries out the effect that comes back.
"""

import logging
import math
from typing import assert_never

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.errors import HydraError
from hydra_daemon.host.tmux import Tmux
from hydra_daemon.messages import delivery
from hydra_daemon.messages.connections import Connections
from hydra_daemon.messages.delivery import Route
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.messages.routes import carrier_of, route_to
from hydra_daemon.messages.wording import as_one_text, count_fitting, meta_of
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.messages import MessageStore, StoredMessage

log = logging.getLogger(__name__)

BATCH = 100

_INBOX_PACE = 1.0
_RETRY_DELAY = 5.0
_IN_DOUBT = "in doubt"
"""This stands in for the epoch of a message that may or may not have reached the agent's queue."""


class Deliverer:
    def __init__(
        self,
        session: TrackedSession,
        messages: MessageStore,
        mailbox: Mailbox,
        connections: Connections,
        tmux: Tmux,
        config: LiveConfig,
    ) -> None:
        self._session = session
        self._messages = messages
        self._mailbox = mailbox
        self._connections = connections
        self._tmux = tmux
        self._config = config
        self._attempt = delivery.Attempt()
        self._unrecorded: tuple[list[str], str | None] | None = None
        """A batch that was sent and is not yet stored as sent: its ids, and the epoch that owes a receipt."""

    async def run(self) -> None:
        await keep_looking(self._session, self._look, "delivering to")

    async def _look(self) -> float:
        """Takes one step. Returns how many seconds the next can wait if the session does not change."""
        session = self._session
        self._record_sending()
        if session.kind.has_conversations and self._messages.pending_count(session.id):
            await self._mailbox.collect_receipts(session)
        if session.ended or not (pending := self._messages.pending(session.id, 1)):
            return math.inf
        route = route_to(session, self._connections)
        effect = self._step(self._facts(pending[0], route))
        if isinstance(effect, delivery.Sleep):
            return effect.seconds
        assert route
        match effect:
            case delivery.SendBatch(again):
                if again:
                    text = "it sat idle without its messages; sending them again"
                    session.note("message.resent", text, ids=self._awaiting_receipt(route))
                return await self._send(route)
            case delivery.Nudge():
                if session.pane and await session.message_input.nudge(
                    self._tmux, session.pane, self._is_idle
                ):
                    self._step(delivery.Tried())
                    session.note("message.nudged", "no message has reached it; asked it to fetch them")
            case delivery.ExpectNoReceipt():
                self._mailbox.mark(session, self._awaiting_receipt(route), "sent")
            case _:
                assert_never(effect)
        return 0

    def _awaiting_receipt(self, route: Route) -> list[str]:
        pending = self._messages.pending(self._session.id, BATCH)
        return _ids([stored for stored in pending if stored.sent_in == route.epoch])

    def _step(self, event: delivery.Event) -> delivery.Effect:
        self._attempt, effect = delivery.step(self._attempt, event)
        return effect

    def _facts(self, oldest: StoredMessage, route: Route | None) -> delivery.DeliveryFacts:
        session, config = self._session, self._config.current
        return delivery.DeliveryFacts(
            now=trio.current_time(),
            route=route,
            oldest=oldest.message.message_id,
            sent_in=oldest.sent_in,
            idle=self._is_idle(),
            work_changes=session.work_changes,
            starting=session.message_input.is_starting(),
            has_transcript=session.transcript is not None,
            idle_timeout=max(config.redeliver_after, session.message_input.min_idle_timeout),
            time_to_start=config.dialog_after,
        )

    def _is_idle(self) -> bool:
        reported = self._session.observer.is_idle()
        return self._session.doing.activity == "idle" if reported is None else reported

    async def _send(self, route: Route) -> float:
        """Sends the oldest undelivered messages, and returns how many seconds to wait afterwards."""
        batch = self._messages.pending(self._session.id, BATCH)
        if route.way != "channel":
            batch = batch[: count_fitting([stored.message for stored in batch])]
        if not await (self._enqueue(batch) if route.way == "queue" else self._notify(batch, route)):
            return _RETRY_DELAY
        self._step(delivery.Tried())
        self._unrecorded = (_ids(batch), route.epoch if route.receipts else None)
        self._record_sending()
        if route.way == "inbox" and not route.receipts:
            await trio.sleep(_INBOX_PACE)
        return 0

    async def _notify(self, batch: list[StoredMessage], route: Route) -> bool:
        """Sends the batch through a bridge. Returns whether it was written."""
        session, carrier = self._session, carrier_of(self._session, self._connections)
        assert carrier
        if route.way == "inbox":
            carrier.notify(as_one_text(batch, session), meta_of(batch[-1], session))
        else:
            for stored in batch:
                carrier.notify(stored.message.text, meta_of(stored, session))
        return await carrier.link.flush()

    async def _enqueue(self, batch: list[StoredMessage]) -> bool:
        """Puts the batch in the agent's own queue. Returns whether that worked.

        An attempt that is cut off may have worked. So the messages are marked first, and the next attempt is
        worded as a repeat.
        """
        session = self._session
        if untried := [stored for stored in batch if stored.sent_in is None]:
            self._messages.mark(session.id, _ids(untried), "queued", _IN_DOUBT)
        try:
            # A daemon that is stopping waits to learn whether this worked.
            with trio.CancelScope(shield=True):
                await session.message_input.enqueue(as_one_text(batch, session, for_an_argument=True))
        except HydraError as error:
            log.warning("Could not deliver to %s yet. %s", session.name, error)
            return False
        return True

    def _record_sending(self) -> None:
        """Stores that the batch was sent. On a full disk only this is tried again, and not the sending."""
        if self._unrecorded:
            ids, awaited_in = self._unrecorded
            self._mailbox.mark(self._session, ids, "sent", awaited_in)
            self._unrecorded = None


def _ids(batch: list[StoredMessage]) -> list[str]:
    return [stored.message.message_id for stored in batch]
