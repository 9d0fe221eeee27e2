"""The real Claude Code's questions, answered from the command line and in the pane."""

import json
import os
import re
import signal
import sys

import pytest

from agents.real_claude.test_nobody_there import ASKS_FOR_A_FORM
from sessions.test_terminal import terminal_running
from support.hydra import eventually
from support.mock_model import ToolCall


def touch(name):
    return ToolCall("Bash", command=f"touch {name}")


def choice(text, *labels, multiple=False):
    options = [{"label": label, "description": f"About {label}"} for label in labels]
    return {"question": text, "header": "h", "multiSelect": multiple, "options": options}


def asked(hydra, count=1):
    def enough():
        found = hydra.request("questions")
        return len(found) == count and found

    return eventually(enough, lambda: hydra.request("questions"))


def hooks(hydra):
    return [line for line in hydra.command_lines() if line[-1:] == ["ask"]]


def test_a_permission_is_shown_whole_and_allowed_once_or_denied_with_a_word(hydra, spawn, model):
    long = f"touch made # {'x' * 20_000} end"
    model.script(ToolCall("Bash", command=long), touch("other"), "All done.")
    spawn("Do the job.")
    (question,) = asked(hydra)
    assert (question["kind"], question["tool"], question["text"]) == ("permission", "Bash", long)
    assert long in hydra.cli("questions").stdout and long in hydra.cli("status", "agent").stdout
    assert (
        "does not answer" in hydra.cli("send", "agent", "yes").stderr and not (hydra.work / "made").exists()
    )

    assert hydra.json("approve", question["questionId"])["answeredBy"] == "user"
    assert "touch other" in hydra.cli("last", "agent", "--wait", code=5).stderr
    hydra.cli("deny", "agent", "Not that one.")
    assert hydra.cli("last", "agent", "--wait").stdout in ("All done.\n", "OK.\n")
    model.wait_for("Not that one.")
    assert (hydra.work / "made").exists() and not (hydra.work / "other").exists()
    assert [each["data"]["by"] for each in hydra.events("question.answered")] == ["user", "user"]
    eventually(lambda: not hooks(hydra))


def test_always_lasts_for_the_session_through_its_lives_and_writes_no_file_of_the_users(
    hydra, home, spawn, model
):
    model.script(*[ToolCall("Bash", command="npm --version >/dev/null; npm test")] * 2, "First.")
    agent = spawn("Do the job.")
    assert "npm test" in asked(hydra)[0]["always"]
    hydra.cli("approve", "agent", "--always")
    assert hydra.cli("last", "agent", "--wait").stdout == "First.\n"
    for restart in (agent.kill, lambda: hydra.cli("respawn", "agent")):
        restart()
        model.script(ToolCall("Bash", command="npm test"), "Again.")
        assert hydra.cli("ask", "agent", "Once more.").stdout == "Again.\n"
    assert not list(home.root.glob("*/.claude/settings*.json")) and len(hydra.events("question.asked")) == 1
    assert "Bash(npm test *)" in hydra.cli("status", "agent").stdout
    hydra.cli("respawn", "agent", "--permission-mode", "manual")
    model.script(ToolCall("Bash", command="npm test"))
    hydra.cli("ask", "agent", "And now?", code=5)


def test_several_choices_at_a_time_by_number_label_and_free_text(hydra, spawn, model):
    questions = [
        choice("Which db?", "pg", "lite"),
        choice("Extras?", "a", "b", "c", multiple=True),
        choice("Name?", "x", "y"),
    ]
    model.script(ToolCall("AskUserQuestion", questions=questions))
    spawn("Do the job.")
    assert asked(hydra)[0]["options"] == ["pg", "lite"]
    assert "no option 7" in hydra.cli("answer", "agent", "7", "1", "x", code=1).stderr
    assert "needs an answer" in hydra.cli("approve", "agent", code=2).stderr
    hydra.cli("answer", "agent", "LITE", "1,c", "call it zed")
    result = model.wait_for("call it zed").tool_results[-1]
    assert '"lite"' in result and '"a, c"' in result


def test_a_plan_is_sent_back_with_a_note_and_then_approved(hydra, home, spawn, model):
    def write(request):
        return ToolCall(
            "Write", file_path=re.search(r"create your plan at (\S+)", request.text)[1], content="Plan A."
        )

    model.script(write, ToolCall("ExitPlanMode"), ToolCall("ExitPlanMode"), touch("made"))
    spawn("Do the job.", mode="plan")
    assert (asked(hydra)[0]["kind"], asked(hydra)[0]["text"]) == ("plan", "Plan A.")
    hydra.cli("deny", "agent", "Add tests.")
    model.wait_for("Add tests.")
    hydra.cli("approve", asked(hydra)[0]["questionId"])
    assert "approved" in model.wait_for(lambda request: len(request.tool_results) == 3).tool_results[-1]
    assert asked(hydra)[0]["text"] == "touch made"


@pytest.fixture
def with_a_form(hydra, spawn, model):
    script = ASKS_FOR_A_FORM.replace('frame["result"]["action"]', 'json.dumps(frame["result"])')
    server = {"command": sys.executable, "args": ["-c", script], "alwaysLoad": True}
    agent = spawn(
        "--allowed-tools", "mcp__forms", "--", "--mcp-config", json.dumps({"mcpServers": {"forms": server}})
    )
    eventually(lambda: 'server "forms": Successfully connected' in agent.files.read_text("0.debug"))
    model.script(ToolCall("mcp__forms__deploy"))
    assert "Where to?" in hydra.cli("ask", "agent", "Deploy.", code=5).stderr
    return agent


def test_a_form_is_filled_in(hydra, with_a_form, model):
    hydra.until("agent", activity="needs_input")
    hydra.cli("answer", "agent", "where=staging")
    model.wait_for('"where": "staging"')


def test_attaching_brings_up_the_form_that_the_hook_was_hiding(hydra, with_a_form):
    with terminal_running(hydra, [sys.executable, "-m", "hydra_daemon", "attach", "agent"]):
        with_a_form.wait_for_screen("Where to?")
    assert "left to the person at the pane" in hydra.cli("answer", "agent", "x", code=1).stderr


@pytest.mark.parametrize("where", ["command line", "pane"])
def test_a_subagents_question_is_answered(hydra, spawn, model, where):
    own, subagents = [ToolCall("Agent", description="Docs", prompt="Write the docs")], [touch("made")]

    def reply(request):
        replies = own if "Do the job." in request.text else subagents
        return replies.pop(0) if replies else "Over." if "task-notification" in request.latest else "Waiting."

    model.otherwise = reply
    agent = spawn("Do the job.")
    assert asked(hydra)[0]["subagent"]
    hydra.until("agent", activity="needs_input")
    if where == "pane":
        command = hydra.request("attach", name="agent")["command"]
        hydra.kill_daemon()
        with terminal_running(hydra, command):
            agent.choose("1. Yes")
        hydra.up()
    else:
        hydra.cli("approve", "agent")
    eventually((hydra.work / "made").exists)
    hydra.until("agent", activity="idle", questions=[])


def test_the_pane_answers_first_and_a_late_denial_harms_nothing(hydra, spawn, model):
    model.script(
        ToolCall("Bash", command="touch began; until [ -e go ]; do sleep 0.1; done; touch ended"), "Done."
    )
    agent = spawn("Do the job.")
    (question,) = asked(hydra)
    agent.choose("1. Yes")
    eventually((hydra.work / "began").exists)
    assert "settled in the pane" in hydra.cli("deny", question["questionId"], code=1).stderr
    (hydra.work / "go").touch()
    assert hydra.cli("last", "agent", "--wait").stdout == "Done.\n" and (hydra.work / "ended").exists()
    eventually(lambda: not hooks(hydra))


def test_a_yes_in_the_pane_withdraws_that_question_although_the_next_follows_at_once(hydra, spawn, model):
    model.script([touch("first"), touch("second")])
    agent = spawn("Do the job.")
    agent.wait_for_screen("touch first"), asked(hydra)
    hydra.kill_daemon()
    eventually(lambda: (hydra.work / "first").exists() or agent.press("Enter"), patience=20)
    eventually(lambda: len(hooks(hydra)) == 2)
    hydra.up()
    eventually(lambda: [each["text"] for each in hydra.request("questions")] == ["touch second"])


def test_two_at_once_are_answered_in_reverse(hydra, home, spawn, model):
    for name in "ab":
        (home.root / name).write_text(f"The text of {name}.")
    model.script([ToolCall("Read", file_path=str(home.root / name)) for name in "ab"])
    spawn("Do the job.")
    a, b = sorted(asked(hydra, 2), key=lambda each: each["text"])
    assert "has 2 questions" in hydra.cli("approve", "agent", code=1).stderr
    hydra.cli("approve", b["questionId"]), hydra.cli("deny", a["questionId"], "Not a.")
    results = "".join(model.wait_for("Not a.").tool_results)
    assert "The text of b." in results and "The text of a." not in results


def test_a_question_outlasts_the_daemon(hydra, spawn, model):
    model.script(touch("made"))
    spawn("Do the job.")
    before = asked(hydra)
    hydra.kill_daemon(), hydra.up()
    assert hydra.request("questions") == before
    hydra.cli("approve", before[0]["questionId"])
    eventually((hydra.work / "made").exists)
    assert "already answered by user" in hydra.cli("deny", before[0]["questionId"], code=1).stderr


def test_a_killed_agent_leaves_no_hook_and_no_answer_for_its_next_life(hydra, spawn, model):
    model.script(touch("made"), touch("made"))
    agent = spawn("Do the job.")
    (old,) = asked(hydra)
    agent.wait_until_saved("Do the job.")
    os.kill(agent.pid, signal.SIGKILL)
    assert "was withdrawn" in hydra.cli("approve", old["questionId"], code=1).stderr
    (new,) = asked(hydra)
    assert new["questionId"] != old["questionId"] and len(hooks(hydra)) == 1
    assert not (hydra.work / "made").exists()


def test_an_agent_cannot_approve_its_own_question_or_anothers(hydra, spawn, model, model_server):
    model.script(touch("made"))
    spawn("Do the job.")
    other = model_server.model("other")
    approve = f"hydra approve {asked(hydra)[0]['questionId']}"
    own = "(until hydra questions other | grep mine; do sleep 0.2; done; hydra approve other 2>own) >log &"
    (hydra.work / "try.sh").write_text(f"{approve}; env -u HYDRA_LIFE_MARK {approve}; {own}")
    other.script(ToolCall("Bash", command="bash try.sh"), touch("mine"))
    spawn(
        "Help.", "--allowed-tools", "Bash(bash try.sh)", name="other", env={"ANTHROPIC_BASE_URL": other.url}
    )
    assert other.wait_for("Only a person").tool_results[-1].count("Only a person answers") == 2
    eventually(lambda: (hydra.work / "own").exists() and "Only a person" in (hydra.work / "own").read_text())
    assert len(hydra.request("questions")) == 2


def test_a_question_that_nobody_answers_in_time_is_denied_even_with_no_daemon(hydra, spawn, model):
    model.script(touch("made"), "I could not.")
    spawn("Do the job.", "--answer-within", "4s")
    (question,) = asked(hydra)
    hydra.kill_daemon()
    model.wait_for("Nobody is here to approve this")
    hydra.up()
    assert hydra.request("questions", name=question["questionId"])[0]["answeredBy"] == "hydra"
    assert hydra.request("postmortem", name="agent")["denials"] == ["Bash touch made"]
    assert (
        hydra.cli("last", "agent", "--wait").stdout == "I could not.\n" and not (hydra.work / "made").exists()
    )


def test_a_hook_of_the_users_own_still_decides_at_once(hydra, home, spawn, model):
    allow = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    home.set_hook("PermissionRequest", f"echo '{json.dumps(allow)}'")
    model.script(touch("made"))
    spawn("Do the job.")
    eventually((hydra.work / "made").exists, patience=20)
    hydra.until("agent", activity="idle", questions=[])
    eventually(lambda: not hooks(hydra))
