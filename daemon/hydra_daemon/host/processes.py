"""Identifies a process even if its pid is reused, signals it, and waits for its death."""

import calendar
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

import psutil
import trio

from hydra_daemon.host import descriptors
from hydra_daemon.host.process_table import HAS_PROC, ProcessRow, row_in_proc, rows_from_ps
from hydra_shell.records import LoopRecord, StartRecord

_BIRTH_TOLERANCE = 5.0


@dataclass(frozen=True, slots=True)
class Process:
    """A pid and its birth, since a pid alone may be reused. No change of the clock moves a birth.

    With /proc, `born` is the boot's id and the start tick. Elsewhere `born` is empty, and the time that the
    kernel noted at the process's start must be close to `at`, which was read from the same clock.
    """

    pid: int
    born: str
    at: float = field(compare=False)

    @classmethod
    def of(cls, record: LoopRecord | StartRecord) -> "Process":
        return cls(record.pid, record.born, record.at / 1000)

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        """Returns the process that has this pid now, if any."""
        if HAS_PROC:
            row = row_in_proc(pid)
            return cls.listed(row) if row else None
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                return cls(pid, "", _noted_start(process))
        return None

    @classmethod
    def listed(cls, row: ProcessRow) -> "Process":
        """Returns the process that a row of the process table describes."""
        if HAS_PROC:
            return cls(row.pid, f"{boot_id()}:{row.birth}", 0)
        return cls(row.pid, "", _seconds(row.birth))

    def alive(self) -> bool:
        now = Process.find(self.pid)
        if now is None:
            return False
        return now.born == self.born if HAS_PROC else abs(now.at - self.at) < _BIRTH_TOLERANCE

    def is_of_this_boot(self) -> bool:
        return self.born.startswith(boot_id()) if HAS_PROC else self.at > psutil.boot_time()

    def signal(self, number: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)  # A stopped process acts on nothing but KILL.

    async def death(self) -> None:
        """Waits until the process is dead, on a pidfd if one can be spared, or else by polling."""
        with suppress(AttributeError, OSError):  # This system has no pidfd, or the process is gone.
            if descriptors.can_spare_one():
                descriptor = os.pidfd_open(self.pid)
                try:
                    if self.alive():
                        await trio.lowlevel.wait_readable(descriptor)
                    return
                finally:
                    os.close(descriptor)
        pause = 0.01
        while self.alive():
            await trio.sleep(pause)
            pause = min(pause * 2, 1)


async def all_dead(processes: Iterable[Process], within: float) -> bool:
    """Waits at most `within` seconds for all the processes to die. Returns whether they did."""
    with trio.move_on_after(within):
        for process in processes:
            await process.death()
        return True
    return False


def is_suspended(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def directory_of(pid: int | None) -> str | None:
    """Returns the working directory of the process, or None if it cannot be read."""
    with suppress(psutil.Error):
        return (pid and psutil.Process(pid).cwd()) or None
    return None


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() if HAS_PROC else ""


@lru_cache(maxsize=4096)
def _noted_start(process: psutil.Process) -> float:
    """Returns the start time that the kernel noted, as `ps` reports it.

    psutil's own figure moves when the clock is set. Its notion of the same process does not, so that can be
    the cache's key.
    """
    if rows := rows_from_ps("-p", str(process.pid)):
        return _seconds(rows[0].birth)
    raise psutil.NoSuchProcess(process.pid)


def _seconds(birth: str) -> float:
    """Converts a birth from `ps`, such as "ThuJan10930002026" in UTC, to seconds since the epoch."""
    day_and_after = birth[6:].rjust(12, "0")
    return calendar.timegm(time.strptime(birth[3:6] + day_and_after, "%b%d%H%M%S%Y"))
