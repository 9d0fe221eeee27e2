"""What is done next for a task, decided with no daemon and no git."""

import pytest
from msgspec.structs import replace

from hydra_daemon.run_model import Denied, Landed
from hydra_daemon.runs import events as run_events
from hydra_daemon.runs.record import Member, Record, RefusedLanding, Result
from hydra_daemon.tasks.duties import WorkFacts, next_act, way_to_launch
from hydra_daemon.tasks.events import DutyEnded, Failed, Faulted, Stopped
from runs import driving
from tasks.simulation import Simulated

BEHIND = WorkFacts(True, is_behind=True)


@pytest.fixture
def night():
    return Simulated().plan({"a": ""}).start()


def ended_run(*, complete=True, **fields):
    run = driving.Simulated("solo")
    run.advance() if complete else run.tell(run_events.RunCancelled("stopped"))
    members = {"builder": Member("s-1", "a-builder")}
    record = Record(
        id="r-a",
        seq=1,
        state=run.state,
        members=members,
        given_owner=None,
        thread_id="t",
        cwd="/",
        started_at="",
    )
    return replace(record, **fields)


def test_each_duty_has_its_act_and_a_landing_outranks_a_stop(night):
    record, acts = ended_run(), []
    for step in (lambda: None, lambda: night.launch("a"), lambda: night.end("a")):
        step()
        acts.append(next_act(night["a"], record))
    assert acts == ["launch", "follow", "land"] and isinstance(next_act(night["a"], None), Failed)
    night.tell(Stopped, "a")
    assert next_act(night["a"], record) == DutyEnded(night["a"].id)
    assert next_act(night["a"], replace(record, landed=Landed("hydra/night", "c", "now"))) == "note_landing"


@pytest.mark.parametrize(
    ("record", "facts", "way"),
    [
        (ended_run(), BEHIND, "only_land"),
        (ended_run(), WorkFacts(False), "begin"),
        (ended_run(members={}), BEHIND, "begin"),
        (ended_run(), WorkFacts(True, is_changed_by_hand=True), "continue"),
        (ended_run(), WorkFacts(True, is_behind=True, lacks_a_dependency=True), "catch_up"),
        (ended_run(refusal=RefusedLanding("hydra/night", "a conflict")), BEHIND, "catch_up"),
        (
            ended_run(result=Result(is_unchanged=True), denials=(Denied("builder", "Write", ""),)),
            BEHIND,
            "catch_up",
        ),
        (ended_run(complete=False), BEHIND, "catch_up"),
        (ended_run(complete=False, unfinished="c"), BEHIND, "continue"),
    ],
)
def test_way_to_launch(night, record, facts, way):
    assert way_to_launch(night["a"], record, record.state.plan.protocol, facts) == way


def test_the_third_unexpected_error_makes_a_task_stuck_and_a_retry_refills_the_budget(night):
    statuses = []
    for _ in range(2):
        for _ in range(3):
            night.tell(Faulted, "a", "a fault")
            statuses.append((night["a"].status, night["a"].duty))
        night.start("a", is_retry=True)
    assert statuses == [("running", "launch"), ("running", "launch"), ("stuck", None)] * 2
