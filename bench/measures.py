"""Readings of processes, and the table that they go into."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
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
    """From the scheduler's nanosecond counts, plus that of helpers which have come and gone."""
    total = 0.0
    for process in processes:
        times = process.cpu_times()
        total += times.children_user + times.children_system
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            with suppress(OSError):
                total += (
                    int(Path(f"/proc/{process.pid}/task/{thread}/schedstat").read_text().split()[0]) / 1e9
                )
    return total
