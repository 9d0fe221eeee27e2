"""Adds memory and CPU to what is reported of sessions. Nothing is measured until someone asks."""

from dataclasses import replace

import trio

from hydra_daemon import model
from hydra_daemon.host.usage import ProcessUsage, measure

_RECENT = 10.0
_SHORTEST_SPAN = 0.1
_READINGS_KEPT = 1000


class UsageMeter:
    def __init__(self) -> None:
        self._earlier: dict[int, ProcessUsage] = {}
        """By pid. CPU is a rate, and a recent reading saves the wait for a second one."""

    async def fill_in(self, views: list[model.Session]) -> None:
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
                self._earlier.pop(view.pid, None)
                self._earlier[view.pid] = usage if span >= 1 else start
        for pid in list(self._earlier)[:-_READINGS_KEPT]:
            del self._earlier[pid]


def _start_of_span(earlier: ProcessUsage | None, present: ProcessUsage) -> ProcessUsage:
    if earlier and 0 <= present.age - earlier.age <= _RECENT:
        return earlier
    return replace(present, age=0, cpu_seconds=0) if present.age <= _RECENT else present
