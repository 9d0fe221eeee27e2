import os
import signal
from contextlib import closing

import pytest
from msgspec.structs import replace

from hydra_daemon.sessions.housekeeping import ENDED_KEPT
from hydra_daemon.store import journal
from hydra_daemon.store.store import Store
from hydra_shell.records import Ledger
from sessions.simulation import exit_record
from support.hydra import SLEEP, alive, eventually
from support.stored import copy_session

FLOOD = 'seq 100000 | tee -a "$HYDRA_DEBUG_LOG" >&2'


@pytest.fixture
def hydra(hydra):
    hydra.env |= {"HYDRA_HEALTH_INTERVAL": "100ms", "HYDRA_LOG_LIMIT_KB": "8"}
    return hydra


def within_limit(hydra):
    logs = [hydra.files("it") / name for name in ("0.stderr", "0.debug")]
    return all(log.stat().st_size <= 8192 for log in logs)


def test_the_logs_of_a_long_life_are_capped_and_go_on(hydra):
    hydra.bash("it", f"{FLOOD}; touch flooded; read -r; echo later >&2; exit 1", restart="never")
    eventually((hydra.work / "flooded").exists)

    eventually(lambda: within_limit(hydra))

    hydra.tmux("send-keys", "-t", hydra.session("it")["paneId"], "Enter")
    assert hydra.until("it", state="failed")["lastExit"]["reason"] == "exited with code 1: later"
    assert (hydra.files("it") / "0.stderr").read_text().endswith("later\n")


def test_the_logs_of_a_life_that_has_ended_are_capped_too(hydra):
    hydra.bash("it", f"until [[ -e go ]]; do sleep 0.05; done; {FLOOD}")
    hydra.until("it", state="running")
    hydra.kill_daemon()
    (hydra.work / "go").touch()
    eventually(lambda: hydra.json("why", "it"))

    hydra.up()

    eventually(lambda: within_limit(hydra))
    first, *numbers = (hydra.files("it") / "0.debug").read_text().splitlines()
    assert first == "[hydra] earlier lines were dropped"
    assert numbers == [str(number) for number in range(100_001 - len(numbers), 100_001)]
    assert len(numbers) > 600


def test_old_ended_sessions_and_old_events_are_pruned(hydra):
    for name in ("old", "recent"):
        hydra.bash(name, "true")
        hydra.until(name, state="finished")
    hydra.bash("live", "sleep 1000")
    files = hydra.files("old")
    hydra.cli("down")
    with closing(Store(hydra.state.database)) as store, store.transaction():
        (row, _), *_ = store.sessions.all()
        store.sessions.save(replace(row, ended_at="2020-01-01T00:00:00.000Z"))
        store.execute("UPDATE events SET seq = seq + ? WHERE seq > 2", journal.EVENTS_KEPT)

    hydra.up()

    eventually(lambda: not files.exists())
    assert [each["name"] for each in hydra.request("list", ended=True)] == ["recent", "live"]
    assert hydra.events()[0]["seq"] == 3 + journal.EVENTS_KEPT


def pings_while(hydra, count):
    """The values that `count` took between two answers of the daemon's."""
    seen = set()
    with hydra.connect() as connection:
        while left := count():
            connection.request("ping")
            seen.add(left)
    return seen


@pytest.mark.slow
def test_daemon_answers_while_it_prunes(hydra):
    session = hydra.bash("job", "true")["sessionId"]
    hydra.until("job", state="finished")
    hydra.cli("down")
    copy_session(hydra.state, session, ENDED_KEPT + 200)
    hydra.up()
    assert len(pings_while(hydra, lambda: len(os.listdir(hydra.state.sessions)) - ENDED_KEPT)) > 10


@pytest.mark.slow
def test_daemon_answers_while_it_reads_in_many_exits(hydra):
    hydra.spawn("job", SLEEP)
    ledger = Ledger(hydra.files("job") / "ledger")
    hydra.request("kill", name="job")
    hydra.request("respawn", name="job")
    loop = hydra.until("job", state="running", life=1)["loopPid"]
    hydra.kill_daemon()
    os.kill(loop, signal.SIGTERM)
    eventually(lambda: not alive(loop))
    for life in range(2, 3002):
        ledger.append(exit_record(life, "crashed", next="restart"))
    hydra.up()
    with hydra.connect() as connection:
        seen = pings_while(hydra, lambda: max(0, 3001 - connection.request("list")[0]["lastExit"]["life"]))
    assert len(seen) > 10
    assert len(hydra.events("life.ended")) == 3002
