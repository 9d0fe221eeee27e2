"""Reads a connection's frames and acts on them, for the Unix socket and the WebSocket alike.

A frame of type `cli` is a control request, and is answered here. Requests begin in the order of their
arrival, but one that takes time runs in a trio task of its own, so answers may come in another order. A
`register` frame marks the peer as an agent's bridge, and hands its other frames to the hub from then on.
"""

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
from hydra_daemon.server.commands import encode_response, parse_params, respond
from hydra_daemon.server.link import Link
from hydra_daemon.store.journal import Journal

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class FrameHandler:
    """Holds the parts of the daemon that all connections share."""

    dispatcher: Dispatcher
    new_caller: Callable[[Peer], Caller]
    hub: Hub
    journal: Journal
    state_lock: StateLock

    async def serve(self, link: Link, incoming: AsyncIterator[bytes | str]) -> None:
        """Serves one connection until it ends. A fault is logged, and ends only this connection.

        `incoming` ends with the connection, and raises BadFrame for a frame that is too large.
        """
        try:
            with link.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(link.write_queued)
                    await _ConnectionHandler(self, link, nursery).run(incoming)
                    await link.flush()
                    link.close()
        except Exception:
            log.exception("A fault in a connection")
        finally:
            link.close()


class _ConnectionHandler:
    """Handles the incoming frames of one connection."""

    def __init__(self, handler: FrameHandler, link: Link, nursery: trio.Nursery) -> None:
        self._handler = handler
        self._caller = handler.new_caller(Peer(link.peer_pid, link.ports))
        self._link = link
        self._nursery = nursery
        self._slots = trio.Semaphore(_REQUESTS_AT_ONCE)
        """Each request that runs in a task of its own holds one slot until it is answered."""
        self._subscription = trio.CancelScope()

    async def run(self, incoming: AsyncIterator[bytes | str]) -> None:
        """Handles frames until the peer stops sending, then lets its unanswered requests finish."""
        async with aclosing(self._bridge_frames(incoming)) as frames:
            async for frame in frames:
                if frame.get("type") == "register":
                    return await self._handler.hub.serve(self._link, frame, frames)
                if frame.get("type") in ("tool_call", "tools_request", "permission_request"):
                    return None  # Before `register`, there is no session to make the call as.
        # A script may close its sending side and still read, so its requests go on. A peer that is gone must
        # not keep a `wait` alive. No event tells when it goes, so this polls.
        while self._slots.value < _REQUESTS_AT_ONCE and self._link.peer_still_reads():  # noqa: ASYNC110
            await trio.sleep(0.1)
        self._caller.leave()
        with trio.move_on_after(15):
            for _ in range(_REQUESTS_AT_ONCE):
                await self._slots.acquire()
        return None

    async def _bridge_frames(self, incoming: AsyncIterator[bytes | str]) -> AsyncGenerator[Frame, None]:
        """Answers the control requests, and yields every other frame.

        The hub reads a bridge's frames through this too, so a bridge's connection may also carry requests.
        """
        try:
            async for data in incoming:
                # Without this check, a request could be acknowledged and stored in a deleted database.
                self._handler.state_lock.confirm()
                try:
                    frame = wire.decode(data)
                except BadFrame as error:
                    self._send_error(error)
                    continue
                if frame.get("type") == "cli":
                    await self._start_request(frame)
                else:
                    yield frame
        except BadFrame as error:
            self._send_error(error)

    def _send_error(self, error: BadFrame) -> None:
        self._link.send({"type": "error", "ok": False, "error": str(error), "exitCode": error.exit_code})

    async def _start_request(self, request: Frame) -> None:
        async def answer_later(task_status: trio.TaskStatus[None]) -> None:
            task_status.started()  # The next frame is read only now, so requests begin in their order.
            await self._answer(request)
            self._slots.release()

        # This is also a checkpoint, so a long pipeline of requests cannot starve other connections.
        await self._caller.await_earlier_requests()
        if self._handler.dispatcher.takes_time(str(request.get("command"))):
            await self._slots.acquire()
            await self._nursery.start(answer_later)
        else:
            await self._answer(request)

    async def _answer(self, request: Frame) -> None:
        """Sends the response to a request. After `subscribe`, it also starts the stream of events."""
        response = await respond(request, self._caller, self._handler.dispatcher)
        self._link.send_encoded(await encode_response(response))
        if response["ok"] and response["command"] == SUBSCRIBE.name:
            since = parse_params(request, SUBSCRIBE.params).since
            self._subscription.cancel()
            self._subscription = trio.CancelScope()
            first = response["data"].seq if since is None else since
            self._nursery.start_soon(self._stream_events, first, self._subscription)

    async def _stream_events(self, seq: int, scope: trio.CancelScope) -> None:
        """Sends the events after `seq` until the scope is cancelled or the connection closes.

        They are read from the journal itself, at the subscriber's pace, so there is no gap and no repeat.
        """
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
