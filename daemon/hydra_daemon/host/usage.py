"""Measures the memory and CPU of a process together with all its descendants."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True, slots=True)
class ProcessUsage:
    memory: int
    """The sum of their resident bytes. Pages that the processes share count once for each."""
    cpu_seconds: float
    """The CPU time of the process and of its descendants, living or reaped."""
    child_cpu_seconds: float
    """The descendants' part of `cpu_seconds`."""
    children: frozenset[int]
    """The pids of all its descendants."""
    age: float
    """The seconds since the process started."""


def measure(roots: Iterable[int]) -> dict[int, ProcessUsage]:
    """Returns the usage of each root that still runs, by pid. The process table is read only once."""
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)

    def below(pid: int) -> Iterator[psutil.Process]:
        for child in children.pop(pid, ()):
            yield child
            yield from below(child.pid)

    usage = {}
    for pid in roots:
        with suppress(psutil.Error):
            root, rest = psutil.Process(pid), list(below(pid))
            (memory, own, reaped), *others = map(_sample, (root, *rest))
            child_cpu = reaped + sum(cpu + its_reaped for _, cpu, its_reaped in others)
            usage[pid] = ProcessUsage(
                memory=memory + sum(sample[0] for sample in others),
                cpu_seconds=own + child_cpu,
                child_cpu_seconds=child_cpu,
                children=frozenset(process.pid for process in rest),
                age=time.time() - root.create_time(),
            )
    return usage


def _sample(process: psutil.Process) -> tuple[int, float, float]:
    """Returns the process's resident bytes, its own CPU seconds, and those of the children it has reaped."""
    with suppress(psutil.Error):
        cpu = process.cpu_times()
        return process.memory_info().rss, cpu.user + cpu.system, cpu.children_user + cpu.children_system
    return 0, 0, 0


def worked_between(earlier: ProcessUsage, later: ProcessUsage) -> bool:
    """Returns whether any descendant started, ended or used CPU between the two readings.

    An idle helper, such as the bridge, stays under the threshold.
    """
    used = later.child_cpu_seconds - earlier.child_cpu_seconds
    return later.children != earlier.children or used > max(0.02, (later.age - earlier.age) / 200)
