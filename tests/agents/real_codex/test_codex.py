import os
import re
import signal

import psutil
import pytest

from hydra_daemon.agents.prompts import CARRY_ON
from support.hydra import alive, eventually, has_pane
from support.mock_model import Held, ToolCall


def spawn(hydra, *arguments):
    hydra.cli("spawn", "--name", "one", "--agent", "codex", *arguments)
    return hydra.until("one", bridge="connected")


def saved(hydra, text):
    def rollouts():
        return [path for path in hydra.home.glob(".codex/sessions/**/*.jsonl") if text in path.read_text()]

    return eventually(rollouts, f"{text!r} in a rollout")[0]


@pytest.mark.parametrize("daemon", ["up", "dead"])
def test_killed_in_mid_turn_it_resumes_the_conversation_and_goes_on(hydra, model, daemon):
    model.script(held := Held())
    before = spawn(hydra, "--model", "other", "--effort", "high", "Count the herons")
    held.wait_until_asked()
    rollout = saved(hydra, "Count the herons")
    proper = psutil.Process(before["pid"]).children()[0].pid
    model.otherwise = lambda _: f"The old process is alive: {alive(proper)}"
    if daemon == "dead":
        hydra.kill_daemon()

    os.kill(before["pid"], signal.SIGKILL)

    request = model.wait_for(CARRY_ON)
    assert request.text.count("Count the herons") == 1
    assert (request.body["model"], request.body["reasoning"]["effort"]) == ("other", "high")
    assert all("mcp__hydra__reply" in each.tools for each in model.requests)
    assert saved(hydra, "The old process is alive: False") == rollout
    hydra.up()
    after = hydra.until("one", has_pane, life=1, bridge="connected")
    assert (after["paneId"], after["lastExit"]["inFlight"]) == (before["paneId"], True)
    assert rollout.stem.endswith(after["conversationId"])


def test_messages_arrive_as_text_in_order_across_a_crash_and_are_answered(hydra, model):
    config = (hydra.home / ".codex/config.toml").read_text()
    session = spawn(hydra)
    saved(hydra, "task_complete")
    model.script(ToolCall("mcp__hydra__reply", chat_id=session["threadId"], text="All read."))
    texts = ["/exit", "!touch ran", "--help 🐦"]
    for text in texts:
        hydra.request("deliver", session="one", message=text)

    os.kill(session["pid"], signal.SIGKILL)

    def thread():
        return {message["text"]: message["delivery"] for message in hydra.request("thread", name="one")}

    eventually(
        lambda: thread().items() >= {**dict.fromkeys(texts, "received"), "All read.": None}.items(), thread
    )
    seen = model.wait_for(texts[-1]).text
    assert sorted(texts, key=lambda text: seen.index(f"]\n{text}")) == texts
    assert not (hydra.work / "ran").exists()
    assert hydra.session("one")["life"] == 1
    assert "hydra" not in (hydra.home / ".codex/config.toml").read_text().removeprefix(config)


def test_an_ended_conversation_is_resumed_by_its_id_with_a_new_prompt(hydra, model):
    noted = hydra.state.sessions / spawn(hydra, "Count the herons")["sessionId"] / "conversation"
    conversation = saved(hydra, "task_complete").stem[-36:]
    eventually(lambda: noted.read_text().strip() == conversation)  # the refusal must not depend on a `list`
    in_use = hydra.cli("spawn", "--agent", "codex", "--resume", conversation, code=1)
    assert "one is in that conversation" in in_use.stderr
    hydra.cli("kill", "one")
    unknown = hydra.cli("spawn", "--agent", "codex", "--resume", "no-such-one", code=1)
    assert "no conversation" in unknown.stderr

    spawn(hydra, "--resume", conversation, "Now the egrets")

    assert "Count the herons" in model.wait_for("Now the egrets").text


def test_as_a_critic_it_is_read_only_and_gives_its_verdict(hydra, model):
    def critic(request):
        if turn := re.search(r"\(turn (\d+)\)", request.latest):
            return ToolCall(
                "mcp__hydra__advance", turn=int(turn[1]), content="A flaw.", verdict="request_changes"
            )
        return "Waiting."

    model.otherwise = critic
    run = hydra.json("run", "critique", "the heron change", "--agent", "critic=codex", "--unattended", code=3)

    assert (run["outcome"], run["summary"]) == ("unresolved", "A flaw.")
    asked = model.wait_for("the heron change").text
    assert "You are the critic" in asked
    assert "`sandbox_mode` is `read-only`" in asked
