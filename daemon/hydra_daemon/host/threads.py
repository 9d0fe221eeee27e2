"""Runs work on a user's paths in a thread, since they may lie on a mount that has stopped answering."""

import math
from collections.abc import Callable
from typing import TypeVar

import trio

from hydra_daemon.errors import HydraError

T = TypeVar("T")

TIMEOUT = 20


class FileSystemTimeout(HydraError):
    """A file or a directory did not answer in time."""


async def in_thread_with_timeout(work: Callable[[], T]) -> T:
    """Runs `work` in a thread. It must change nothing, since the thread is abandoned when time is up."""
    with trio.move_on_after(TIMEOUT):
        # Stuck threads would use up the places of trio's own limiter.
        limiter = trio.CapacityLimiter(math.inf)
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
    raise FileSystemTimeout(
        f"A file or directory did not answer within {TIMEOUT}s."
        " Check the mounts of the directory, of PATH and of the files that were named."
    )
