"""What an edit may do to the graph."""

import pytest

from hydra_daemon.errors import EditConflict, HydraError
from hydra_daemon.tasks.editing import Author, TaskEdit
from hydra_daemon.tasks.events import Stopped, Trouble
from tasks.simulation import AGENT, Simulated


@pytest.mark.parametrize(
    ("task", "values", "steps"),
    [
        ("a", {"after": ["a"]}, {"a comes after a"}),
        ("a", {"after": ["c"]}, {"a comes after c", "c comes after b", "b comes after a"}),
        ("a", {"after": ["night"]}, {"a comes after night", "night waits for its part a"}),
        ("night", {"after": ["a"]}, {"night comes after a", "a is part of night"}),
        (
            "night",
            {"after": ["later"]},
            {"night comes after later", "later comes after a", "a is part of night"},
        ),
    ],
)
def test_a_cycle_is_refused_with_its_path(task, values, steps):
    night = Simulated().plan({"a": "", "b": "a", "c": "b"})
    night.add("later", after=["a"])
    with pytest.raises(HydraError, match="cycle") as refusal:
        night.edit(task, **values)
    assert set(str(refusal.value).partition(": ")[2].rstrip(".").split(", ")) == steps


def test_a_task_cannot_be_a_part_of_its_own_part():
    with pytest.raises(HydraError, match=r"cycle: .*night"):
        Simulated().plan({"a": ""}).edit("night", parent="a")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"titel": "x"}, "Did you mean title"),
        ({"title": " "}, "title: give one"),
        ({"title": None}, "cannot do without"),
        ({"priority": "high"}, "priority: expected a whole number, got text"),
        ({"after": ["nigth"]}, "after: there is no task 'nigth'. Did you mean night"),
        ({"after": ["b"] * 1001}, "1,000 others"),
        ({"name": "B"}, "a task has this name already"),
        ({"name": "../x"}, "not a valid name"),
        ({"colour": "url(x)"}, "give #rrggbb"),
        ({"position": {"x": float("nan"), "y": 0}}, "off the board"),
        ({"cwd": "here"}, "absolute"),
        ({"into": "--force"}, "not the name of a branch"),
        ({"check": " "}, "would always pass"),
        ({"deadline": "soon"}, "not a duration"),
        ({"permissionMode": "all"}, "'all' is not a permission mode. Give one of manual, plan"),
        ({"description": "x" * (2**20 + 1)}, "1 MiB"),
    ],
)
def test_a_bad_value_is_refused_with_its_field(values, words):
    with pytest.raises(HydraError, match=words):
        Simulated().plan({"a": "", "b": ""}).edit("a", **values)


def test_there_are_twenty_levels_and_ten_thousand_tasks():
    board = Simulated()
    board.add("t0")
    board.apply(create=[{"title": "x", "name": f"t{n}", "parent": f"t{n - 1}"} for n in range(1, 20)])
    with pytest.raises(HydraError, match="20 levels"):
        board.add("deep", parent="t19")
    board.apply(create=[{"title": "The same", "parent": "t0"}] * 9980)
    with pytest.raises(HydraError, match="10,000 tasks"):
        board.add("more")


def test_a_name_is_made_from_whole_words_of_the_title_and_avoids_those_of_runs():
    board = Simulated()
    titles = ["Fix the parsing of dates, and of times too", "Build", "Build", "日本語"]
    board.apply(Author("user", "now", {"build"}), create=[{"title": each, "cwd": "/"} for each in titles])
    assert [each.name for each in board.graph] == [
        "fix-the-parsing-of-dates-and-of",
        "build-2",
        "build-3",
        "task",
    ]


def test_only_a_field_that_somebody_else_changed_to_something_else_conflicts():
    night = Simulated().plan({"a": "", "b": "a"})
    night.edit("b", title="Theirs", model="opus")
    night.edit(
        "b", expected={"priority": 0, "after": [night["a"].id], "model": None}, priority=2, model="opus"
    )
    with pytest.raises(EditConflict) as refusal:
        night.apply(
            change=[
                TaskEdit("a", {"title": "New"}, {"title": "a"}),
                TaskEdit("b", {"title": "Mine"}, {"title": "b"}),
            ]
        )
    assert refusal.value.conflicts == [{"task": "b", "field": "title", "mine": "Mine", "theirs": "Theirs"}]
    assert (night["a"].title, night["b"].priority) == ("a", 2)


@pytest.mark.parametrize("values", [{"name": "other"}, {"cwd": "/elsewhere"}, {"into": "main"}])
def test_where_the_work_lands_is_fixed_once_it_has_begun(values):
    night = Simulated().plan({"a": ""}).start()
    night.end("a", Trouble("no"))
    with pytest.raises(HydraError, match="work on a has begun"):
        night.edit("night", **values)
    with pytest.raises(HydraError, match="a has work of its own"):
        night.add("part", parent="a")


def test_a_running_task_can_be_neither_removed_nor_given_a_dependency():
    night = Simulated().plan({"a": "", "b": ""}).start("a")
    for attempt in (lambda: night.apply(remove=["night"]), lambda: night.edit("a", after=["b"])):
        with pytest.raises(HydraError, match="hydra task stop a"):
            attempt()


def test_a_removal_starts_nothing_that_lacks_the_work():
    night = Simulated(slots=1).plan({"a": "", "b": "", "c": "a", "d": "b"})
    night.add("other", after=["a"])
    night.start().start("other").finish("a")
    night.end("b", Trouble("no"))
    night.apply(remove=["a", "b"])
    assert (night.having("running"), night.having("draft")) == (["c"], ["d", "other"])


def test_a_parent_that_loses_its_last_part_is_a_draft_and_does_not_run():
    night = Simulated(slots=0).plan({"a": ""}).start()
    night.apply(remove=["a"])
    assert night["night"].status == "draft"


@pytest.mark.parametrize("edits", [{"remove": ["b"]}, {"change": [TaskEdit("b", {"parent": "night"})]}])
def test_what_comes_after_a_parent_does_not_start_because_a_part_has_left_it(edits):
    night = Simulated().plan({"api": "", "x": "api"})
    night.add("a", parent="api"), night.add("b", parent="api")
    night.start("a").start("x").finish("a")
    night.apply(**edits)
    assert (night["api"].status, night["x"].status) == ("done", "draft")


def test_a_parent_that_was_done_stays_so_without_its_parts():
    night = Simulated().plan({"a": ""}).start()
    night.finish("a")
    night.apply(remove=["a"])
    assert night["night"].status == "done"


def test_an_agent_cannot_split_up_a_task_that_a_person_started_and_stopped():
    night = Simulated(slots=0).plan({"a": ""}).start()
    night.tell(Stopped, "night")
    with pytest.raises(HydraError, match="a person has started a"):
        night.add("substitute", AGENT, parent="a")
