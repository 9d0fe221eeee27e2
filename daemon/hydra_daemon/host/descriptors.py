"""Shares out the limit on open files, so that the daemon always has some descriptors left to work with.

The first quarter of the limit may go to descriptors that the daemon can do without, such as pidfds. Bridges
may use all but a reserve. A new descriptor takes the lowest free number, so opening one is a cheap way to
learn whether the first quarter is full.
"""

import os
import resource
from contextlib import suppress

_WANTED = 8192
"""This is enough for a pidfd and a bridge for each of 1,000 sessions, and as many terminals in tmux."""
_RESERVE = 56
"""This many descriptors are kept free for tmux clients, the user's commands, and files."""


def raise_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _WANTED if soft < 0 else soft


def most_sessions() -> int:
    """Returns how many live sessions the limit allows.

    Each needs a descriptor here for its bridge, and one in tmux, which inherits the limit.
    """
    return max(0, limit() - limit() // 4 - _RESERVE)


def can_spare_one() -> bool:
    """Returns whether a descriptor may be spent on something that the daemon can do without."""
    return _lowest_free() < limit() // 4


def have_room_for_a_bridge() -> bool:
    """Returns whether a bridge that has just connected leaves the reserve free.

    Its descriptor may have a high number while a lower one is free, so all open descriptors are counted.
    """
    with suppress(OSError):
        return len(os.listdir("/dev/fd")) <= limit() - _RESERVE
    return False


def shortage_message() -> str:
    return (
        f"The daemon may have only {limit():,} files open (`ulimit -n`), which is enough for"
        f" {most_sessions():,} live sessions. Raise the limit and run `hydra restart`, or stop some."
    )


def _lowest_free() -> int:
    try:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return limit()
    os.close(descriptor)
    return descriptor
