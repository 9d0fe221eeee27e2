"""Connections that a test's requests share. A new one costs the daemon more than most requests do."""

import select
from contextlib import contextmanager, suppress

from hydra_daemon.base.connection import Connection, UnixTransport


class _Transport(UnixTransport):
    def has_ended(self):
        """Between requests the daemon sends nothing, so what can be read is the end."""
        return bool(select.select([self._socket], [], [], 0)[0])


class ConnectionPool:
    """Lends a connection again only while a new one would reach the same daemon. Threads may share it."""

    def __init__(self):
        self._idle = []

    @contextmanager
    def borrow(self, path):
        socket_file = _identity_of(path)
        transport = self._take(socket_file) or _Transport(str(path))
        try:
            yield Connection(transport)
        except BaseException:  # An answer may still be on its way.
            transport.close()
            raise
        self._idle.append((socket_file, transport))

    def close(self):
        while self._idle:
            self._idle.pop()[1].close()

    def _take(self, socket_file):
        with suppress(IndexError):
            while True:
                opened_at, transport = self._idle.pop()
                if opened_at == socket_file and not transport.has_ended():
                    return transport
                transport.close()
        return None


def _identity_of(path):
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_ctime_ns
    return None
