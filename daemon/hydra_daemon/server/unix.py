"""Serves the Unix socket in the state directory, where each line is one frame."""

import os
import socket
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from hydra_daemon.base import wire
from hydra_daemon.errors import HydraError
from hydra_daemon.server.frames import FrameHandler
from hydra_daemon.server.link import Link


@contextmanager
def listening_at(path: Path) -> Iterator[socket.socket]:
    """Listens at the path in place of any stale socket, and removes the socket afterwards.

    The caller must hold the state directory's lock. Whatever answers at the path is then not a Hydra daemon.
    """
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        taken = probe.connect_ex(str(path)) == 0
    if taken or (path.exists() and not path.is_socket()):
        raise HydraError(f"Another program holds {path}. Stop it, or set another HYDRA_STATE_DIR.")
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen(1024)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


async def serve_unix(frames: FrameHandler, listener: socket.socket) -> None:
    async def handle(stream: trio.SocketStream) -> None:
        link = Link(
            lambda data: stream.send_all(data + b"\n"),
            trusted=True,
            peer_still_reads=partial(_peer_still_reads, stream),
            peer_pid=_peer_pid(stream),
        )
        async with aclosing(_lines(stream)) as lines:
            await frames.serve(link, lines)

    await trio.serve_listeners(handle, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])


def _peer_pid(stream: trio.SocketStream) -> int | None:
    # On macOS, (0, 2) is SOL_LOCAL and LOCAL_PEERPID. On both systems the answer begins with the pid.
    option = (0, 2) if sys.platform == "darwin" else (socket.SOL_SOCKET, socket.SO_PEERCRED)
    with suppress(OSError):
        return int.from_bytes(stream.getsockopt(*option, 12)[:4], sys.byteorder) or None
    return None


def _peer_still_reads(stream: trio.SocketStream) -> bool:
    """Returns whether the peer has not closed altogether. Once it has, even an empty write fails."""
    try:
        os.write(stream.socket.fileno(), b"")
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


async def _lines(stream: trio.SocketStream) -> AsyncGenerator[bytes, None]:
    splitter = wire.LineSplitter()
    with suppress(trio.BrokenResourceError):
        async for data in stream:
            for line in splitter.feed(bytes(data)):
                yield line
