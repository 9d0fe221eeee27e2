"""Takes each session's messages from `queued` to `sent` to `received`, in order.

One batch is out at a time. Without its receipts it goes out again, under the same ids, when the life or
connection that it went to is gone, or once the agent has sat idle without it. A session has a task here
only while it has something undelivered.
"""

import logging
import math
from collections.abc import Iterable

import trio

from hydra_daemon.agents.claude.nudge import nudge
from hydra_daemon.messages.connections import Connections
from hydra_daemon.messages.routes import Route, is_idle, is_starting, route_to
from hydra_daemon.messages.wording import fitting, for_inbox, meta_of
from hydra_daemon.model import Delivery
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.policy import doubled
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.messages import Stored

log = logging.getLogger(__name__)

BATCH = 100
INBOX_TRIES = 3
"""Before the last resort. A channel gets one try: where it fails at all, it always does."""

_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 1.0
_LONGEST_PATIENCE = 600.0
_INBOX_PACE = 1.0


class Deliveries:
    def __init__(self, fleet: Fleet, connections: Connections, nursery: trio.Nursery) -> None:
        self._fleet = fleet
        self._connections = connections
        self._nursery = nursery
        self._busy: set[TrackedSession] = set()

    def wake(self, session: TrackedSession) -> None:
        session.changes.announce()
        if session not in self._busy:
            self._busy.add(session)
            self._nursery.start_soon(self._drain, session, name=f"deliveries to {session.name}")

    async def _drain(self, session: TrackedSession) -> None:
        outbox = _Outbox(session, self._fleet, self._connections)
        while True:
            changed = session.changes.upcoming()
            try:
                pause = await outbox.step()
            except Exception:
                log.exception("A fault in delivering to %s", session.name)
                changed, pause = trio.Event(), _SLOWEST_LOOK
            if pause is None:
                self._busy.discard(session)
                return
            with trio.move_on_after(pause):
                await changed.wait()


class _Outbox:
    def __init__(self, session: TrackedSession, fleet: Fleet, connections: Connections) -> None:
        self._session = session
        self._fleet = fleet
        self._connections = connections
        self._messages = fleet.store.messages
        self._unrecorded: tuple[list[str], str | None] | None = None
        self._subject = ("", "")
        """The first undelivered message and the epoch, to which the following belong."""
        self._tries = 0
        self._looks = 0
        self._idle_since: float | None = None
        self._seen_working = False

    async def step(self) -> float | None:
        """Returns how long the next step can wait if nothing is announced, or None if there is none."""
        session, was_ended = self._session, self._session.ended
        self._record_sending()
        await self._collect_receipts()
        oldest = self._messages.pending(session.id, 1)
        if not oldest or (was_ended and session.ended):
            return None
        if session.ended:
            return 0
        if (route := route_to(session, self._connections)) is None:
            self._idle_since = None
            return math.inf
        if self._subject != (subject := (oldest[0].message.message_id, route.epoch)):
            self._subject, self._idle_since, self._seen_working = subject, None, False
            self._tries, self._looks = int(oldest[0].sent_in == route.epoch), 0
        config = self._fleet.config.current
        if not (route.bridge.past_start or route.receipts == "acks") and is_starting(session):
            # Where the user has turned hooks off, nothing but idleness tells that the start is over.
            if not self._sat_idle(max(config.dialog_after, config.redeliver_after)):
                return self._next_look()
            route.bridge.past_start = True
        if route.carrier and oldest[0].sent_in != route.epoch:
            return await self._send(route)
        if self._sat_idle(doubled(config.redeliver_after, max(0, self._tries - 1), _LONGEST_PATIENCE)):
            return await self._try_again(route)
        return math.inf if route.receipts == "acks" and self._idle_since is None else self._next_look()

    async def _collect_receipts(self) -> None:
        session = self._session
        if session.claude_home and self._messages.pending_count(session.id):
            transcript = await session.read_transcript()
            if transcript and (ids := transcript.ids.intersection(self._messages.pending_ids(session.id))):
                self._mark(ids, "received")

    async def _send(self, route: Route) -> float:
        session, carrier = self._session, route.carrier
        assert carrier
        batch = self._messages.pending(session.id, BATCH)
        if route.by_inbox:
            batch = batch[: fitting([stored.message for stored in batch])]
            carrier.notify(for_inbox(batch, session), meta_of(batch[-1], session))
        else:
            for stored in batch:
                carrier.notify(stored.message.text, meta_of(stored, session))
        if not await carrier.link.flush():
            return _SLOWEST_LOOK
        self._tries, self._looks, self._idle_since = self._tries + 1, 0, None
        self._unrecorded = (_ids(batch), route.epoch if route.receipts else None)
        self._record_sending()
        if route.by_inbox and not route.receipts:
            await trio.sleep(_INBOX_PACE)
        return 0

    def _record_sending(self) -> None:
        """Apart from the sending, so that on a full disk only this is tried again."""
        if self._unrecorded:
            ids, awaited_in = self._unrecorded
            self._mark(ids, "sent", awaited_in)
            self._unrecorded = None

    def _mark(self, ids: Iterable[str], delivery: Delivery, awaited_in: str | None = None) -> None:
        self._messages.mark(self._session.id, ids, delivery, awaited_in)
        self._session.changes.announce()

    async def _try_again(self, route: Route) -> float:
        session, self._idle_since = self._session, None
        out = [
            stored for stored in self._messages.pending(session.id, BATCH) if stored.sent_in == route.epoch
        ]
        if route.by_inbox and self._seen_working and session.transcript_path() is None:
            # It took a turn and wrote no transcript, so no receipt will ever come.
            self._mark(_ids(out), "sent")
            return 0
        exhausted = route.carrier is None or self._tries >= (INBOX_TRIES if route.by_inbox else 1)
        if exhausted and session.runs_claude:
            if await nudge(session, self._fleet.tmux):
                self._tries += 1
                session.note("message.nudged", "no message has reached it; asked it to fetch them")
            return 0
        session.note("message.resent", "it sat idle without its messages; sending them again", ids=_ids(out))
        return await self._send(route)

    def _sat_idle(self, seconds: float) -> bool:
        if not is_idle(self._session):
            self._idle_since = None
            self._seen_working |= self._tries > 0 and self._session.doing.activity == "working"
            return False
        if self._idle_since is None:
            self._idle_since = trio.current_time()
        return trio.current_time() - self._idle_since >= seconds

    def _next_look(self) -> float:
        """Nothing announces a line in the transcript, so it is looked for, less and less often."""
        self._looks += 1
        slowest = min(_SLOWEST_LOOK, self._fleet.config.current.redeliver_after / 2)
        return doubled(_FIRST_LOOK, self._looks // 4, slowest)


def _ids(batch: list[Stored]) -> list[str]:
    return [stored.message.message_id for stored in batch]
