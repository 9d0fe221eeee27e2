"""Adds memory and CPU to what is reported of sessions. Nothing is measured until someone asks."""

from dataclasses import replace

import trio

from hydra_daemon import model
from hydra_daemon.host.usage import ProcessUsage, measure

_RECENT = 10.0
"""A reading may be this many seconds old, and still begin the span over which CPU is averaged."""
_SHORTEST_SPAN = 0.1
_READINGS_KEPT = 1000


class UsageMeter:
    def __init__(self) -> None:
        self._earlier: dict[int, ProcessUsage] = {}
        """An earlier reading for each pid. CPU is a rate, so a recent one saves waiting for a second."""

    async def fill_in(self, views: list[model.Session]) -> None:
        """Sets `memory_bytes` and `cpu_percent` in each view that has a process."""
        pids = [view.pid for view in views if view.pid]
        if not pids:
            return
        present = await trio.to_thread.run_sync(measure, pids)
        starts = {pid: _start_of_span(self._earlier.get(pid), usage) for pid, usage in present.items()}
        if any(starts[pid] is usage for pid, usage in present.items()):
            await trio.sleep(_SHORTEST_SPAN)
            present = await trio.to_thread.run_sync(measure, list(present))
        for view in views:
            if view.pid and (usage := present.get(view.pid)):
                start = starts[view.pid]
                span = max(usage.age - start.age, _SHORTEST_SPAN)
                view.memory_bytes = usage.memory
                view.cpu_percent = round(100 * max(0, usage.cpu_seconds - start.cpu_seconds) / span, 1)
                # The pid moves to the end, so that the oldest are dropped first.
                self._earlier.pop(view.pid, None)
                self._earlier[view.pid] = usage if span >= 1 else start
        for pid in list(self._earlier)[:-_READINGS_KEPT]:
            del self._earlier[pid]


def _start_of_span(earlier: ProcessUsage | None, present: ProcessUsage) -> ProcessUsage:
    """Returns the reading from which CPU is averaged.

    That is a recent reading, or else the start of a young process. Failing both it is `present` itself, and a
    second reading is needed.
    """
    if earlier and 0 <= present.age - earlier.age <= _RECENT:
        return earlier
    return replace(present, age=0, cpu_seconds=0) if present.age <= _RECENT else present
