"""Tells when a file was written: through inotify on Linux, and elsewhere by looking a few times a second."""

import ctypes
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

_IN_CLOSE_WRITE = 0x8
_IN_Q_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")
_POLL_INTERVAL = 0.25


class FileWatcher:
    def __init__(self, *, inotify: bool = True) -> None:
        self._libc = ctypes.CDLL(None)
        available = inotify and hasattr(self._libc, "inotify_init1")
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if available else -1
        self._watches: dict[Path, int] = {}
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._polled: dict[Path, tuple[Callable[[], None], object]] = {}
        self._something_to_poll = trio.Event()

    def watch(self, path: Path, callback: Callable[[], None]) -> None:
        """Calls `callback` after each write to the file, in place of any earlier callback for it."""
        self.forget(path)
        watch = -1
        if self._descriptor >= 0:
            watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), _IN_CLOSE_WRITE)
        if watch >= 0:
            self._watches[path] = watch
            self._callbacks[watch] = callback
        else:  # There is no inotify, or no such file yet, or the user's watches are used up.
            self._polled[path] = (callback, _version(path))
            self._something_to_poll.set()

    def forget(self, path: Path) -> None:
        self._polled.pop(path, None)
        if (watch := self._watches.pop(path, None)) is not None:
            self._libc.inotify_rm_watch(self._descriptor, watch)
            self._callbacks.pop(watch, None)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poll)
            if self._descriptor >= 0:
                nursery.start_soon(self._listen)

    async def _listen(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._descriptor)
            events = list(_EVENT.iter_unpack(os.read(self._descriptor, _EVENT.size * 4096)))
            overflowed = any(mask & _IN_Q_OVERFLOW for _, mask, _, _ in events)
            for watch in list(self._callbacks) if overflowed else {event[0] for event in events}:
                if callback := self._callbacks.get(watch):
                    callback()

    async def _poll(self) -> None:
        while True:
            await self._something_to_poll.wait()
            await trio.sleep(_POLL_INTERVAL)
            for path, (callback, seen) in list(self._polled.items()):
                if path in self._polled and (version := _version(path)) != seen:
                    self._polled[path] = (callback, version)
                    callback()
            if not self._polled:
                self._something_to_poll = trio.Event()


def _version(path: Path) -> object:
    """Returns a value that changes when the file is written, or None if there is no such file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None
