"""A run that is left alone for a night, as docs/runs.md prints it, and what that relies on."""

import pytest

from docs.reader import Reader, shell
from runs.driving import Watched
from support.hydra import eventually
from support.mock_model import ToolCall, advance, take_turns
from support.repository import branches, files_at, git, make_repository

TEST = "from export import to_csv\n\ndef test_it():\n    assert to_csv([1, 2]) == '1,2'\n"


def test_night_example_ends_with_the_work_on_the_users_branch(hydra, home, model):
    repo, tree = make_repository(home.project), hydra.state.root / "worktrees/project-build"
    check = ToolCall("Bash", command="pytest -q")
    code = "def to_csv(row):\n    return ','.join(map(str, row))\n"
    writes = [
        ToolCall("Write", file_path=str(tree / name), content=text)
        for name, text in (("export.py", code), ("test_export.py", TEST))
    ]
    late = ToolCall("Write", file_path=str(tree / "test_late.py"), content="assert False\n")
    piped = ToolCall("Bash", command="pytest -q 2>&1 | tail -n 5")
    take_turns(
        model,
        {
            1: [*writes, check, advance(1, "Added to_csv.")],
            2: [piped, advance(2, "I did not try quoting.", verdict="approve")],
            3: [late, advance(3, "It exports CSV.")],
        },
    )

    with Reader(hydra, "runs.md#have-one-change-built", "runs.md#read-and-land-the-result") as reader:
        reader.run("hydra run build")
        ended = Watched(hydra, *hydra.request("runs")).ended()
        said = reader.run("hydra land build")

    assert (ended["outcome"], ended["denials"]) == ("complete", [])
    assert (
        sum("1 passed" in request.tool_results[-1] for request in model.requests if request.tool_results) == 2
    )
    for fact in ("It exports CSV.", "I did not try quoting.", "+def to_csv", "Landed build on main", "$"):
        assert fact in said
    assert files_at(repo, "main") == ["README", "export.py", "src/app.py", "test_export.py"]
    assert branches(repo) == ["main"] and git(repo, "status", "--porcelain") == ""
    assert "1 passed" in shell(hydra, "pytest -q")


@pytest.mark.parametrize("check", ["CI=1 touch x*y 2>&1 | tail -n 3", """cd . && touch "b,ü" 'd (e)' >out"""])
def test_agent_may_run_the_check_whatever_its_form_and_nothing_like_it(hydra, model, check):
    others = ["touch xzy", f"{check}; touch more"]
    take_turns(
        model, {1: [*(ToolCall("Bash", command=each) for each in (check, *others)), advance(1, "Done.")]}
    )
    ended = hydra.json("run", "solo", "it", "--check", check, "--unattended", "--permission-mode", "manual")
    assert [each["input"] for each in ended["denials"]] == others


def test_continued_run_has_its_conversation_and_a_new_budget(hydra, home, model):
    make_repository(home.project)
    model.input_tokens, model.otherwise = 20_000, ToolCall("Bash", command="true")
    hydra.cli(
        "run", "solo", "the heron", "--worktree", "--permission-mode=manual", "--max-tokens=200000", code=4
    )
    assert "Give a higher --max-tokens" in hydra.cli("continue", "solo", code=1).stderr
    take_turns(model, {2: [advance(2, "Done.")]})
    hydra.cli("continue", "solo", "Stop looping.", "--max-tokens", "90000000")
    assert "(turn 1)" in model.wait_for("Stop looping.").text


def test_call_that_a_stop_cut_off_is_not_listed_as_denied(hydra, home, model):
    home.set_hook("PreToolUse", "test -e began || { touch began; sleep 600; }")
    take_turns(model, {1: [ToolCall("Bash", command="true")], 2: [advance(2, "Done.")]})
    hydra.cli(
        "run", "solo", "it", "--unattended", "--permission-mode=manual", "--allowed-tools=Bash", "--detach"
    )
    eventually((hydra.work / "began").exists)
    hydra.cli("cancel", "solo")
    assert hydra.json("continue", "solo")["denials"] == []


def test_work_of_a_subagent_that_outlasts_the_turn_is_in_the_commit(hydra, home, model):
    repo, tree = make_repository(home.project), hydra.state.root / "worktrees/project-solo"
    delegation = ToolCall("Agent", description="Docs", prompt="Write the docs")
    writing = ToolCall("Bash", command=f"sleep 12; touch {tree}/DOCS")
    own, subagents = [delegation, advance(1, "Done.")], [writing]

    def reply(request):
        replies = own if "(turn 1)" in request.text else subagents
        return replies.pop(0) if replies else "Waiting."

    model.otherwise = reply
    ended = hydra.json("run", "solo", "it", "--worktree", "--permission-mode=manual", "--allowed-tools=Bash")
    assert "DOCS" in files_at(repo, ended["commit"])
