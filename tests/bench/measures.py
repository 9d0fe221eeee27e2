"""Readings of processes, and the table that they go into."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

import psutil


@dataclass(frozen=True)
class Row:
    measure: str
    hydra: float
    unit: str
    limit: float
    basis: str
    """How the limit came about, with the peers' figures."""
    reference: float
    """What the ratio is taken against."""

    @property
    def holds(self) -> bool:
        return self.hydra <= self.limit

    def __str__(self) -> str:
        cells = (
            self.measure,
            f"{self.hydra:.3g} {self.unit}" if self.hydra < 1000 else f"{self.hydra:.0f} {self.unit}",
        )
        ratio = f"{self.hydra / self.reference:.2f}" if self.reference else "-"
        return "| " + " | ".join((*cells, self.basis, ratio, "holds" if self.holds else "**miss**")) + " |"


def against(measure: str, unit: str, figures: dict[str, float], peer: str, factor: float) -> Row:
    others = ", ".join(f"{name} {figure:.4g}" for name, figure in figures.items() if name != "hydra")
    return Row(
        measure,
        figures["hydra"],
        unit,
        factor * figures[peer],
        f"{factor:g} x {peer} ({others})",
        figures[peer],
    )


def medians(timers: dict[str, Callable[[], float]], rounds: int, pause: float = 0) -> dict[str, float]:
    """In milliseconds. The contestants take turns, so that a busy moment falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(pause)
            samples[name].append(timer() * 1000)
    return {name: median(taken) for name, taken in samples.items()}


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def pss_mib(processes: Iterable[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """By Linux's CPU clock of each, which keeps ended threads' time, and with its dead children's."""
    total = 0.0
    for process in processes:
        times = process.cpu_times()
        total += times.children_user + times.children_system + time.clock_gettime(~process.pid << 3 | 2)
    return total
