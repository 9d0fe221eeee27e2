"""The final answers of the real Claude Code."""

import pytest

from hydra_daemon.client import Client, HydraError
from support.hydra import eventually
from support.mock_model import Held, ToolCall

LONG = "\n".join(f"Line {number} of the answer." for number in range(120))


def test_a_long_answer_is_read_whole_and_is_no_reply_to_a_released_program(hydra, model):
    model.script(LONG)
    assert hydra.cli("spawn", "--name", "agent", "--wait", "Do the job.").stdout == f"{LONG}\n"
    assert hydra.cli("last", "agent").stdout == f"{LONG}\n"
    listed, thread = hydra.cli("list").stdout, hydra.cli("thread", "agent").stdout
    assert "Line 0 " in listed and "Line 1 " not in listed and "Line 119 " in thread
    assert hydra.json("thread", "agent") == hydra.request("thread", name="agent") == []
    assert [(each["answer"], each["text"]) for each in hydra.json("thread", "agent", "--answers")] == [
        (True, LONG)
    ]


def test_ask_prints_the_answer_to_its_own_message_and_not_that_of_the_turn_before(hydra, spawn, model):
    model.script(held := Held("The earlier answer."), "The own answer.")
    spawn("Do the job.")
    held.wait_until_asked()
    ask = hydra.background("ask", "agent", "And then?")
    eventually(
        lambda: [each for each in hydra.request("thread", name="agent") if each["delivery"] != "queued"]
    )
    hydra.kill_daemon()
    held.release()
    assert "last message of your turn" in model.wait_for("And then?").latest
    hydra.up()
    assert ask.communicate()[0] == "The own answer.\n"
    answers = [each["text"] for each in hydra.json("thread", "agent", "--answers") if each["answer"]]
    assert answers == ["The earlier answer.", "The own answer."]


def test_the_answer_is_that_which_follows_its_subagents(hydra, spawn, model):
    own, held = [ToolCall("Agent", description="Docs", prompt="Write the docs")], Held("The docs are there.")

    def reply(request):
        if "Delegate it." not in request.text:
            return held
        return own.pop() if own else "All done." if "task-notification" in request.latest else "Waiting."

    model.otherwise = reply
    spawn().wait_until("idle")
    ask = hydra.background("ask", "agent", "Delegate it.")
    hydra.until("agent", lastAnswer="Waiting.")
    held.release()
    assert ask.communicate()[0] == "All done.\n"


def test_ask_ends_when_its_turn_is_interrupted_or_its_time_is_up(hydra, spawn, model):
    model.script(held := Held())
    agent = spawn()
    ask = hydra.background("ask", "agent", "Think.")
    held.wait_until_asked()
    assert "hydra last agent --wait" in hydra.cli("last", "agent", "--timeout", "1", code=124).stderr
    agent.press("Escape")
    assert "has given no answer" in ask.communicate()[1] and ask.returncode == 1
    with Client(state_dir=hydra.state.root) as client:
        assert client.ask_for_answer("agent", "Again.").text == client.last("agent").text == "OK."


@pytest.mark.parametrize("how", ["No in the pane", "no words", "killed"])
def test_a_turn_without_an_answer_is_not_given_that_of_an_earlier_or_a_later_one(hydra, spawn, model, how):
    model.script("The old answer.", ToolCall("Bash", command="touch made"))
    agent = spawn("--wait", "Do the job.")
    question = hydra.json("ask", "agent", "And then?", code=5)
    if how == "No in the pane":
        agent.choose("No")
    elif how == "no words":
        model.otherwise = ""
        hydra.cli("approve", question["questionId"])
    else:
        hydra.cli("kill", "agent")
    hydra.until("agent", questions=[])
    assert hydra.cli("last", "agent", "--wait", code=1).stdout == ""
    assert "A later turn has given no answer" in hydra.cli("last", "agent").stderr
    if how != "killed":
        model.otherwise = "The later answer."
        asked = hydra.request("thread", name="agent")[0]["messageId"]
        assert hydra.cli("ask", "agent", "Something else.").stdout == "The later answer.\n"
        with pytest.raises(HydraError, match="has given no answer"):
            hydra.request("last", name="agent", messageId=asked)


@pytest.mark.parametrize("restart", ["kill", "respawn"])
def test_ask_waits_through_a_restart_of_the_agent_and_shows_what_it_replied_too(hydra, spawn, model, restart):
    sleep = ToolCall("Bash", command="touch began; sleep 600")
    model.script(sleep, ToolCall("mcp__hydra__reply", text="It is 42."), "I have replied.")
    agent = spawn("--allowed-tools", "Bash")
    ask = hydra.background("ask", "agent", "What is it?")
    eventually((hydra.work / "began").exists), agent.wait_until_saved("sleep 600")
    agent.kill() if restart == "kill" else hydra.cli("respawn", "agent")
    out, err = ask.communicate()
    assert out == "I have replied.\n" and "  | It is 42." in err
