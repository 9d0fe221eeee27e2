"""Knowing a process for certain, signalling it, and waiting for its death."""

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
from hydra_daemon.host.process_table import HAS_PROC, Row, row_in_proc, rows_from_ps
from hydra_shell.records import LoopRecord, StartRecord

_BIRTH_TOLERANCE = 5.0


@dataclass(frozen=True, slots=True)
class Process:
    """A pid and its birth, since a pid alone may be reused. No change of the clock moves a birth.

    With /proc it is the boot's id and the start tick. Elsewhere it is empty, and the time that the kernel
    noted at the process's start must be close to `at`, which was read from the same clock.
    """

    pid: int
    born: str
    at: float = field(compare=False)

    @classmethod
    def of(cls, record: LoopRecord | StartRecord) -> "Process":
        return cls(record.pid, record.born, record.at / 1000)

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        if HAS_PROC:
            row = row_in_proc(pid)
            return cls.listed(row) if row else None
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                return cls(pid, "", _noted_start(process))
        return None

    @classmethod
    def listed(cls, row: Row) -> "Process":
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
        self.signal(signal.SIGCONT)  # a stopped process acts on nothing but KILL

    async def death(self) -> None:
        with suppress(AttributeError, OSError):  # no pidfd here, or the process is gone
            if descriptors.are_plentiful():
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
    with suppress(psutil.Error):
        return (pid and psutil.Process(pid).cwd()) or None
    return None


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() if HAS_PROC else ""


@lru_cache(maxsize=4096)
def _noted_start(process: psutil.Process) -> float:
    """From `ps`, since psutil's own figure follows the clock. Its notion of the same process does not."""
    if rows := rows_from_ps("-p", str(process.pid)):
        return _seconds(rows[0].birth)
    raise psutil.NoSuchProcess(process.pid)


def _seconds(birth: str) -> float:
    day_and_after = birth[6:].rjust(12, "0")
    return calendar.timegm(time.strptime(birth[3:6] + day_and_after, "%b%d%H%M%S%Y"))
