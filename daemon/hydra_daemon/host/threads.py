"""Work on a user's paths, which may lie on a mount that has stopped answering."""

import math
from collections.abc import Callable
from typing import TypeVar

import trio

from hydra_daemon.errors import HydraError

T = TypeVar("T")

PATIENCE = 20


class Stuck(HydraError):
    pass


async def off_the_loop(work: Callable[[], T]) -> T:
    """`work` must change nothing, since it is left to itself when time is up."""
    with trio.move_on_after(PATIENCE):
        # Not trio's own limiter, whose places the threads that are stuck would use up.
        limiter = trio.CapacityLimiter(math.inf)
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
    raise Stuck(
        f"A file or directory did not answer within {PATIENCE}s."
        " Check the mounts of the directory, of PATH and of the files that were named."
    )
