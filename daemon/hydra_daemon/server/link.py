"""The sending half of a connection.

Sending only queues a frame, and one trio task writes the queue out. So a client that does not read slows
nobody. It is dropped once too much is queued for it, or a frame has waited too long.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from hydra_daemon.base import wire
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.base.wire import Frame

log = logging.getLogger(__name__)

MAX_UNSENT = 32 << 20
_WRITE_TIMEOUT = 10.0
"""How many seconds one frame may wait for its reader, and as many again for each 8 MiB of it."""


class Link:
    def __init__(
        self,
        write: Callable[[bytes], Awaitable[None]],
        *,
        trusted: bool,
        peer_still_reads: Callable[[], bool] = lambda: False,
        peer_pid: int | None = None,
        ports: tuple[int, int] | None = None,
    ) -> None:
        """Makes a link that sends by `write`, which raises BrokenResourceError once the peer is gone."""
        self.trusted = trusted
        """Whether the peer came through the Unix socket, which only the user can open."""
        self.peer_pid = peer_pid
        self.ports = ports
        """For a TCP connection, the peer's port and the daemon's port."""
        self.peer_still_reads = peer_still_reads
        """Returns whether a peer that has stopped sending still reads."""
        self.scope = trio.CancelScope()
        """All of the connection's work runs in this scope, so cancelling it ends the connection."""
        self._write = write
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._finishing = False
        self._wakeup = Wakeup()

    def send(self, frame: Frame) -> None:
        self.send_encoded(wire.encode(frame))

    def send_encoded(self, data: bytes) -> None:
        if self.scope.cancel_called or self._finishing:
            return
        self._unsent.append(data)
        self._unsent_bytes += _counted_size(data)
        self._wakeup.announce()
        if self._unsent_bytes > MAX_UNSENT:
            self._drop()

    async def flush(self) -> bool:
        """Waits until every queued frame is written. Returns False if the connection closed first."""
        await self._wakeup.until(lambda: not self._unsent or self.scope.cancel_called)
        return not self._unsent and not self.scope.cancel_called

    def finish(self, last: Frame) -> None:
        """Sends a last frame, and has the connection close once that is written."""
        self.send(last)
        self._finishing = True

    def close(self) -> None:
        self.scope.cancel()
        self._wakeup.announce()

    async def write_queued(self) -> None:
        """Writes the queued frames, in order, until the connection closes."""
        while True:
            await self._wakeup.until(lambda: self._unsent)
            try:
                with trio.fail_after(_WRITE_TIMEOUT * (1 + len(self._unsent[0]) // wire.MAX_FRAME)):
                    await self._write(self._unsent[0])
            except trio.TooSlowError:
                return self._drop()
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                return self.close()
            self._unsent_bytes -= _counted_size(self._unsent.popleft())
            if self._finishing and not self._unsent:
                return self.close()
            self._wakeup.announce()

    def _drop(self) -> None:
        log.warning("Dropped a connection that does not read what it is sent")
        self.close()


def _counted_size(data: bytes) -> int:
    """Returns how much a frame counts towards MAX_UNSENT.

    The size is capped, since one large answer is no sign of a peer that does not read.
    """
    return min(len(data), wire.MAX_FRAME)
