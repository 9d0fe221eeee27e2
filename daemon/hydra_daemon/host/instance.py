"""Ensures that a state directory has one daemon at a time, and starts and ends that daemon's process.

The daemon holds an exclusive `flock` on a file in the directory, and writes its pid there. The command line
imports this module, so it must not import trio.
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

_TIME_TO_IDENTIFY = 5
"""How many seconds the lock may be held by no process that can be found on this machine.

That is normal for a moment: a daemon that is starting has yet to write its pid, and one that is dying has
closed its files.
"""


class StateLock:
    """Checks that the state directory is still this daemon's.

    If the lock file or the database is removed or replaced, another daemon may have taken charge.
    """

    def __init__(self) -> None:
        self._files: dict[Path, os.stat_result] = {}

    def track(self, path: Path) -> None:
        """Notes which file is at the path now, for `confirm` to compare with."""
        self._files[path] = path.stat()

    def confirm(self) -> None:
        """Exits the process at once if a tracked file has been removed or replaced.

        Even tidying up would touch what may now be another daemon's.
        """
        for path, held in self._files.items():
            try:
                if os.path.samestat(held, path.stat()):
                    continue
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:  # A file that cannot be examined is not known to be gone.
                continue
            logging.error("%s was removed or replaced. Exiting, and leaving the agents as they are.", path)
            os._exit(1)


@contextmanager
def hold_state_lock(state: StateDir) -> Iterator[StateLock]:
    """Holds the state directory's lock during the block. Raises HydraError if another daemon has it."""
    with open(os.open(state.lock, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as lock:
        for _ in range(20):  # `running_pid` may hold the lock for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise HydraError(f"A daemon is already running for {state.root}. See `hydra health`.")
        # The pid is overwritten in place, at a fixed width, so that this works on a full disk.
        lock.write(f"{os.getpid():<10}\n".encode())
        state_lock = StateLock()
        state_lock.track(state.lock)
        try:
            yield state_lock
        finally:
            os.pwrite(lock.fileno(), b" " * 10, 0)


def running_pid(state: StateDir) -> int | None:
    """Returns the pid of the daemon that holds the lock, whether or not that daemon answers.

    Returns 0 if the daemon has yet to write its pid, and None if there is no daemon.
    """
    with suppress(FileNotFoundError, NotADirectoryError), state.lock.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read().strip() or 0)
    return None


def start_detached(environment: Mapping[str, str], wrapper: tuple[str, ...] = ()) -> subprocess.Popen[bytes]:
    """Starts a daemon in the background.

    If it fails to start, its stderr says why. Once it has started, it writes to its log instead.
    """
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
    """Replaces this process with a daemon that has the given environment."""
    os.execve(DAEMON_COMMAND[0], DAEMON_COMMAND, environment)


def end_daemon(state: StateDir, grace: float = 10) -> None:
    """Ends the daemon with TERM or, after `grace` seconds, with KILL. Returns once the lock is free.

    Even KILL loses nothing, since whatever was acknowledged is on disk.
    """
    deadline = time.monotonic() + grace
    last_seen = time.monotonic()
    while (pid := running_pid(state)) is not None:
        if pid and _has_open(pid, state.lock):
            last_seen = time.monotonic()
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
                os.kill(pid, signal.SIGCONT)
        elif time.monotonic() > last_seen + _TIME_TO_IDENTIFY:
            raise HydraError(
                f"The daemon of {state.root} runs on another machine or in another container, as pid {pid}."
                " Stop it there, and give each machine a HYDRA_STATE_DIR of its own."
            )
        time.sleep(0.02)


def _has_open(pid: int, path: Path) -> bool:
    """Returns whether the process has the file open.

    On a shared disk the lock's pid may be from another machine, and belong to an unrelated process here.
    """
    import psutil

    with suppress(psutil.Error, OSError):
        held = path.stat()
        for file in psutil.Process(pid).open_files():
            with suppress(OSError):
                if os.path.samestat(held, os.stat(file.path)):
                    return True
    return False
