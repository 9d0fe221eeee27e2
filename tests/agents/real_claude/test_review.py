"""Runs between real Claude Code processes, each with a mock model of its own."""

import json

import pytest

from runs.driving import Watched
from support.claude import Claude
from support.mock_model import Held, ToolCall, advance, take_turns

EDITING_TOOLS = {"Edit", "Write", "NotebookEdit"}


@pytest.fixture
def critic(hydra, model_server):
    model = model_server.model("critic")
    hydra.profiles(f'[agents.critic]\nextends = "claude"\nenv = {{ ANTHROPIC_BASE_URL = "{model.url}" }}')
    return model


def start(hydra, *arguments):
    return Watched(hydra, hydra.json("run", *arguments, "--agent", "critic=critic", "--detach"))


def test_review_of_two_rounds_comes_through_the_critics_death_in_mid_turn(hydra, home, model, critic):
    held, fix = Held(), hydra.work / "fix.txt"
    findings = advance(1, "1. The fix is missing.", verdict="request_changes")
    take_turns(critic, {1: [held, findings], 3: [advance(3, "It is there now.", verdict="approve")]})
    writing = ToolCall("Write", file_path=str(fix), content="mended\n")
    take_turns(model, {2: [writing, advance(2, "1. Added.")], 4: [advance(4, "One finding, fixed.")]})
    modes = ("--permission-mode", "manual", "--permission-mode", "owner=acceptEdits")
    run = start(hydra, "review", "the heron change", *modes, "--check", "grep mended fix.txt")

    held.wait_until_asked()
    Claude(hydra, home, run.names["critic"]).kill()

    ended = run.ended()
    assert (ended["outcome"], ended["round"], ended["summary"]) == ("complete", 2, "One finding, fixed.")
    assert [(turn["turn"], turn["role"], turn["verdict"]) for turn in ended["turns"]] == [
        *((1, "critic", "request_changes"), (2, "owner", None), (3, "critic", "approve"), (4, "owner", None))
    ]
    assert [check["output"] for check in ended["checks"]] == ["mended"]
    assert "> 1. The fix is missing." in model.requests[0].text
    assert "> 1. Added." in critic.requests[-1].text
    assert len(critic.requests) >= 4
    for request in critic.requests:
        assert "You are the critic." in request.system
        assert EDITING_TOOLS.isdisjoint(request.tools)
    sessions = {role: hydra.session(name) for role, name in run.names.items()}
    assert [(each["state"], each["life"]) for each in sessions.values()] == [("stopped", 0), ("stopped", 1)]
    assert ended["tokens"] == sum(each["tokens"] for each in sessions.values()) > 0


def test_unattended_critic_is_denied_reminded_and_not_woken_by_keepalives(hydra, critic):
    hydra.env |= {"HYDRA_KEEPALIVE": "1", "HYDRA_KEEPALIVE_INTERVAL": "200ms"}
    critic.script(
        ToolCall("Bash", command="touch edited"),
        "I forget to advance.",
        advance(1, "Fine.", verdict="approve"),
    )
    run = start(hydra, "critique", "the heron change", "--permission-mode", "manual", "--unattended")

    ended = run.ended()

    assert ended["outcome"] == "complete"
    assert "your turn in critic_turn is still open" in critic.requests[2].latest
    assert "keepalive" not in critic.requests[-1].text
    assert [(each["role"], each["tool"]) for each in ended["denials"]] == [("critic", "Bash")]
    assert "touch edited" in json.dumps(ended["denials"])
    assert not (hydra.work / "edited").exists()


def test_agent_asks_for_its_own_critique_and_hears_the_result(hydra, spawn, model):
    def reply(request):
        if "You are the critic" in request.system:
            return "Done." if request.tool_results else advance(1, "A flaw.", verdict="request_changes")
        asking = ToolCall("mcp__hydra__start_run", protocol="critique", topic="my work")
        return "Waiting." if request.tool_results else asking

    model.otherwise = reply
    spawn("Have your work looked at.")

    model.wait_for("Open findings:\n> A flaw.")
    ended = Watched(hydra, *hydra.request("runs")).ended()
    assert ended["outcome"] == "unresolved"
    assert hydra.session("agent")["state"] == "running"
