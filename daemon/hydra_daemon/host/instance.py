"""One daemon for each state directory: its lock, and starting and ending its process.

The command line imports this, so it does without trio.
"""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError

DAEMON_COMMAND = (sys.executable, "-P", "-m", "hydra_daemon", "up", "--foreground")

_TIME_TO_SHOW = 5
"""A daemon that is starting has yet to write its pid, and one that is dying has closed its files."""


class StateLock:
    """A daemon's hold on its state. Once a file that it has open is gone, another daemon may be in charge."""

    def __init__(self) -> None:
        self._files: dict[Path, os.stat_result] = {}

    def cover(self, path: Path) -> None:
        self._files[path] = path.stat()

    def confirm(self) -> None:
        """Or exits on the spot: even tidying up would touch what may now be another daemon's."""
        for path, held in self._files.items():
            try:
                if os.path.samestat(held, path.stat()):
                    continue
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:  # unknown is not gone
                continue
            logging.error("%s was removed or replaced. Exiting, and leaving the agents as they are.", path)
            os._exit(1)


@contextmanager
def sole_daemon(state: StateDir) -> Iterator[StateLock]:
    with open(os.open(state.lock, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as lock:
        for _ in range(20):  # `running_pid` holds it for an instant
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise HydraError(f"A daemon is already running for {state.root}. See `hydra health`.")
        lock.write(f"{os.getpid():<10}\n".encode())  # in place, so that it works on a full disk
        state_lock = StateLock()
        state_lock.cover(state.lock)
        try:
            yield state_lock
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
    last_seen = time.monotonic()
    while (pid := running_pid(state)) is not None:
        if pid and _has_open(pid, state.lock):
            last_seen = time.monotonic()
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
                os.kill(pid, signal.SIGCONT)
        elif time.monotonic() > last_seen + _TIME_TO_SHOW:
            raise HydraError(
                f"The daemon of {state.root} runs on another machine or in another container, as pid {pid}."
                " Stop it there, and give each machine a HYDRA_STATE_DIR of its own."
            )
        time.sleep(0.02)


def _has_open(pid: int, path: Path) -> bool:
    """On a shared disk the pid may be another machine's, and a stranger's here."""
    import psutil

    with suppress(psutil.Error, OSError):
        held = path.stat()
        for file in psutil.Process(pid).open_files():
            with suppress(OSError):
                if os.path.samestat(held, os.stat(file.path)):
                    return True
    return False
