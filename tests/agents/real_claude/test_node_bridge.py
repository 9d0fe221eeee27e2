"""HYDRA_NODE_BRIDGE under the real Claude Code. TEST_NODE_BRIDGE names a command to try in place of ours."""

import json
import os
import shlex
from pathlib import Path

import psutil
import pytest

from hydra_daemon.agents.prompts import CARRY_ON
from support.hydra import alive, eventually
from support.mock_model import Held, ToolCall

STAND_IN = shlex.join(("node", str(Path(__file__).with_name("channel_bridge.mjs"))))


@pytest.fixture(autouse=True)
def node_bridge(hydra):
    hydra.env["HYDRA_NODE_BRIDGE"] = os.environ.get("TEST_NODE_BRIDGE", STAND_IN)


def couriers(agent):
    processes = agent.descendants("--courier")
    return [process for process in processes if "keep-bridge.sh" not in " ".join(process.cmdline())]


def test_first_request_of_every_life_has_the_daemons_tools(spawn, model):
    model.script(ToolCall("mcp__hydra__list_sessions"), held := Held())
    agent = spawn("Look around you.")
    held.wait_until_asked()
    agent.wait_until_saved("Look around you.")

    agent.kill()

    for request in (model.requests[0], model.wait_for(CARRY_ON)):
        assert {"mcp__hydra__reply", "mcp__hydra__send_to_thread"} <= set(request.tools)
    [listed] = json.loads(model.requests[1].tool_results[0])
    assert listed["name"] == "agent"


def test_courier_carries_a_message_and_the_bridge_its_answer(hydra, spawn, model):
    agent = spawn()
    model.script(ToolCall("mcp__hydra__reply", chat_id=agent.session["threadId"], text="A heron \N{BIRD}"))

    hydra.cli("send", "agent", "Which bird is it?", "--wait")

    assert model.wait_for(lambda request: request.tool_results).text.count("Which bird is it?") == 1
    thread = [(message["text"], message["delivery"]) for message in hydra.json("thread", "agent")]
    assert thread == [("Which bird is it?", "received"), ("A heron \N{BIRD}", None)]
    assert hydra.events("message.nudged") == []


def test_courier_works_after_a_clear_a_crash_and_a_new_daemon(hydra, spawn, model):
    agent = spawn()
    first = agent.conversation
    agent.enter("/clear")
    eventually(lambda: agent.conversation != first)
    hydra.cli("send", "agent", "after the clear", "--wait")
    eventually(lambda: len(couriers(agent)) == 1)
    [courier] = couriers(agent)

    agent.kill()
    hydra.cli("send", "agent", "after the crash", "--wait")
    hydra.kill_daemon()
    hydra.up()
    hydra.cli("send", "agent", "after the new daemon", "--wait")

    text = model.wait_for("after the new daemon").text
    assert [text.count(f"after the {event}") for event in ("clear", "crash", "new daemon")] == [1, 1, 1]
    eventually(lambda: not alive(courier.pid))
    assert hydra.events("message.nudged") == []


def test_courier_does_not_hold_up_a_quit_or_outlive_it(hydra, spawn):
    agent = spawn()
    eventually(lambda: couriers(agent))
    family = psutil.Process(agent.pid).children(recursive=True)

    agent.enter("/exit")

    assert hydra.until("agent", state="finished")["lastExit"]["cause"] == "quit"
    eventually(lambda: not any(alive(process.pid) for process in family))


def test_life_begun_with_the_daemon_dead_gets_its_tools_when_it_is_back(hydra, spawn, model):
    agent = spawn()
    agent.wait_until("idle")
    hydra.kill_daemon()
    agent.kill()
    eventually(lambda: 'server "hydra": Channel notifications' in agent.files.read_text("1.debug"))

    hydra.up()

    hydra.until("agent", bridge="connected")

    def tools_in_another_turn():
        last = model.requests[-1] if model.requests else None
        agent.enter("are you there")
        return model.wait_for(after=last).tools

    eventually(lambda: "mcp__hydra__send_to_thread" in tools_in_another_turn(), "the daemon's tools")


def test_bridge_that_exits_0_on_sigterm_is_started_again(hydra, spawn, model):
    agent = spawn()
    agent.wait_until("idle")
    before = hydra.until("agent", bridge="connected")["generation"]
    [wrapper] = (each for each in agent.descendants("keep-bridge.sh") if "--courier" not in each.cmdline())
    [bridge] = wrapper.children()

    bridge.terminate()

    hydra.until("agent", bridge="connected", generation=before + 2, life=0)
    model.script(ToolCall("mcp__hydra__reply", text="Back."))
    agent.enter("Say something.")
    eventually(lambda: [message["text"] for message in hydra.json("thread", "agent")] == ["Back."])
