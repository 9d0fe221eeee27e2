"""Every timer, on a virtual clock. A review begins with the critic's ten minutes."""

import pytest

from hydra_daemon.runs import events
from hydra_daemon.runs import step as steps
from hydra_daemon.runs.state import next_due
from runs.driving import MINUTE, Simulated

WARNING, REMINDER, AGAIN = (
    events.RemindActor("warning"),
    events.RemindActor("reminder"),
    events.GiveTurn(again=True),
)
CRASH = "exited with code 7; its restart budget of 10 is spent"


@pytest.fixture
def run():
    return Simulated("review")


def test_warning_goes_out_once_two_minutes_before_the_timeout(run):
    assert run.time_out() == 10 * MINUTE
    assert run.times_of(WARNING) == [8 * MINUTE]
    assert run.state.reason == "the critic timed out in critic_turn after 10m"


def test_working_actor_gets_three_windows_and_a_warning_before_their_end(run):
    run.see("critic", "working")
    assert run.time_out() == 30 * MINUTE
    assert run.times_of(WARNING) == [8 * MINUTE, 28 * MINUTE]
    assert run.place == "cancelled"


def test_actor_that_stops_working_in_overtime_is_reminded_and_then_timed_out(run):
    run.see("critic", "working")
    run.wait(12 * MINUTE)
    run.see("critic", "idle")
    assert run.time_out() == MINUTE
    assert run.times_of(REMINDER) == [12 * MINUTE + 15]


def test_short_pause_in_overtime_costs_nothing(run):
    run.see("critic", "working")
    run.wait(12 * MINUTE)
    for _ in range(3):
        run.see("critic", "idle")
        run.wait(50)
        run.see("critic", "working")
        run.wait(1)
    run.time_out()
    assert run.now == 30 * MINUTE


def test_hard_limit_of_a_working_actor_takes_the_phases_timeout_edge():
    run = Simulated("spike")
    run.see("explorer", "working")
    assert (run.time_out(), run.place) == (180 * MINUTE, ("reporting", 1))


def test_idle_actor_is_reminded_once_a_turn(run):
    for condition in ("idle", "working", "idle"):
        run.see("critic", condition)
        run.wait(MINUTE)
    run.see("owner", "idle")
    run.advance("request_changes")
    run.wait(5 * MINUTE)
    assert run.times_of(REMINDER) == [15, 3 * MINUTE + 15]


@pytest.mark.parametrize(
    ("asked", "added"), [(5, 5), (1.5, 1.5), (0, 1), (-3, 1), (99, 15), (float("inf"), 15)]
)
def test_extension_adds_one_to_fifteen_minutes(run, asked, added):
    run.extend(asked)
    assert run.time_out() == (10 + added) * MINUTE


def test_extension_moves_the_warning_and_the_hard_limit(run):
    run.wait(9 * MINUTE)
    run.extend(5)
    run.see("critic", "working")
    run.time_out()
    assert (run.times_of(WARNING), run.now) == ([8 * MINUTE, 13 * MINUTE, 33 * MINUTE], 35 * MINUTE)


def test_extension_in_overtime_counts_from_then(run):
    run.see("critic", "working")
    run.wait(20 * MINUTE)
    run.extend(5)
    run.see("critic", "idle")
    assert run.time_out() == 5 * MINUTE


def test_phase_is_extended_twice_at_most_and_the_next_starts_afresh(run):
    run.extend(1)
    run.extend(1)
    with pytest.raises(steps.Refused, match="already extended"):
        run.extend(1)
    run.advance("request_changes")
    run.extend(1)
    assert run.time_out() == 31 * MINUTE


def test_window_pauses_while_the_actor_is_away_and_is_not_reset(run):
    run.wait(4 * MINUTE)
    run.see("critic", "away")
    run.wait(15 * MINUTE)
    run.see("critic", "present")
    assert run.time_out() == 6 * MINUTE


def test_actor_that_is_away_starts_no_grace_and_meets_the_hard_limit(run):
    run.see("critic", "away", "it is unreachable")
    assert run.time_out() == 30 * MINUTE
    assert run.state.reason == "the critic did not finish critic_turn: it is unreachable"
    assert run.times_of(WARNING) == []


def test_hard_limit_of_an_absent_actor_cancels_even_where_a_timeout_completes(run):
    run.advance("approve")
    run.see("owner", "away", "it is unreachable")
    assert (run.time_out(), run.place) == (15 * MINUTE, "cancelled")


def test_other_participants_absence_changes_nothing(run):
    assert run.see("owner", "away") == []
    assert run.time_out() == 10 * MINUTE


def test_window_and_hard_limit_stand_still_while_the_actor_is_held(run):
    run.wait(MINUTE)
    run.see("critic", "held")
    assert next_due(run.state) == float("inf")
    run.wait(600 * MINUTE)
    assert run.state.time_left == 9 * MINUTE
    run.see("critic", "working")
    assert run.time_out() == 29 * MINUTE


def test_new_daemon_goes_on_with_the_time_that_was_left(run):
    run.wait(4 * MINUTE)
    run.tell(events.Resumed())
    run.see("critic", "present")
    assert run.time_out() == 6 * MINUTE


def test_turn_is_given_again_once_for_each_connection_that_is_lost_or_replaced(run):
    assert run.see("critic", "away") == [AGAIN]
    assert run.see("critic", "away") + run.see("critic", "idle") + run.see("critic", "working") == []
    assert run.see("critic", "working", connection="another") == [AGAIN]


@pytest.mark.parametrize(
    ("protocol", "role", "grace"),
    [
        *((protocol, "critic", 30) for protocol in ("review", "build", "critique")),
        *(("review", "owner", 120), ("build", "builder", 120)),
        *(("spike", "guide", 120), ("spike", "explorer", 120)),
    ],
)
def test_participant_that_ended_cancels_the_run_after_its_grace(protocol, role, grace):
    run = Simulated(protocol)
    run.see(role, "ended", CRASH)
    assert (run.time_out(), run.place) == (grace, "cancelled")
    assert run.state.reason == f"the {role} ended: {CRASH}"


def test_respawn_within_the_grace_saves_the_run_and_refills_the_grace(run):
    for _ in range(3):
        run.see("critic", "ended", CRASH)
        run.wait(29)
        run.see("critic", "present")
    assert run.time_out() == 10 * MINUTE


def test_grace_counts_during_the_check():
    run = Simulated("build", check="slow")
    run.advance()
    run.see("critic", "ended", CRASH)
    run.wait(30)
    assert run.place == "cancelled"


def test_critic_that_ends_after_approving_takes_nothing_from_the_run(run):
    run.advance("approve")
    run.see("critic", "ended", CRASH)
    run.wait(4 * MINUTE)
    run.advance()
    assert run.place == "complete"


@pytest.mark.parametrize("condition", ["ended", "away", "idle", "working"])
@pytest.mark.parametrize("when", [0, 10 * MINUTE - 1, 30 * MINUTE - 1])
def test_actor_that_crashed_is_never_said_to_have_timed_out(run, condition, when):
    run.see("critic", "working")
    run.wait(when)
    run.see("critic", condition, CRASH)
    run.time_out()
    assert run.place == "cancelled"
    assert CRASH in run.state.reason
    assert "timed out" not in run.state.reason


def test_deadline_counts_through_turns_checks_and_holds():
    run = Simulated("build", check="slow", deadline=60 * MINUTE)
    run.wait(20 * MINUTE)
    run.advance()
    run.wait(10 * MINUTE)
    run.check(passed=True)
    run.see("critic", "held", "it is blocked")
    assert run.time_out() == 30 * MINUTE
    assert run.state.reason == "the run reached its deadline of 1h; the critic: it is blocked"


def test_cancel_names_what_was_wrong(run):
    run.see("critic", "ended", CRASH)
    run.tell(events.RunCancelled("cancelled on request"))
    assert run.state.reason == f"cancelled on request; the critic: {CRASH}"
