"""The scheduler's decisions, one by one."""

import pytest

from hydra_daemon.errors import HydraError
from hydra_daemon.run_model import Landed
from hydra_daemon.tasks import limits
from hydra_daemon.tasks.events import (
    AgentWait,
    DeclaredDone,
    DutyEnded,
    Failed,
    HasLanded,
    LandingFailed,
    Stopped,
    TaskCancelled,
    Trouble,
)
from hydra_daemon.tasks.stored_task import Usage
from tasks.simulation import AGENT, Simulated

DIAMOND = {"a": "", "b": "a", "c": "a", "d": "b c"}
SIX = dict.fromkeys("abcdef", "")
BAD_SET_UP = Trouble("the set-up failed", is_suspect=True, before_any_turn=True)


def test_a_dependent_starts_when_its_dependencies_have_landed_and_not_when_they_are_complete():
    night = Simulated().plan(DIAMOND).start()
    night.end("a")
    assert (night.having("landing"), night.having("running")) == (["a"], [])
    night.land("a")
    assert night.having("running") == ["b", "c"]
    night.finish("b")
    assert night.having("running") == ["c"]
    night.finish("c", "d")
    assert night["night"].status == "done"


def test_priority_decides_then_age_and_a_parent_hands_its_priority_down():
    night = Simulated(slots=1).plan({"old": "", "young": "", "urgent": "", "group": ""})
    night.add("inner", parent="group")
    night.edit("urgent", priority=9)
    night.edit("group", priority=5)
    night.start()
    for name in ("urgent", "inner", "old", "young"):
        assert night.having("running") == [name]
        night.finish(name)


def test_a_dependency_on_a_parent_or_of_it_covers_all_beneath():
    night = Simulated().plan({"first": "", "second": "first"})
    for name, parent in (("x", "first"), ("y", "first"), ("z", "second")):
        night.add(name, parent=parent)
    night.start().finish("x")
    assert night.having("running") == ["y"]
    night.finish("y")
    assert night.having("running") == ["z"]


def test_a_stuck_task_holds_back_only_its_dependents_and_a_second_start_leaves_it_alone():
    night = Simulated(slots=1).plan({"a": "", "b": "a", "c": "b", "other": ""}).start()
    night.end("a", Trouble("no round is left"))
    night.finish("other")
    night.start()
    assert (night.having("stuck"), night.having("queued")) == (["a"], ["b", "c"])
    assert (night.held("b"), night.held("c")) == (
        "waits for a, which is stuck",
        "waits for b, which is held back",
    )
    assert (night["night"].status, night["night"].reason) == ("stuck", "a is stuck")
    night.start(is_retry=True, hint="Try harder.")
    assert (night.having("running"), night["a"].news, night["b"].news) == (["a"], ("Try harder.",), ())


def test_work_goes_back_twice_and_then_the_task_is_stuck_until_a_retry_allows_two_more():
    night = Simulated().plan({"a": ""}).start()
    for _ in range(2):
        statuses = []
        for _ in range(3):
            night.end("a")
            night.tell(LandingFailed, "a", "a conflict")
            statuses.append(night["a"].status)
        assert statuses == ["running", "running", "stuck"] and "a conflict" in night["a"].reason
        night.start("a", is_retry=True)


def test_a_stopped_task_keeps_its_slot_until_its_agents_are_gone_even_if_started_again():
    night = Simulated(slots=1).plan({"a": "", "b": ""}).start()
    night.launch("a")
    night.tell(Stopped, "a")
    night.start("a")
    assert night.having("running") == []
    night.end("a", Trouble("its task is draft"))
    assert night.having("running") == ["a"] and night["a"].run == "r-a"


def test_what_has_landed_is_done_although_a_stop_came_at_that_moment():
    night = Simulated().plan({"a": ""}).start()
    night.end("a")
    night.tell(Stopped, "night")
    night.tell(HasLanded, "a", Landed("hydra/night", "abc", "now"))
    assert night["night"].status == "done"


def test_an_edit_that_came_too_late_for_the_run_has_it_continued_and_not_landed():
    night = Simulated().plan({"a": ""}).start()
    night.launch("a")
    night.edit("night", description="In French.")
    night.end("a")
    assert (night["a"].status, night["a"].duty) == ("running", "launch") and "In French." in night["a"].news[
        0
    ]


def test_outside_a_repository_a_complete_run_is_enough():
    night = Simulated().plan({"a": ""}).start()
    night.end("a", must_land=False)
    assert night["night"].status == "done"


def test_only_tasks_whose_kind_of_agent_is_at_a_limit_are_paused_and_none_fails():
    night = Simulated().plan({"a": "", "other": "", "mixed": ""})
    night.edit("other", agent="codex")
    night.edit("mixed", agent="codex", roles={"critic": {"agent": "claude"}})
    night.paused["claude"] = "it is at a usage limit"
    night.start()
    assert night.having("running") == ["other"]
    night.finish("other")
    assert night["night"].status == "queued"
    night.paused.clear()
    night.look()
    assert night.having("running") == ["a", "mixed"]


@pytest.mark.parametrize("remedy", ["edit", "retry"])
def test_one_bad_setting_costs_two_tasks_and_the_rest_go_on_once_it_is_mended(remedy):
    night = Simulated().plan(SIX, setup="npm cl").start()
    while running := night.having("running"):
        night.tell(Failed, running[0], BAD_SET_UP)
    assert (night.having("stuck"), night.having("queued")) == (["a", "b"], ["c", "d", "e", "f"])
    assert "a, b failed one after another" in night.held("c") and night["night"].status == "stuck"
    night.edit("night", setup="npm ci") if remedy == "edit" else night.start(is_retry=True)
    assert night.having("running") == (["c", "d", "e"] if remedy == "edit" else ["a", "b", "c"])


def test_failures_hold_nothing_if_they_are_the_tasks_own_or_a_success_came_between_or_settings_differ():
    night = Simulated(slots=1).plan(dict.fromkeys("abcdefg", ""))
    night.edit("f", model="other")
    night.start()
    night.end("a", Trouble("no round is left"))
    night.end("b", Trouble("no round is left"))
    night.end("c", BAD_SET_UP)
    night.finish("d")
    night.end("e", BAD_SET_UP)
    night.end("f", BAD_SET_UP)
    assert night.having("running") == ["g"]


def test_a_task_that_waits_for_a_person_gives_up_its_slot_only_when_overdue_and_wanted():
    night = Simulated(slots=1).plan({"a": "", "b": ""}).start("a")
    night.launch("a")
    night.waits["a"] = AgentWait(
        "the builder needs input", "a-builder", is_overdue=True, before_any_turn=False
    )
    night.look()
    assert night.having("running") == ["a"]
    night.waits["a"] = AgentWait(
        "the builder needs input", "a-builder", is_overdue=False, before_any_turn=False
    )
    night.start("b")
    assert night.having("running") == ["a"]
    night.waits["a"] = AgentWait(
        "the builder needs input", "a-builder", is_overdue=True, before_any_turn=False
    )
    night.look()
    night.end("a", Trouble("its task is stuck"))
    assert (night.having("running"), night["a"].reason) == (["b"], "the builder needs input, and nobody came")


def test_a_parents_budget_covers_all_beneath_it_together_and_complete_work_still_lands():
    night = Simulated().plan(SIX, maxCost=10).start()
    night.add("elsewhere")
    night.end("a", usage=Usage(4))
    night.launch("b")
    night.launch("c")
    night.usage |= {"b": Usage(3), "c": Usage(3)}
    night.look()
    assert night.having("stuck") == ["b", "c"] and "$10.00 (--max-cost)" in night["b"].reason
    night.land("a")
    for name in "bc":
        night.end(name, Trouble("its task is stuck"), usage=night.usage.pop(name))
    night.start("elsewhere").start(is_retry=True)
    assert (night.having("running"), night["night"].status) == (["elsewhere"], "stuck")
    night.edit("night", maxCost=20)
    assert night.having("running") == ["b", "c", "elsewhere"]


def test_a_parents_deadline_counts_from_its_start_and_afresh_only_when_it_is_retried_itself():
    night = Simulated(slots=1).plan({"a": "", "b": ""}, deadline="1h").start()
    night.now += 1800
    night.start()
    assert limits.next_due(night.graph) == night.now + 1800
    night.now += 1800
    night.look()
    night.tell(DutyEnded, "a")
    assert "deadline of 1h" in night["a"].reason and night["night"].status == "stuck"
    assert limits.next_due(night.graph) is None
    night.start("a", is_retry=True)
    assert night.having("running") == []
    night.start(is_retry=True)
    assert (night.having("running"), limits.next_due(night.graph)) == (["a"], night.now + 3600)


def test_what_comes_after_a_cancelled_task_waits_and_the_parent_is_done_without_it():
    night = Simulated().plan({"a": "", "b": "a", "c": ""})
    night.tell(TaskCancelled, "a")
    night.start().finish("c")
    assert (night["b"].status, night["night"].reason) == ("queued", "b waits for a, which is cancelled")
    night.edit("b", after=[])
    night.finish("b")
    assert night["night"].status == "done"


def test_a_person_can_call_a_task_done_and_take_that_back_but_not_while_it_runs():
    night = Simulated().plan({"a": "", "b": "a"}).start("b")
    night.tell(DeclaredDone, "a")
    with pytest.raises(HydraError, match="hydra task stop b"):
        night.tell(DeclaredDone, "b")
    night.finish("b")
    night.start("a").start("b")
    assert (night.having("running"), night.having("done")) == (["a"], ["b"])


def test_a_plan_does_not_wait_for_what_an_agent_proposes_until_a_person_starts_it():
    night = Simulated().plan({"a": ""}).start()
    night.add("idea", AGENT, parent="night")
    night.finish("a")
    assert night["night"].status == "done"
    night.start("idea")
    assert night["night"].status == "running"


def test_the_environment_is_kept_for_a_retry_and_dropped_at_the_end():
    night = Simulated().plan({"a": "", "b": ""}).start()
    night.finish("a")
    night.end("b", Trouble("no"))
    assert (night["a"].environment, night["b"].environment) == (None, "environment")


@pytest.mark.parametrize(("given_up", "status"), [("api", "cancelled"), ("b", "done")])
def test_what_comes_after_a_parent_waits_for_a_part_that_was_cancelled(given_up, status):
    night = Simulated().plan({"api": "", "x": "api"})
    night.add("a", parent="api"), night.add("b", parent="api")
    night.start("a").start("x").finish("a")
    night.tell(TaskCancelled, given_up)
    assert (night["api"].status, night["x"].status) == (status, "queued") and "cancelled" in night.held("x")
    night.start(given_up).finish("b")
    assert night.having("running") == ["x"]


def test_a_retry_restarts_only_those_that_run_with_settings_that_have_been_changed():
    night = Simulated().plan({"a": "", "b": ""}).start()
    night.launch("a"), night.launch("b")
    night.edit("a", model="opus")
    night.start(is_retry=True)
    assert (night.having("queued"), night.having("running")) == (["a"], ["b"])


def test_a_tasks_own_deadline_leaves_out_its_wait_and_covers_its_returns():
    night = Simulated().plan({"first": "", "a": "first"})
    night.edit("a", deadline="10m")
    night.start()
    night.now += 3600
    night.finish("first")
    night.now += 500
    night.end("a"), night.tell(LandingFailed, "a", "a conflict")
    assert night["a"].status == "running"
    night.now += 100
    night.look(), night.tell(DutyEnded, "a")
    assert "deadline of 10m" in night["a"].reason
    assert night.start("a", is_retry=True)["a"].status == "running"


def test_failures_on_one_branch_hold_back_nothing_that_lands_on_another():
    night = Simulated(slots=1).plan({"a": "", "b": ""}, into="main").start()
    night.add("other")
    night.start("other")
    night.end("a", BAD_SET_UP), night.end("b", BAD_SET_UP)
    assert night.having("running") == ["other"]


def test_a_restart_reaches_what_runs_unchanged_and_drops_conversations_only_once():
    night = Simulated().plan({"a": "", "b": "a"}).start()
    night.launch("a")
    night.start(is_retry=True, restarts=True, afresh=True)
    assert (night["a"].status, night["a"].afresh, night["b"].afresh) == ("queued", True, False)
    night.tell(DutyEnded, "a"), night.launch("a")
    assert (night["a"].status, night["a"].afresh) == ("running", False)
    with pytest.raises(HydraError, match="nothing to retry"):
        night.start("b", is_retry=True, restarts=True)
