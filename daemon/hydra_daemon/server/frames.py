"""The one frame handler under the Unix socket and the WebSocket."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass

import msgspec
import trio

from hydra_daemon.api.table import SUBSCRIBE
from hydra_daemon.base import wire
from hydra_daemon.base.wire import BadFrame, Frame
from hydra_daemon.host.instance import StateLock
from hydra_daemon.host.peers import Peer
from hydra_daemon.messages.hub import Hub
from hydra_daemon.operations.dispatch import Caller, Dispatcher
from hydra_daemon.server.commands import encoded, params_in, respond
from hydra_daemon.server.link import Link
from hydra_daemon.store.journal import Journal

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class FrameHandler:
    dispatcher: Dispatcher
    new_caller: Callable[[Peer], Caller]
    hub: Hub
    journal: Journal
    state_lock: StateLock

    async def serve(self, link: Link, incoming: AsyncIterator[bytes | str]) -> None:
        """`incoming` ends with the connection, and raises BadFrame for one that is too large."""
        try:
            with link.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(link.pump)
                    await _Conversation(self, link, nursery).follow(incoming)
                    await link.flush()
                    link.close()
        except Exception:
            log.exception("A fault in a connection")
        finally:
            link.close()


class _Conversation:
    def __init__(self, handler: FrameHandler, link: Link, nursery: trio.Nursery) -> None:
        self._handler = handler
        self._caller = handler.new_caller(Peer(link.peer_pid, link.ports))
        self._link = link
        self._nursery = nursery
        self._slots = trio.Semaphore(_REQUESTS_AT_ONCE)
        self._subscription = trio.CancelScope()

    async def follow(self, incoming: AsyncIterator[bytes | str]) -> None:
        async with aclosing(self._bridge_frames(incoming)) as frames:
            async for frame in frames:
                if frame.get("type") == "register":
                    return await self._handler.hub.serve(self._link, frame, frames)
                if frame.get("type") in ("tool_call", "tools_request", "permission_request"):
                    return None  # before `register` there is nobody to call as
        # A script may close its sending side and still read. One that is gone must not hold a `wait`.
        while self._slots.value < _REQUESTS_AT_ONCE and self._link.is_heard():  # noqa: ASYNC110 - no event tells
            await trio.sleep(0.1)
        self._caller.leave()
        with trio.move_on_after(15):
            for _ in range(_REQUESTS_AT_ONCE):
                await self._slots.acquire()
        return None

    async def _bridge_frames(self, incoming: AsyncIterator[bytes | str]) -> AsyncGenerator[Frame, None]:
        """Answers control requests on the way, so that a bridge's connection may carry them too."""
        try:
            async for data in incoming:
                self._handler.state_lock.confirm()  # or what is acknowledged would go into a deleted database
                try:
                    frame = wire.decode(data)
                except BadFrame as error:
                    self._refuse(error)
                    continue
                if frame.get("type") == "cli":
                    await self._take_request(frame)
                else:
                    yield frame
        except BadFrame as error:
            self._refuse(error)

    def _refuse(self, error: BadFrame) -> None:
        self._link.send({"type": "error", "ok": False, "error": str(error), "exitCode": error.exit_code})

    async def _take_request(self, request: Frame) -> None:
        async def answer_later(task_status: trio.TaskStatus[None]) -> None:
            task_status.started()  # so that requests begin in their order, whenever they end
            await self._answer(request)
            self._slots.release()

        await self._caller.await_turn()  # also a checkpoint: a long pipeline must not starve the others
        if self._handler.dispatcher.takes_time(str(request.get("command"))):
            await self._slots.acquire()
            await self._nursery.start(answer_later)
        else:
            await self._answer(request)

    async def _answer(self, request: Frame) -> None:
        response = await respond(request, self._caller, self._handler.dispatcher)
        self._link.send_encoded(await encoded(response))
        if response["ok"] and response["command"] == SUBSCRIBE.name:
            since = params_in(request, SUBSCRIBE.params).since
            self._subscription.cancel()
            self._subscription = trio.CancelScope()
            first = response["data"].seq if since is None else since
            self._nursery.start_soon(self._stream_events, first, self._subscription)

    async def _stream_events(self, seq: int, scope: trio.CancelScope) -> None:
        """Read from the journal itself, at the subscriber's pace, so there is no gap and no repeat."""
        journal = self._handler.journal
        with scope:
            while await self._link.flush():
                change = journal.wakeup.upcoming()
                events = journal.after(seq, limit=200)
                for event in events:
                    self._link.send({"type": "event", **msgspec.to_builtins(event)})
                    seq = event.seq
                if not events:
                    await change.wait()
