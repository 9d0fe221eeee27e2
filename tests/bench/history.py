"""A daemon with a past: exits to read in, sessions to prune, runs to list."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.measures import Row, against, medians, timed
from hydra_daemon.sessions.housekeeping import ENDED_KEPT
from hydra_shell.records import Ledger
from runs.driving import Scripted
from support.hydra import Hydra, eventually
from support.stored import copy_run, copy_session

SLOWEST_PING = 200
_CRASHING, _EXITS_EACH = 30, 100
_PRUNED = 2500
_RUNS = 5000
_TURN = "A paragraph of a review, of about the usual length. " * 40


def pings(_: Path) -> Iterator[Row]:
    for during, measure in {
        f"reading in {_CRASHING * _EXITS_EACH:,} exits": _catching_up,
        f"pruning {_PRUNED:,} sessions": _pruning,
        f"listing {_RUNS:,} runs": _listing,
    }.items():
        with Hydra() as hydra:
            hydra.quiet = True
            slowest, took = measure(hydra)
        basis = f"{SLOWEST_PING} ms (the work took {took:.1f} s)"
        yield Row(
            f"the slowest `ping` while {during}", slowest * 1000, "ms", SLOWEST_PING, basis, SLOWEST_PING
        )


def listings(_: Path) -> Iterator[Row]:
    with Hydra() as full, Hydra() as empty:
        full.quiet = empty.quiet = True
        _store_sessions(full, ENDED_KEPT - 2)
        _store_runs(full)
        full.up()
        empty.up()
        for command in ("list", "runs"):
            timers = {
                name: partial(timed, partial(each.cli, command))
                for name, each in (("hydra", full), ("empty", empty))
            }
            measure = f"`hydra {command}` with {ENDED_KEPT} ended sessions and {_RUNS:,} runs"
            yield against(measure, "ms", medians(timers, rounds=21), "empty", 1.5)


def _catching_up(hydra: Hydra) -> tuple[float, float]:
    hydra.env["HYDRA_RESTART_DELAY"] = "0"
    crash = "until [[ -e go ]]; do sleep 0.2; done; seq 1000 >&2; exit 3"
    ids = [hydra.bash(f"job-{n}", crash, maxRestarts=_EXITS_EACH - 1)["sessionId"] for n in range(_CRASHING)]
    hydra.cli("down")
    (hydra.work / "go").touch()
    for ledger in (Ledger(hydra.state.sessions / each / "ledger") for each in ids):
        eventually(lambda ledger=ledger: ledger.refresh() or len(ledger.exits) == _EXITS_EACH, patience=600)
    hydra.background("up", "--foreground")
    eventually(lambda: "daemon.started" in hydra.log().rpartition("daemon.stopped")[2])

    def work() -> None:
        for number in range(_CRASHING):
            hydra.request("wait", name=f"job-{number}")

    return ping_during(hydra, work)


def _pruning(hydra: Hydra) -> tuple[float, float]:
    _store_sessions(hydra, ENDED_KEPT + _PRUNED - 1)
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "5"
    hydra.up()
    time.sleep(3)
    return ping_during(hydra, lambda: eventually(lambda: len(os.listdir(hydra.state.sessions)) == ENDED_KEPT))


def _listing(hydra: Hydra) -> tuple[float, float]:
    _store_runs(hydra)
    hydra.up()
    return ping_during(hydra, lambda: [hydra.cli("runs", flag) for flag in ("--all", "--json")])


def _store_sessions(hydra: Hydra, copies: int) -> None:
    session = hydra.bash("job", "true")["sessionId"]
    hydra.until("job", state="finished")
    hydra.cli("down")
    copy_session(hydra.state, session, copies)


def _store_runs(hydra: Hydra) -> None:
    hydra.up()
    scripted = Scripted(hydra)
    scripted.cues("approve")
    run = scripted.start("critique").ended()
    hydra.cli("down")
    copy_run(hydra.state, run["runId"], _RUNS - 1, turns=[_TURN] * 4)


def ping_during(hydra: Hydra, work: Callable[[], object]) -> tuple[float, float]:
    """The slowest ping, and how long the work took."""
    waits, done = [], threading.Event()

    def ping() -> None:
        with hydra.connect() as connection:
            while not done.wait(0.005):
                waits.append(timed(partial(connection.request, "ping")))

    pinger = threading.Thread(target=ping)
    pinger.start()
    try:
        took = timed(work)
    finally:
        done.set()
        pinger.join()
    return max(waits), took
