"""Operations on messages, threads and idempotency keys, for people. The agents' tools are in talking.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import asdict

from hydra_daemon.api import table
from hydra_daemon.api.params import Deliver, Keyed, OfMessage, Thread, Waiting
from hydra_daemon.api.results import KeyCleared, KeyStatus, PostedMessage
from hydra_daemon.base import wire
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import format_duration
from hydra_daemon.base.wakeup import at_most
from hydra_daemon.errors import HydraError, TimedOut
from hydra_daemon.messages.answers import Answers
from hydra_daemon.messages.mailbox import Mailbox, sender_named
from hydra_daemon.model import Message
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.run_model import Run
from hydra_daemon.runs.runs import Runs
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.waiting import describe
from hydra_daemon.store.store import Store

_PAGE = 10_000
_ROOM_FOR_MESSAGES = wire.MAX_FRAME - (1 << 16)


@dataclass(frozen=True, slots=True)
class MessageOperations:
    store: Store
    fleet: Fleet
    mailbox: Mailbox
    runs: Runs
    answers: Answers

    @handles(table.DELIVER)
    async def deliver(self, caller: Caller, params: Deliver) -> PostedMessage | Run:
        """Sends a message to a session. A message to a run is an addition to that run's topic."""

        def amend() -> Run:
            run = self.runs.amend(params.session, params.message)
            self.store.idempotency.claim(params.idempotency_key, runId=run.run_id)
            return run

        self.store.idempotency.refuse_if_used(params.idempotency_key)
        if not self.fleet.named(params.session) and self.runs.look_up(params.session):
            return caller.accept(amend)
        session = self.fleet.find(params.session)
        sender = sender_named(params.initiator)
        message = self.mailbox.post(session, sender, params.message, key=params.idempotency_key)
        if params.wait:
            message = await self._wait_for_delivery(message.message_id, params)
        return PostedMessage(
            **asdict(message),
            session_id=session.id,
            session_name=session.name,
            thread_id=session.row.thread_id,
            bridge=session.bridge,
            questions=session.questions,
        )

    @handles(table.MESSAGE)
    async def message(self, _: Caller, params: OfMessage) -> Message:
        message = self._find(params.message_id)
        return await self._wait_for_delivery(message.message_id, params) if params.wait else message

    @handles(table.THREAD)
    async def thread(self, _: Caller, params: Thread) -> list[Message]:
        session, messages = self.fleet.find(params.name), self.store.messages
        thread = session.row.thread_id
        read = partial(messages.thread, thread, answers=params.answers)
        if params.answers:
            await self.answers.collect(session)
        if params.wait:
            with at_most(params.timeout):
                await messages.wakeup.until(lambda: read(params.after, 1) or not self.fleet.get(session.id))
        return self._page(read, params.after, min(params.limit or _PAGE, _PAGE))

    @handles(table.CHECK_KEY)
    def check_key(self, _: Caller, params: Keyed) -> KeyStatus:
        if (first := self.store.idempotency.look_up(params.key)) is None:
            return KeyStatus(params.key, "not_found")
        made = map(first.get, ("sessionId", "messageId", "runId", "taskId"))
        return KeyStatus(params.key, "completed", *made)

    @handles(table.CLEAR_KEY)
    def clear_key(self, caller: Caller, params: Keyed) -> KeyCleared:
        return caller.accept(lambda: KeyCleared(params.key, self.store.idempotency.clear(params.key)))

    def _page(self, read: Callable[[int, int], list[Message]], after: int, limit: int) -> list[Message]:
        """Returns up to `limit` messages after the number `after`, and no more than fit in a frame."""
        page: list[Message] = []
        room = _ROOM_FOR_MESSAGES
        while more := read(page[-1].seq if page else after, limit - len(page)):
            for message in more:
                room -= len(wire.encode(msgspec.to_builtins(message))) + 1
                if page and room < 0:
                    return page
                page.append(message)
        return page

    def _find(self, message_id: str) -> Message:
        if message := self.store.messages.get(message_id):
            return message
        raise HydraError(f"There is no message {one_line(message_id)!r}. Its session may have been removed.")

    async def _wait_for_delivery(self, message_id: str, params: Waiting) -> Message:
        """Returns the message once its delivery is final. It raises if the session or the time ends first."""
        session = self.fleet.get(self.store.messages.recipient_of(message_id))
        with at_most(params.timeout):
            if session:
                await session.wakeup.until(lambda: self._find(message_id).final or session.ended)
        if session and session.ended:
            await self.mailbox.collect_receipts(session)
        if (message := self._find(message_id)).final:
            return message
        if session and session.ended:
            raise HydraError(
                f"{session.name} ended before it took in the message {message_id}."
                " It is kept, and is delivered if the session comes back."
            )
        doing = f", and {describe(session)}" if session and session.doing.activity != "unknown" else ""
        stage = "is waiting to be sent" if message.delivery == "queued" else "has been sent but not taken in"
        raise TimedOut(
            f"After {format_duration(params.timeout or 0)}, the message {message_id} {stage}{doing}."
            " It is kept, and its delivery goes on."
        )
