"""Growth from 10 sessions to 1,000, with a full journal."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

from bench.measures import Row, cpu_seconds, medians, pss_mib, timed
from bench.supervisors import HydraDaemon
from hydra_daemon.store.journal import EVENTS_KEPT
from hydra_daemon.store.store import Store

_POLLS = 10
_UNITS = {"start-up": "ms", "`list`": "ms", "CPU of one health poll": "ms", "PSS": "MiB"}


def growth(peers: Path) -> Iterator[Row]:
    at = {count: _measure(peers, count) for count in (10, 100, 1000)}
    for measure, unit in _UNITS.items():
        basis = f"10 x that at 100 ({at[100][measure]:.4g}; at 10, {at[10][measure]:.4g})"
        yield Row(
            f"{measure} at 1,000", at[1000][measure], unit, 10 * at[100][measure], basis, at[100][measure]
        )
    few, many = at[1000]["restart at 10"], at[1000]["restart"]
    basis = f"1.25 x that at 10 ({few:.3g}), to allow for noise"
    yield Row("`kill -9` to next start at 1,000", many, "ms", 1.25 * few, basis, few)


def _measure(peers: Path, count: int) -> dict[str, float]:
    with HydraDaemon(peers, count) as hydra:
        box = hydra.box
        hydra.time_to_start()
        box.cli("down")
        with closing(Store(box.state.database)) as store, store.transaction():
            for number in range(EVENTS_KEPT):
                store.journal.add("life.started", f"life {number} started", session="child-0")

        def start_up() -> float:
            box.cli("down")
            return timed(lambda: (box.up(), _await_adoption(hydra)))

        figures = medians({"start-up": start_up}, rounds=3) | medians(
            {"`list`": hydra.time_to_list}, rounds=7
        )
        figures["PSS"] = pss_mib(hydra.own_processes())
        if count == 1000:
            figures |= _restarts_beside_ten(peers, hydra)
        box.env["HYDRA_HEALTH_INTERVAL"] = "1"
        start_up()
        time.sleep(2)
        busy = [process for process in hydra.own_processes() if process.name() != "bash"]
        before = cpu_seconds(busy)
        time.sleep(_POLLS)
        figures["CPU of one health poll"] = (cpu_seconds(busy) - before) / _POLLS * 1000
    return figures


def _restarts_beside_ten(peers: Path, hydra: HydraDaemon) -> dict[str, float]:
    """By turns, since the machine's speed drifts. Ten sessions have only ten first restarts, so 8 x 10."""
    with ExitStack() as stack:
        tens = [stack.enter_context(HydraDaemon(peers, 10)) for _ in range(8)]
        for ten in tens:
            ten.time_to_start()
        turns = cycle(tens)
        timers = {
            "restart": hydra.children.time_a_restart,
            "restart at 10": lambda: next(turns).children.time_a_restart(),
        }
        return medians(timers, rounds=79, pause=0.3)


def _await_adoption(hydra: HydraDaemon) -> None:
    """A session's pane is known once it has been probed."""
    while not all(session["paneId"] for session in hydra.box.request("list")):
        time.sleep(0.05)
