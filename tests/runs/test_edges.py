"""Where each verdict, timeout and check leads, in each built-in protocol."""

import pytest

from hydra_daemon.runs import events
from hydra_daemon.runs import step as steps
from hydra_daemon.runs.catalogue import BUILT_IN, read_protocol
from runs.driving import MINUTE, Simulated

TIMEOUT, DONE, CHANGES = "timeout", None, "request_changes"

# With two rounds: the moves, and where the last one leads.
EDGES = [
    ("review", ["approve"], ("closing", 1)),
    ("review", [CHANGES], ("owner_turn", 1)),
    ("review", [TIMEOUT], "cancelled"),
    ("review", [CHANGES, DONE], ("critic_turn", 2)),
    ("review", [CHANGES, TIMEOUT], "cancelled"),
    ("review", [CHANGES, DONE, "approve"], ("closing", 2)),
    ("review", [CHANGES, DONE, CHANGES], ("owner_turn", 2)),
    ("review", [CHANGES, DONE, CHANGES, DONE], "unresolved"),
    ("review", ["approve", DONE], "complete"),
    ("review", ["approve", TIMEOUT], "complete"),
    ("build", [DONE], ("reviewing", 1)),
    ("build", [TIMEOUT], "cancelled"),
    ("build", [DONE, "approve"], ("closing", 1)),
    ("build", [DONE, CHANGES], ("implementing", 2)),
    ("build", [DONE, TIMEOUT], "cancelled"),
    ("build", [DONE, CHANGES, DONE, CHANGES], "unresolved"),
    ("build", [DONE, CHANGES, DONE, "approve"], ("closing", 2)),
    ("build", [DONE, "approve", DONE], "complete"),
    ("build", [DONE, "approve", TIMEOUT], "complete"),
    ("solo", [DONE], "complete"),
    ("solo", [TIMEOUT], "cancelled"),
    ("spike", [DONE], ("steering", 1)),
    ("spike", [TIMEOUT], ("reporting", 1)),
    *(("spike", [DONE, move], ("exploring", 2)) for move in ("continue", "redirect", TIMEOUT)),
    *(("spike", [DONE, move, DONE, move], ("reporting", 2)) for move in ("continue", "redirect", TIMEOUT)),
    ("spike", [DONE, "wrap_up"], ("reporting", 1)),
    ("spike", [DONE, "wrap_up", DONE], "complete"),
    ("spike", [DONE, "wrap_up", TIMEOUT], "complete"),
    ("critique", ["approve"], "complete"),
    ("critique", [CHANGES], "unresolved"),
    ("critique", [TIMEOUT], "cancelled"),
]


def played(protocol, moves, **plan):
    run = Simulated(protocol, **{"rounds": 2, **plan})
    for move in moves:
        run.time_out() if move == TIMEOUT else run.advance(move)
    return run


@pytest.mark.parametrize(("protocol", "moves", "place"), EDGES, ids=str)
def test_edge(protocol, moves, place):
    run = played(protocol, moves)
    assert run.place == place
    assert [turn.verdict for turn in run.state.turns] == [move for move in moves if move != TIMEOUT]


def test_the_table_above_leaves_no_edge_out():
    tried = {(name, played(name, moves[:-1]).state.phase, moves[-1]) for name, moves, _ in EDGES}
    defined = {
        (path.stem, name, move)
        for path in BUILT_IN.glob("*.toml")
        for name, phase in read_protocol(path).phases.items()
        for move in (*(phase.verdicts or [DONE]), TIMEOUT)
    }
    assert tried == defined
    assert len(defined) == 27


@pytest.mark.parametrize(
    ("protocol", "moves", "actor", "minutes"),
    [
        ("review", [], "critic", 10),
        ("review", [CHANGES], "owner", 30),
        ("review", ["approve"], "owner", 5),
        ("build", [], "builder", 30),
        ("build", [DONE], "critic", 20),
        ("build", [DONE, "approve"], "builder", 5),
        ("spike", [], "explorer", 60),
        ("spike", [DONE], "guide", 5),
        ("spike", [DONE, "wrap_up"], "explorer", 10),
        ("critique", [], "critic", 20),
    ],
)
def test_each_phase_has_its_actor_and_window(protocol, moves, actor, minutes):
    run = played(protocol, moves)
    assert (run.state.actor, run.time_out()) == (actor, minutes * MINUTE)


def test_closing_gives_the_summary_and_leaves_no_findings():
    run = played("review", [CHANGES, DONE, "approve"])
    run.advance(content="  all is well ")
    assert (run.state.summary, run.state.findings, run.state.reason) == ("all is well", None, None)


def test_closing_that_times_out_says_why_there_is_no_summary():
    state = played("review", ["approve", TIMEOUT]).state
    assert (state.summary, state.reason) == (None, "the owner timed out in closing after 5m")


def test_unresolved_review_keeps_the_latest_findings():
    run = played("review", [CHANGES, DONE])
    run.advance(CHANGES, "still broken")
    run.advance()
    assert (run.state.findings, run.state.summary) == ("still broken", None)
    assert run.state.reason.startswith("no round is left")


@pytest.mark.parametrize("verdict", ["approve", CHANGES])
def test_findings_are_a_critiques_summary(verdict):
    run = Simulated("critique")
    run.advance(verdict, "what I found")
    assert run.state.summary == "what I found"


@pytest.mark.parametrize(
    ("moves", "call", "told"),
    [
        ([], events.Advanced("owner", "words"), "the critic's turn"),
        ([], events.Extended("owner", 5, "why"), "the critic's turn"),
        ([], events.Extended("critic", float("nan"), "why"), "from 1 to 15"),
        ([], events.Extended("critic", 5, " "), "reason"),
        ([], events.Advanced("critic", " \n", "approve"), "empty"),
        ([], events.Advanced("critic", "words"), "approve, request_changes"),
        ([], events.Advanced("critic", "words", "maybe"), "approve, request_changes"),
        ([CHANGES], events.Advanced("owner", "words", "approve"), "takes no verdict"),
        ([CHANGES], events.Advanced("critic", "words", CHANGES, 1), "the owner's turn"),
        ([CHANGES, DONE], events.Advanced("critic", "words", CHANGES, 1), r"critic's turn \(turn 3"),
        (["approve", DONE], events.Advanced("owner", "words"), "ended: complete"),
        (["approve", DONE], events.RunCancelled("on request"), "ended: complete"),
    ],
)
def test_bad_call_is_refused_and_told_why(moves, call, told):
    with pytest.raises(steps.Refused, match=told):
        played("review", moves).tell(call)


def test_check_follows_each_owner_turn_and_is_not_repeated_before_closing():
    run = played("review", [CHANGES, DONE], check="true")
    with pytest.raises(steps.Refused, match="the check is running"):
        run.tell(events.Advanced("critic", "words", "approve"))
    run.check(passed=True)
    assert run.place == ("critic_turn", 2)
    run.advance("approve")
    assert (run.place, len(run.state.checks)) == (("closing", 2), 1)


@pytest.mark.parametrize(("passed", "place"), [(True, ("closing", 1)), (False, ("owner_turn", 1))])
def test_check_that_has_not_passed_yet_comes_before_closing(passed, place):
    run = played("review", ["approve"], check="true")
    run.check(passed)
    assert run.place == place


def test_fix_for_a_check_that_failed_after_approval_is_reviewed():
    run = played("review", ["approve"], check="true")
    run.check(passed=False)
    run.advance()
    run.check(passed=True)
    assert run.place == ("critic_turn", 2)


@pytest.mark.parametrize(("protocol", "moves"), [("review", [CHANGES]), ("build", [])])
def test_failed_check_costs_no_round_and_the_third_in_a_row_ends_the_run(protocol, moves):
    run = played(protocol, moves, check="false")
    place = run.place
    for expected in (place, place, "unresolved"):
        run.advance()
        run.check(passed=False)
        assert run.place == expected
    assert run.state.reason == "the check failed 3 times in a row"


def test_pass_clears_the_count_of_failures():
    run = Simulated("build", check="flaky")
    for verdict in (CHANGES, "approve"):
        for passed in (False, False, True):
            run.advance()
            run.check(passed)
        run.advance(verdict)
    assert run.place == ("closing", 2)


def test_new_daemon_runs_the_check_again_or_gives_the_turn_again():
    assert played("build", [DONE], check="true").tell(events.Resumed()) == [events.RunCheck()]
    assert played("build", [DONE]).tell(events.Resumed()) == [events.GiveTurn(again=True)]
