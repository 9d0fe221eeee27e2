"""The guides' examples that need an agent, as printed. More are in test_night.py and test_tasks.py."""

import re

import pytest

from docs.pages import printed
from docs.reader import Reader, assert_looks_like
from support.mock_model import ToolCall, advance, take_turns
from support.repository import branches, files_at, make_repository, write
from tasks.backlog import Backlog


@pytest.fixture(autouse=True)
def repo(home):
    return make_repository(home.project)


def test_one_agent_is_answered_talked_to_killed_brought_back_and_forked(hydra, repo, model):
    write(repo, {"README": "an uncommitted line\n", "package.json": '{"scripts": {"test": "touch tested"}}'})
    model.script(ToolCall("Bash", command="npm test"), "They all pass.", "Those of the parser.")
    with Reader(
        hydra,
        "one-agent.md#start-it",
        "one-agent.md#answer-its-questions",
        "one-agent.md#talk-to-it",
        "one-agent.md#see-it-survive-a-crash",
        "one-agent.md#stop-it-and-bring-it-back",
    ) as reader:
        assert re.search(r"^tests +running", reader.run("hydra list"), re.MULTILINE)
        assert_looks_like(printed("one-agent.md", "asks permission"), reader.run("hydra questions"))
        reader.run("hydra approve")
        said = reader.run("hydra ask")
        assert "They all pass.\nThose of the parser.\n" in said and (repo / "tested").exists()
        assert "Leave the slow ones out" in model.wait_for("+an uncommitted line").text

        reader.run("kill -9")
        hydra.until("tests", life=1, activity="idle")
        assert "SIGKILL" in reader.run("hydra why")

        reader.run("hydra respawn")
        assert hydra.until("tests", life=2)["settings"]["model"] == "opus"
        reader.run("--fork")
        assert "Those of the parser." in model.wait_for("Try it the other way").text


def test_one_agents_work_in_a_worktree_is_landed(hydra, repo, model):
    form = hydra.state.root / "worktrees/project-login/form.html"
    model.script(ToolCall("Write", file_path=str(form), content="<form>\n"), "It is fixed.")
    with Reader(hydra, "one-agent.md#give-it-a-branch-of-its-own") as reader:
        said = reader.run("hydra land")
    assert "It is fixed." in said and "+<form>" in said
    assert "form.html" in files_at(repo, "main") and branches(repo) == ["main"]


def test_an_agent_writes_a_plan_that_the_reader_starts(hydra, model):
    create = "mcp__hydra__create_task"
    model.script(
        ToolCall(create, title="Export", name="export"),
        ToolCall(create, title="Export as CSV", name="csv", parent="export"),
        "There is the plan.",
    )
    with Reader(hydra, "tasks.md#have-an-agent-write-the-plan") as reader:
        assert re.search(r"csv +draft", reader.run("hydra spawn"))
        assert "The check is `pytest -q`" in reader.run("--start")
    Backlog(hydra).until("csv", "running")
    assert "Export as CSV" in model.wait_for("This is Hydra's task `csv`").text


def test_a_run_is_continued_with_a_hint(hydra, model):
    take_turns(
        model,
        {
            1: [advance(1, "Done by hand.")],
            2: [advance(2, "It does not quote.", verdict="request_changes")],
            3: [advance(3, "Done with the module.")],
            4: [advance(4, "It quotes.", verdict="approve")],
            5: [advance(5, "It exports CSV.")],
        },
    )
    hydra.cli("run", "build", "Add CSV export", "--worktree", "--rounds=1", code=3)
    with Reader(hydra, "runs.md#carry-on-with-a-run-that-has-ended") as reader:
        assert "It exports CSV." in reader.run("hydra continue")
    assert "Done by hand." in model.wait_for("Use the csv module").text


def test_each_kind_of_review_and_a_protocol_of_ones_own(hydra, repo, model, spawn):
    write(repo, {"README": "an uncommitted line\n"})

    def approving():
        return {1: [advance(1, "It is sound.", verdict="approve")], 2: [advance(2, "Nothing was found.")]}

    with Reader(hydra, "runs.md#get-a-review", "runs.md#write-your-own-protocol") as reader:
        take_turns(model, approving())
        assert "It is sound." in reader.run("hydra run critique")
        take_turns(model, approving())
        assert "Nothing was found." in reader.run("owner=acceptEdits")
        spawn("Write something.", name="tests")
        hydra.until("tests", activity="idle")
        take_turns(model, approving())
        assert "Nothing was found." in reader.run("--owner tests")
        reader.save("edit.toml", "[phases.reading]")
        take_turns(model, {1: [advance(1, "I never got lost.", verdict="clear")]})
        assert "I never got lost." in reader.run("./edit.toml")
    assert [each["outcome"] for each in hydra.request("runs")] == ["complete"] * 4
    assert hydra.session("tests")["state"] == "running"
