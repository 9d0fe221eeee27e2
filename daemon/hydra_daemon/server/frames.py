"""The one frame handler under the Unix socket and the WebSocket."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import msgspec
import trio

from hydra_daemon.base import wire
from hydra_daemon.base.wire import BadFrame, Frame
from hydra_daemon.errors import HydraError
from hydra_daemon.operations.dispatch import Params, Seq, answering, params_of
from hydra_daemon.server.daemon import Daemon
from hydra_daemon.server.link import Link

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 256


class _Subscribe(Params):
    since: Seq | None = None


async def serve_connection(daemon: Daemon, link: Link, incoming: AsyncIterator[bytes | str]) -> None:
    """`incoming` ends with the connection, and raises BadFrame for one that is too large."""
    try:
        with link.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(link.pump)
                await _Conversation(daemon, link, nursery).follow(incoming)
                await link.flush()
                link.close()
    except Exception:
        log.exception("A fault in a connection")
    finally:
        link.close()


class _Conversation:
    def __init__(self, daemon: Daemon, link: Link, nursery: trio.Nursery) -> None:
        self._daemon = daemon
        self._link = link
        self._nursery = nursery
        self._slots = trio.Semaphore(_REQUESTS_AT_ONCE)
        self._subscription = trio.CancelScope()

    async def follow(self, incoming: AsyncIterator[bytes | str]) -> None:
        async with aclosing(self._bridge_frames(incoming)) as frames:
            async for frame in frames:
                if frame.get("type") == "register":
                    return await self._daemon.hub.serve(self._link, frame, frames)
                if frame.get("type") in ("tool_call", "tools_request", "permission_request"):
                    return None  # before `register` there is nobody to call as
        # A script may close its sending side and still read. One that is gone must not hold a `wait`.
        with trio.move_on_after(15):
            for _ in range(_REQUESTS_AT_ONCE):
                await self._slots.acquire()
        return None

    async def _bridge_frames(self, incoming: AsyncIterator[bytes | str]) -> AsyncGenerator[Frame, None]:
        """Answers control requests on the way, so that a bridge's connection may carry them too."""
        try:
            async for data in incoming:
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
        commands = self._daemon.commands

        async def answer_later(task_status: trio.TaskStatus[None]) -> None:
            task_status.started()  # so that requests begin in their order, whenever they end
            self._link.send(await commands.answer(request))
            self._slots.release()

        if request.get("command") == "subscribe":
            self._subscribe(request)
        elif commands.takes_time(request):
            await self._slots.acquire()
            await self._nursery.start(answer_later)
        else:
            self._link.send(await commands.answer(request))
        await trio.lowlevel.checkpoint()  # a long pipeline must not starve the other connections

    def _subscribe(self, request: Frame) -> None:
        journal = self._daemon.store.journal
        with answering(request) as response:
            since, latest = params_of(request, _Subscribe).since, journal.latest()
            if since and (following := journal.after(since, limit=1)) and following[0].seq > since + 1:
                raise HydraError(
                    f"The events from {since + 1} to {following[0].seq - 1} are no longer kept."
                    " Subscribe with `since` 0 for all that are."
                )
            response["data"] = {"seq": latest}
            self._subscription.cancel()
            self._subscription = trio.CancelScope()
            self._nursery.start_soon(
                self._stream_events, latest if since is None else since, self._subscription
            )
        self._link.send(response)

    async def _stream_events(self, seq: int, scope: trio.CancelScope) -> None:
        """Read from the journal itself, at the subscriber's pace, so there is no gap and no repeat."""
        journal = self._daemon.store.journal
        with scope:
            while await self._link.flush():
                change = journal.changes.upcoming()
                events = journal.after(seq, limit=200)
                for event in events:
                    self._link.send({"type": "event", **msgspec.to_builtins(event)})
                    seq = event.seq
                if not events:
                    await change.wait()
