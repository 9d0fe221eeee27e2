"""One daemon for each state directory: its lock, and starting and ending its process.

The command line imports this, so it does without trio.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError

DAEMON_COMMAND = (sys.executable, "-P", "-m", "hydra_daemon", "up", "--foreground")


@contextmanager
def sole_daemon(state: StateDir) -> Iterator[None]:
    with open(os.open(state.lock, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as lock:
        for _ in range(20):  # `running_pid` holds it for an instant
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise HydraError(f"A daemon is already running for {state.root}. See `hydra health`.")
        lock.write(f"{os.getpid():<10}\n".encode())  # in place, so that it works on a full disk
        try:
            yield
        finally:
            os.pwrite(lock.fileno(), b" " * 10, 0)


def running_pid(state: StateDir) -> int | None:
    """Of the daemon that holds the lock, whether or not it answers. 0 while it has yet to say."""
    with suppress(FileNotFoundError, NotADirectoryError), state.lock.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read().strip() or 0)
    return None


def start_detached(environment: Mapping[str, str], wrapper: tuple[str, ...] = ()) -> subprocess.Popen[bytes]:
    """Its stderr says why it did not start; once it has, it writes to its log instead."""
    return subprocess.Popen(
        (*wrapper, *DAEMON_COMMAND),
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def replace_self(environment: Mapping[str, str]) -> None:
    os.execve(DAEMON_COMMAND[0], DAEMON_COMMAND, environment)


def end_daemon(state: StateDir, patience: float = 10) -> None:
    """Returns once the lock is free. Even KILL loses nothing: what was acknowledged is on disk."""
    deadline = time.monotonic() + patience
    while (pid := running_pid(state)) is not None:
        time.sleep(0.02)
        # A daemon that has just taken the lock may not have replaced a dead one's pid yet.
        if pid and pid == running_pid(state):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
                os.kill(pid, signal.SIGCONT)
