"""Asks the kernel's log whether the out-of-memory killer ended a process."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import trio

from hydra_daemon.host import commands
from hydra_daemon.host.processes import boot_id


async def killed_for_memory(pid: int, born: str) -> bool:
    """Returns whether the kernel killed the process for memory. It is False if the log cannot be read.

    `born` is the boot's id and the process's start tick, as in `Process`.
    """
    boot, _, ticks = born.partition(":")
    if not boot or boot != boot_id():
        return False
    try:
        entries = await trio.to_thread.run_sync(lambda: list(_ring_buffer()))
    except OSError:
        entries = await _from_journald()
    return log_shows_kill(entries, pid, since=int(ticks) / os.sysconf("SC_CLK_TCK") - _time_asleep() - 1)


def log_shows_kill(entries: Iterable[tuple[float, str]], pid: int, since: float) -> bool:
    """Returns whether the entries, each (seconds after boot, text), show that the pid was killed.

    An entry from before `since` is about an earlier process with that pid.
    """
    return any(at >= since and f"Killed process {pid} (" in text for at, text in entries)


def _time_asleep() -> float:
    """Returns how long the machine has slept, which a start tick counts and the log's clock omits."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()


def _ring_buffer() -> Iterator[tuple[float, str]]:
    descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    try:
        with suppress(BlockingIOError):
            while entry := os.read(descriptor, 8192):
                if b"Killed process" in entry:
                    header, _, text = entry.partition(b";")
                    yield int(header.split(b",")[2]) / 1e6, text.decode(errors="replace")
    finally:
        os.close(descriptor)


async def _from_journald() -> list[tuple[float, str]]:
    if not (journalctl := shutil.which("journalctl")):
        return []
    output = await commands.run([journalctl, "-kq", "-n", "2000", "-o", "short-monotonic"], within=1)
    found = re.findall(r"^\[\s*([\d.]+)\](.*)", output.out if output else "", re.MULTILINE)
    return [(float(at), text) for at, text in found]
