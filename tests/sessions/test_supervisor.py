"""The real Supervisor on a virtual clock."""

import errno
import math
from itertools import pairwise

import pytest
import trio

from hydra_daemon.errors import HydraError
from hydra_daemon.host.tmux import TmuxTimeout, Unanswered
from sessions.simulation import Machine

HOUR = 3600


@pytest.fixture
async def machine(tmp_path, nursery):
    return Machine(tmp_path, nursery)


async def lose_and_regain(subject):
    """How long the relaunch took to begin."""
    lost_at = trio.current_time()
    subject.lose_loop()
    await trio.sleep(100)
    return subject.launches[-1][0] - lost_at


async def test_bridge_that_drops_for_two_seconds_costs_nothing(machine, autojump_clock):
    job = await machine.start()
    job.bridge(False)
    await trio.sleep(2)
    job.bridge(True)
    await trio.sleep(HOUR)
    assert (job.session.state, job.clears, len(job.launches)) == ("running", 0, 1)
    assert machine.events() == ["bridge.waiting"]


async def test_agent_is_unreachable_after_exactly_the_disconnect_wait(machine, autojump_clock):
    job = await machine.start()
    job.bridge(False)
    await job.reaches("unreachable")
    assert trio.current_time() == 15
    await trio.sleep(HOUR)
    assert (job.session.state, job.clears) == ("unreachable", 0)


async def test_second_drop_gets_a_whole_wait_of_its_own(machine, autojump_clock):
    job = await machine.start()
    job.bridge(False)
    await trio.sleep(10)
    job.bridge(True)
    job.bridge(False)
    await job.reaches("unreachable")
    assert trio.current_time() == 25


async def test_reconnect_during_a_probe_discards_what_the_probe_saw(machine, autojump_clock):
    job = await machine.start()
    machine.takes["look"] = 3
    job.pane = "gone"
    job.bridge(False)
    await trio.sleep(1)
    job.pane = "alive"
    job.bridge(True)
    await trio.sleep(HOUR)
    assert (job.session.state, job.clears, job.session.row.generation) == ("running", 0, 3)


async def test_reconnect_during_a_probe_does_not_hide_a_real_death(machine, autojump_clock):
    job = await machine.start()
    machine.takes["look"] = 3
    job.lose_loop()
    await trio.sleep(1)
    job.bridge(True)
    await trio.sleep(HOUR)
    assert [life for _, life, _ in job.launches] == [0, 1]


@pytest.mark.parametrize("slow", ["clear", "launch"])
async def test_bridge_that_flaps_during_a_respawn_leaves_one_new_life(machine, autojump_clock, slow):
    job = await machine.start()
    machine.takes[slow] = 5
    job.lose_loop()
    for connected in (False, True, False, True):
        await trio.sleep(1)
        job.bridge(connected)
    await trio.sleep(HOUR)
    assert (job.session.state, job.clears, len(job.launches)) == ("running", 1, 2)


async def test_silent_tmux_is_never_taken_for_a_death(machine, autojump_clock):
    job = await machine.start()
    job.lose_loop(pane="unknown")
    await trio.sleep(300)
    assert (job.clears, machine.events()) == (0, ["probe.unanswered"])
    job.pane = "dead"
    await trio.sleep(5)
    assert len(job.launches) == 2


async def test_relaunches_back_off_until_the_budget_is_spent(machine, autojump_clock):
    job = await machine.start(bridge=False, max_restarts=8)
    assert [await lose_and_regain(job) for _ in range(8)] == [0, 1, 2, 4, 8, 16, 30, 30]
    job.lose_loop()
    await job.reaches("failed")
    assert [spent for _, _, spent in job.launches] == list(range(9))
    assert machine.ends == ["failed"]


async def test_refilled_budget_makes_the_next_relaunch_immediate(machine, autojump_clock):
    job = await machine.start(bridge=False, max_restarts=2)
    assert [await lose_and_regain(job) for _ in range(2)] == [0, 1]
    job.record_exit("signalled", spent=0)
    assert await lose_and_regain(job) == 0
    assert job.session.restarts_left() == 1


@pytest.mark.parametrize("error", [HydraError("a bad setting"), Unanswered("tmux failed")])
async def test_relaunches_that_fail_spend_the_budget(machine, autojump_clock, error):
    job = await machine.start(bridge=False, max_restarts=3)
    machine.refuses_launches = error
    job.lose_loop()
    await job.reaches("failed")
    assert [(life, spent) for _, life, spent in job.launches] == [(0, 0), (1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(
    "error", [TmuxTimeout("no answer"), OSError(errno.ENOSPC, "No space left on device")]
)
async def test_launches_that_must_wait_slow_down_and_spend_nothing(machine, autojump_clock, error):
    job = await machine.start(bridge=False)
    machine.refuses_launches = error
    job.lose_loop()
    await trio.sleep(200)
    times = [at for at, _, _ in job.launches[1:]]
    gaps = [round(later - earlier, 1) for earlier, later in pairwise(times)]
    assert gaps == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30, 30, 30]
    assert {spent for _, _, spent in job.launches[1:]} == {1}


@pytest.mark.parametrize("slow", ["look", "clear", "back-off"])
async def test_stop_wins_over_a_pending_restart(machine, autojump_clock, slow):
    job = await machine.start(restart_delay=20)
    machine.takes[slow] = 5
    job.record_exit("signalled", spent=1)
    job.lose_loop()
    await trio.sleep(1)
    job.supervisor.ask("stop", "enough")
    await trio.sleep(HOUR)
    assert (machine.ends, len(job.launches)) == (["stopped"], 1)


async def test_stop_during_a_launch_ends_what_was_launched(machine, autojump_clock):
    job = await machine.start()
    machine.takes["launch"] = 5
    job.lose_loop()
    await trio.sleep(1)
    job.supervisor.ask("stop", "enough")
    await job.reaches("stopped")
    assert job.session.ledger.exits[1].cause == "stopped"


async def test_respawn_while_the_pane_is_being_removed_brings_it_back(machine, autojump_clock):
    job = await machine.start(bridge=False)
    machine.takes["remove"] = 5
    job.supervisor.ask("stop", "enough")
    await trio.sleep(1)
    job.supervisor.ask("respawn", "again")
    await job.reaches("running")
    assert (job.launches[1:], machine.ends) == ([(5, 1, 0)], [])


async def test_respawn_that_is_stopped_at_once_ends_the_session_again(machine, autojump_clock):
    job = await machine.start(bridge=False)
    job.supervisor.ask("stop", "enough")
    await job.reaches("stopped")
    job.supervisor.ask("respawn", "again")
    job.supervisor.ask("stop", "no, enough")
    await trio.sleep(HOUR)
    assert (machine.ends, job.session.row.ended, len(job.launches)) == (["stopped"] * 2, "stopped", 1)


async def test_fault_in_collecting_evidence_changes_nothing(machine, autojump_clock):
    job = await machine.start(bridge=False)
    machine.faults["evidence"] = math.inf
    assert await lose_and_regain(job) == 0
    assert (job.session.state, job.session.life) == ("running", 1)


@pytest.mark.parametrize("faulty", ["look", "clear"])
async def test_fault_in_a_job_is_logged_and_the_job_tried_again(machine, autojump_clock, faulty, caplog):
    job = await machine.start(bridge=False)
    machine.faults[faulty] = 2
    assert await lose_and_regain(job) == 2
    assert caplog.messages.count("A fault in the supervision of job-0") == 2


@pytest.mark.parametrize(("spent", "delay"), [(0, 0), (5, 16)])
async def test_agents_lost_together_come_back_paced_with_one_report(machine, autojump_clock, spent, delay):
    jobs = [await machine.start() for _ in range(8)]
    for job in jobs:
        job.record_exit("signalled", spent=spent)
        job.lose_loop("gone")
    await trio.sleep(60)
    assert sorted(job.launches[1][0] - delay for job in jobs) == [0, 0, 0, 0.5, 1, 1.5, 2, 2.5]
    assert machine.events().count("host.sessions_lost") == 1


async def test_one_lost_session_does_not_point_to_the_host(machine, autojump_clock):
    job = await machine.start()
    job.lose_loop("gone")
    await trio.sleep(10)
    assert machine.events() == ["session.vanished", "session.relaunching"]
