"""The final answers of the real Claude Code."""

from hydra_daemon.client import Client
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
