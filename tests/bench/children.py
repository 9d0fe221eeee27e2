"""The trivial child that every supervisor runs, and the timing of its starts."""

import os
import select
import signal
import time
from pathlib import Path


class Children:
    """Each says its pid on a FIFO as it starts, then sleeps."""

    def __init__(self, folder: Path) -> None:
        fifo, self.script = folder / "starts", folder / "child.sh"
        os.mkfifo(fifo)
        self.script.write_text(f'#!/bin/sh\necho "$$" >{fifo}\nexec sleep 1000000\n')
        self.script.chmod(0o755)
        self._fifo = os.open(fifo, os.O_RDWR)
        self.pids: list[int] = []

    def await_count(self, count: int) -> None:
        while len(self.pids) < count:
            if not select.select([self._fifo], [], [], 120)[0]:
                raise TimeoutError(f"Only {len(self.pids)} of {count} children started.")
            self.pids += map(int, os.read(self._fifo, 1 << 16).split())

    def time_a_restart(self) -> float:
        """Of the child that has run longest, whose first restart no supervisor delays."""
        count, victim = len(self.pids), self.pids.pop(0)
        began = time.perf_counter()
        os.kill(victim, signal.SIGKILL)
        self.await_count(count)
        return time.perf_counter() - began
