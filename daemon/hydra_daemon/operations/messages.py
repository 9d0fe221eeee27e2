"""The control commands for messages, threads and idempotency keys."""

import math
from typing import Annotated

import msgspec
import trio

from hydra_daemon.base import wire
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import spoken
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import HydraError, TimedOut, UsageError
from hydra_daemon.model import Message
from hydra_daemon.operations.dispatch import Limit, Params, Seq
from hydra_daemon.server.daemon import Daemon
from hydra_daemon.store.messages import HYDRA

_PAGE = 10_000
_ROOM_FOR_MESSAGES = wire.MAX_FRAME - (1 << 16)

_Key = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]


class Waiting(Params, kw_only=True):
    wait: bool = False
    timeout: Annotated[float, msgspec.Meta(ge=0)] | None = None

    def limit_on_waiting(self) -> trio.CancelScope:
        return trio.move_on_after(math.inf if self.timeout is None else self.timeout)


class Deliver(Waiting, kw_only=True):
    session: str
    message: str
    initiator: str | None = None
    idempotency_key: _Key | None = None


class OneMessage(Waiting, kw_only=True):
    message_id: Annotated[str, msgspec.Meta(max_length=100)]


class Thread(Waiting, kw_only=True):
    name: str
    after: Seq = 0
    limit: Limit = _PAGE


class Keyed(Params):
    key: _Key


def add_messages(daemon: Daemon) -> None:
    handlers, add = _Handlers(daemon), daemon.commands.add
    add("deliver", Deliver, handlers.deliver)
    add("message", OneMessage, handlers.message)
    add("thread", Thread, handlers.thread)
    add("check-key", Keyed, handlers.check_key)
    add("clear-key", Keyed, handlers.clear_key)


class _Handlers:
    def __init__(self, daemon: Daemon) -> None:
        self._fleet = daemon.fleet
        self._mailbox = daemon.mailbox
        self._store = daemon.store
        self._messages = daemon.store.messages

    async def deliver(self, params: Deliver) -> Frame:
        self._store.repeats.refuse_if_used(params.idempotency_key)
        session = self._fleet.find(params.session)
        sender = one_line(params.initiator or "", 80) or "user"
        if sender == HYDRA:
            raise UsageError(f"The sender {HYDRA!r} is kept for Hydra's own messages. Choose another.")
        message = self._mailbox.post(session, sender, params.message, key=params.idempotency_key)
        if params.wait:
            message = await self._once_final(message.message_id, params)
        where = {"sessionId": session.id, "sessionName": session.name, "threadId": session.row.thread_id}
        return {**msgspec.to_builtins(message), **where, "bridge": session.bridge}

    async def message(self, params: OneMessage) -> Message:
        message = self._find(params.message_id)
        return await self._once_final(message.message_id, params) if params.wait else message

    async def thread(self, params: Thread) -> list[Message]:
        session = self._fleet.find(params.name)
        thread = session.row.thread_id
        if params.wait:
            with params.limit_on_waiting():
                await self._messages.changes.until(
                    lambda: self._messages.thread(thread, params.after, 1) or not self._fleet.get(session.id)
                )
        return self._page(thread, params.after, min(params.limit, _PAGE))

    def check_key(self, params: Keyed) -> Frame:
        first = self._store.repeats.look_up(params.key)
        return {"key": params.key, "status": "completed" if first else "not_found", **(first or {})}

    def clear_key(self, params: Keyed) -> Frame:
        with self._store.transaction():
            return {"key": params.key, "cleared": self._store.repeats.clear(params.key)}

    def _page(self, thread: str, after: int, limit: int) -> list[Message]:
        """As many as fit a frame."""
        page: list[Message] = []
        room = _ROOM_FOR_MESSAGES
        while more := self._messages.thread(thread, page[-1].seq if page else after, limit - len(page)):
            for message in more:
                room -= len(wire.encode(msgspec.to_builtins(message))) + 1
                if page and room < 0:
                    return page
                page.append(message)
        return page

    def _find(self, message_id: str) -> Message:
        if message := self._messages.get(message_id):
            return message
        raise HydraError(f"There is no message {one_line(message_id)!r}. Its session may have been removed.")

    async def _once_final(self, message_id: str, params: Waiting) -> Message:
        session = self._fleet.get(self._messages.recipient_of(message_id))
        with params.limit_on_waiting():
            if session:
                await session.changes.until(lambda: self._find(message_id).final or session.ended)
        if session and session.ended:
            transcript = await session.read_transcript()
            if transcript and message_id in transcript.ids:
                self._messages.mark(session.id, [message_id], "received")
        if (message := self._find(message_id)).final:
            return message
        if session and session.ended:
            raise HydraError(
                f"{session.name} ended with the message {message_id} still {message.delivery}."
                " It is kept, and is delivered if the session comes back."
            )
        raise TimedOut(
            f"The message {message_id} is still {message.delivery} after {spoken(params.timeout or 0)}."
            " It is kept, and its delivery goes on."
        )
