"""The sending half of a connection. Sending never waits, so a client that does not read slows nobody."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from hydra_daemon.base import wire
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.base.wire import Frame

log = logging.getLogger(__name__)

MAX_UNSENT = 32 << 20
PATIENCE = 10.0
"""How long one frame may wait for its reader, and as long again for each 8 MiB of it."""


class Link:
    def __init__(
        self,
        write: Callable[[bytes], Awaitable[None]],
        *,
        trusted: bool,
        is_heard: Callable[[], bool] = lambda: False,
        peer_pid: int | None = None,
        ports: tuple[int, int] | None = None,
    ) -> None:
        self.trusted = trusted
        """Whether it came through the Unix socket."""
        self.peer_pid = peer_pid
        self.ports = ports
        """Over TCP, the peer's and the daemon's."""
        self.is_heard = is_heard
        """Whether a peer that has stopped sending still reads."""
        self.scope = trio.CancelScope()
        """Holds all the connection's work."""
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
        self._unsent_bytes += _weight(data)
        self._wakeup.announce()
        if self._unsent_bytes > MAX_UNSENT:
            self._drop()

    async def flush(self) -> bool:
        """Waits until everything is written. False if the connection closed first."""
        await self._wakeup.until(lambda: not self._unsent or self.scope.cancel_called)
        return not self._unsent and not self.scope.cancel_called

    def finish(self, last: Frame) -> None:
        """Closes once this frame is written."""
        self.send(last)
        self._finishing = True

    def close(self) -> None:
        self.scope.cancel()
        self._wakeup.announce()

    async def pump(self) -> None:
        """`write` raises BrokenResourceError when the peer is gone."""
        while True:
            await self._wakeup.until(lambda: self._unsent)
            try:
                with trio.fail_after(PATIENCE * (1 + len(self._unsent[0]) // wire.MAX_FRAME)):
                    await self._write(self._unsent[0])
            except trio.TooSlowError:
                return self._drop()
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                return self.close()
            self._unsent_bytes -= _weight(self._unsent.popleft())
            if self._finishing and not self._unsent:
                return self.close()
            self._wakeup.announce()

    def _drop(self) -> None:
        log.warning("Dropped a connection that does not read what it is sent")
        self.close()


def _weight(data: bytes) -> int:
    """One large answer is no sign of a peer that does not read."""
    return min(len(data), wire.MAX_FRAME)
