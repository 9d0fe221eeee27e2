"""The pure lifecycle, one decision at a time."""

from dataclasses import replace

import pytest

from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.policy import Policy, delay_after
from sessions.simulation import exit_record

POLICY = Policy("on-failure", max_restarts=3, restart_delay=1, disconnect_wait=15)
RUNNING = lc.Lifecycle(
    POLICY, expects_bridge=True, recorded=lc.RecordedLives(1), generation=1, bridge="connected"
)
DROP, CONNECT = lc.BridgeChanged(False), lc.BridgeChanged(True)


def after(*events, state=RUNNING):
    """The state after all of the events, and the effects of the last."""
    for event in events:
        state, effects = lc.step(state, event)
    return state, effects


def seen(pane, generation=2):
    return lc.Probed(generation, pane, loop_alive=pane == "alive", agent_alive=pane == "alive")


def over(cause="lost", **fields):
    return lc.RecordedLives(1, exit_record(0, cause, **fields))


def test_dropped_bridge_raises_the_generation_and_only_probes():
    state, effects = after(DROP)
    assert effects == [lc.Probe(generation=2)]
    assert lc.public_state(state) == "running"


def test_live_loop_is_given_the_disconnect_wait():
    _, effects = after(DROP, seen("alive"))
    assert effects == [lc.RecordSessionEvent("waiting"), lc.SetTimer(15, lc.TimerFired(2, "bridge"))]


def test_agent_that_stays_without_a_bridge_is_unreachable_and_left_running():
    state, effects = after(DROP, seen("alive"), lc.TimerFired(2, "bridge"), seen("alive"))
    assert effects == [lc.RecordSessionEvent("unreachable")]
    assert lc.public_state(state) == "unreachable"
    assert lc.public_state(after(CONNECT, state=state)[0]) == "running"


def test_wait_from_before_a_reconnect_is_dropped():
    state, effects = after(DROP, seen("alive"), CONNECT, lc.TimerFired(2, "bridge"))
    assert (state.bridge, effects) == ("connected", [])


@pytest.mark.parametrize("pane", ["alive", "dead", "gone", "unknown"])
def test_probe_from_before_a_reconnect_is_made_again(pane):
    assert after(DROP, CONNECT, seen(pane))[1] == [lc.Probe(generation=3)]


def test_suspicion_during_a_probe_is_not_lost():
    assert after(DROP, lc.LossSuspected(), seen("alive"))[1] == [lc.Probe(generation=2)]


def test_dead_pane_is_cleared():
    assert after(DROP, seen("dead"))[1] == [lc.RecordSessionEvent("pane_dead"), lc.Clear()]


def test_missing_session_is_cleared_as_vanished():
    assert after(DROP, seen("gone"))[1] == [lc.RecordSessionEvent("vanished"), lc.Clear(vanished=True)]


def test_unanswered_probe_is_reported_once_and_asked_again():
    again = lc.TimerFired(2, "probe")
    assert after(DROP, seen("unknown"))[1] == [lc.RecordSessionEvent("unanswered"), lc.SetTimer(0.05, again)]
    assert after(DROP, seen("unknown"), again, seen("unknown"))[1] == [lc.SetTimer(0.1, again)]


@pytest.mark.parametrize("pane", ["dead", "gone", "unknown"])
def test_session_that_the_records_show_ended_stays_ended_and_did_not_vanish(pane):
    finished = over("finished", next="end")
    state, effects = after(lc.Recorded(finished), DROP, seen(pane))
    assert effects == [lc.Clear()]
    assert lc.public_state(after(lc.Cleared(finished), lc.Removed(), state=state)[0]) == "finished"


def test_relaunch_spends_from_the_budget_that_the_loop_left():
    state, effects = after(DROP, seen("dead"), lc.Cleared(over(spent=2)))
    assert effects == [lc.BackOff(2)]
    assert after(lc.BackOffEnded(), state=state)[1] == [lc.Launch(spent=3)]


def test_spent_budget_fails_the_session():
    state, _ = after(DROP, seen("dead"), lc.Cleared(over(spent=3)), lc.Removed())
    assert lc.public_state(state) == "failed"


def test_result_of_clearing_applies_though_the_generation_moved():
    assert after(DROP, seen("dead"), CONNECT, lc.Cleared(over()))[1] == [lc.BackOff(0)]


def test_stop_overtakes_a_back_off_that_has_just_run_out():
    waiting, _ = after(DROP, seen("dead"), lc.Cleared(over()))
    state, effects = after(lc.Requested("stop"), lc.BackOffEnded(), state=waiting)
    assert effects == []
    assert lc.public_state(after(lc.Cleared(over()), lc.Removed(), state=state)[0]) == "stopped"


def test_respawn_of_an_ended_session_has_a_full_budget():
    failed = replace(RUNNING, phase=lc.SessionPhase.ENDED, outcome="failed")
    _, effects = after(lc.Requested("respawn"), lc.Cleared(over(spent=3)), state=failed)
    assert effects == [lc.Launch(spent=0, is_respawn=True)]


def test_plain_command_runs_without_a_bridge():
    fresh = lc.Lifecycle(POLICY, expects_bridge=False)
    state, effects = after(lc.Created(), lc.LoopLaunched(True), lc.Recorded(lc.RecordedLives(1)), state=fresh)
    assert (lc.public_state(state), effects) == ("running", [])


def test_delay_is_nothing_at_first_then_doubles_up_to_thirty_seconds():
    assert [delay_after(POLICY, spent) for spent in (*range(8), 10**6)] == [0, 1, 2, 4, 8, 16, 30, 30, 30]
