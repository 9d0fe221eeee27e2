"""What agents may do to tasks, and what they may not."""

import json

import pytest

from runs.driving import add_absent_agent


@pytest.fixture
def planner(hydra, unix, backlog):
    add_absent_agent(hydra)
    hydra.spawn("planner", agent="absent", worktree=True)
    hydra.until("planner", lambda session: session["pid"])
    return unix.bridge("planner")


@pytest.fixture
def builder(hydra, unix, backlog):
    add_absent_agent(hydra)
    backlog.plan({"a": ""}, check="true", agent="absent")
    backlog.start()
    hydra.until("a-builder", lambda session: session["pid"])
    return unix.bridge("a-builder")


def test_an_agent_breaks_a_goal_into_drafts_and_a_person_starts_them(hydra, backlog, planner):
    for _ in range(2):
        planner.call("create_task", call_id="sent twice", title="Add export", name="export")
    planner.call("create_task", title="Rows", parent="export")
    assert "hydra task start export" in planner.call(
        "create_task", title="CSV", parent="export", after=["rows"]
    )
    assert [each["name"] for each in json.loads(planner.call("list_tasks", status="draft"))] == [
        "export",
        "rows",
        "csv",
    ]
    assert (backlog["csv"]["createdBy"], backlog["csv"]["cwd"]) == ("planner", str(hydra.work))
    assert [each["name"] for each in hydra.request("report")["drafts"]] == ["export"]

    backlog.command("edit", "export", "--agent", "worker", "--check", "true", "--start")
    backlog.until("export", "done")
    assert "started by a person" in planner.call("edit_task", task="csv", title="Mine", fails=True)


@pytest.mark.parametrize(
    "setting",
    ["check", "setup", "permission_mode", "allowedTools", "max_cost", "agent", "into", "status", "start"],
)
def test_an_agent_sets_nothing_that_grants_or_costs(backlog, planner, setting):
    backlog.add("mine")
    assert setting in planner.call("create_task", title="x", fails=True, **{setting: "x"})
    assert setting in planner.call("edit_task", task="mine", fails=True, **{setting: "x"})
    assert list(backlog.statuses()) == ["mine"]


def test_an_agent_does_not_overwrite_a_persons_edit_unawares(backlog, planner):
    planner.call("create_task", title="Rows", description="One.")
    planner.call("edit_task", task="rows", description="Two.")
    backlog.command("edit", "rows", "--description", "Mine.")
    planner.call("edit_task", task="rows", priority=1)
    assert "Somebody else" in planner.call("edit_task", task="rows", description="Three.", fails=True)
    planner.call("edit_task", task="rows", description="Mine, and three.", expected={"description": "Mine."})
    assert backlog["rows"]["description"] == "Mine, and three."


def test_a_builder_leaves_a_follow_up_and_a_note_and_the_plan_ends_without_them(hydra, backlog, builder):
    builder.call("create_task", title="Tidy up")
    builder.call("edit_task", task="tidy-up", description="Later.")
    builder.call("add_note", text="The API is odd.")
    assert json.loads(builder.call("get_task"))["notes"][0]["by"] == "a-builder"
    for task in ("a", "night"):
        builder.call("edit_task", task=task, title="Easier", fails=True)
    builder.call("create_task", title="A part", parent="a", fails=True)
    builder.call("advance", content="Done.")

    assert backlog.until("night", "done")["counts"] == {"done": 1, "draft": 1}
    follow_up = backlog["tidy-up"]
    assert (follow_up["parent"], follow_up["after"], follow_up["inherited"]["check"]) == (
        "night",
        ["a"],
        "true",
    )
    assert "The API is odd." in hydra.cli("tasks", "a").stdout and "tidy-up" in hydra.cli("report").stdout
