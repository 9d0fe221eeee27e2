"""100 trivial children under each supervisor."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.floors import BareLoops, BareTmux
from bench.measures import Row, against, cpu_seconds, medians, pss_mib
from bench.supervisors import HydraDaemon, Pm2, Runit, Supervisor, Supervisord

COUNT = 100
PEERS = (Supervisord, Pm2, Runit)
KINDS = (HydraDaemon, *PEERS)
IDLE_FOR = 60
_TIMED_RESTARTS = 31


def starting(peers: Path) -> Iterator[Row]:
    def start_once(kind: type[Supervisor]) -> float:
        with kind(peers, COUNT) as supervisor:
            return supervisor.time_to_start()

    timers = {kind.name: partial(start_once, kind) for kind in (*KINDS, BareTmux, BareLoops)}
    figures = medians(timers, rounds=5, pause=0.5)
    yield against("starting 100 sessions over the API", "ms", figures, "supervisord", 2.2)


def running(peers: Path) -> Iterator[Row]:
    with ExitStack() as stack:
        everyone = hydra, supervisord, pm2, _ = [stack.enter_context(kind(peers, COUNT)) for kind in KINDS]
        for supervisor in everyone:
            supervisor.time_to_start()
        time.sleep(10)
        processes = {supervisor.name: supervisor.own_processes() for supervisor in everyone}
        before = {name: cpu_seconds(own) for name, own in processes.items()}
        time.sleep(IDLE_FOR)
        idle = {name: (cpu_seconds(own) - before[name]) / IDLE_FOR * 100 for name, own in processes.items()}
        yield against("idle CPU at 100, over 60 s", "%", idle, "supervisord", 1)
        listing = medians({"hydra": hydra.time_to_list, "supervisorctl": supervisord.time_to_list}, rounds=21)
        yield against("`hydra list` at 100, piped", "ms", listing, "supervisorctl", 0.6)
        restarts = medians(
            {each.name: each.children.time_a_restart for each in everyone}, rounds=_TIMED_RESTARTS, pause=0.2
        )
        yield against("`kill -9` to next start", "ms", restarts, "pm2", 4)
        for _ in range(COUNT - _TIMED_RESTARTS):
            for supervisor in (hydra, pm2):
                supervisor.children.time_a_restart()
        time.sleep(10)
        memory = {supervisor.name: pss_mib(supervisor.own_processes()) for supervisor in everyone}
        yield against("PSS at 100, each loop having restarted", "MiB", memory, "pm2", 2.5)
