"""Knowing a process for certain, waiting for its death, and bringing it about."""

import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import psutil
import trio

from hydra_shell.records import LoopRecord, StartRecord
from hydra_shell.script import MARK_VARIABLE

_LINUX = sys.platform == "linux"
_BIRTH_TOLERANCE = 5.0


@dataclass(frozen=True, slots=True)
class Process:
    """A pid and its birth, since a pid alone may be reused.

    On Linux the birth is the boot's id and the start tick, which no change of the clock moves.
    Elsewhere it is empty, and the process must have begun close to `at`.
    """

    pid: int
    born: str
    at: float = field(compare=False)

    @classmethod
    def of(cls, record: LoopRecord | StartRecord) -> "Process":
        return cls(record.pid, record.born, record.at / 1000)

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        if _LINUX:
            born = _birth(pid)
            return cls(pid, born, 0) if born else None
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                return cls(pid, "", process.create_time())
        return None

    def alive(self) -> bool:
        now = Process.find(self.pid)
        if now is None:
            return False
        return now.born == self.born if _LINUX else abs(now.at - self.at) < _BIRTH_TOLERANCE

    def signal(self, number: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)  # a stopped process acts on nothing but KILL

    async def death(self) -> None:
        with suppress(AttributeError, OSError):  # no pidfd here, or the process is gone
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


async def end_all(find: Callable[[], list[Process]], grace: float) -> None:
    """TERM, then KILL after the grace, until `find` finds nothing: a dying process may start another."""
    deadline = trio.current_time() + grace
    asked: set[Process] = set()
    while found := await trio.to_thread.run_sync(find):
        for process in found:
            if trio.current_time() >= deadline:
                process.signal(signal.SIGKILL)
            elif process not in asked:
                process.terminate()
        asked.update(found)
        await all_dead(found, within=max(0.05, deadline - trio.current_time()))


def marked(owner: str) -> list[Process]:
    """The processes that carry the mark of any of a session's lives."""
    prefix = f"{owner}."
    found = (Process.find(pid) for pid in psutil.pids() if _mark_of(pid).startswith(prefix))
    return [process for process in found if process]


def _mark_of(pid: int) -> str:
    with suppress(OSError, psutil.Error):
        if not _LINUX:
            return psutil.Process(pid).environ().get(MARK_VARIABLE, "")
        # Many times quicker than psutil's parse of the whole environment.
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            after = (b"\0" + file.read()).partition(f"\0{MARK_VARIABLE}=".encode())[2]
        return os.fsdecode(after.partition(b"\0")[0])
    return ""


def _birth(pid: int) -> str | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, start = fields[0], int(fields[17]), int(fields[19])
    # The first thread of a dying process is a zombie while the others still run.
    return None if state in (b"Z", b"X") and threads <= 1 else f"{boot_id()}:{start}"


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() if _LINUX else ""
