"""The limit on open files, shared out so that the daemon always has some left to work with.

A new descriptor takes the lowest free number. So what is held for long is opened only while that number is
under a line, and the numbers above the line stay free.
"""

import os
import resource
from contextlib import suppress

_WANTED = 8192
"""A process handle and a bridge for each of 1,000 sessions, and as many terminals in tmux."""
_RESERVE = 56
"""For tmux clients, the user's commands, and files."""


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
    """Each needs one here for its bridge, and one in tmux, which inherits the limit."""
    return max(0, limit() - limit() // 4 - _RESERVE)


def are_plentiful() -> bool:
    """The first quarter may go to conveniences."""
    return _lowest_free() < limit() // 4


def fit_a_bridge() -> bool:
    """One whose connection is open already. It may be above the line and a gap, so all are counted."""
    with suppress(OSError):
        return len(os.listdir("/dev/fd")) <= limit() - _RESERVE
    return False


def shortage() -> str:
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
