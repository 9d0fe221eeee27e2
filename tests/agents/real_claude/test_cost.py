"""What a session costs, and the limits on that."""

import pytest

from hydra_daemon.agents.prompts import CARRY_ON
from support.claude import INPUT_LINE
from support.hydra import eventually
from support.mock_model import Held, ToolCall

WARNING = "will be stopped there"


def costs(hydra, more_than):
    return hydra.until("agent", lambda it: (it["costUsd"] or 0) > more_than, activity="idle")


def test_cost_is_summed_across_lives_and_the_users_status_line_still_shows(hydra, home, spawn, model):
    home.set_settings(statusLine={"type": "command", "command": "grep -o total_cost_usd; pwd >where"})
    model.input_tokens = 50_000
    agent = spawn("Do the job.")
    first = costs(hydra, 0)
    one = first["costUsd"]
    assert (first["contextPercent"] > 0, first["partial"]) == (True, [])
    agent.wait_for_screen("total_cost_usd")
    assert (hydra.work / "where").read_text() == f"{hydra.work}\n"

    # Claude Code's own total is restored after the first of these, and falls back after the other two.
    changes = (lambda: hydra.cli("respawn", "agent"), agent.kill, lambda: agent.enter("/clear"))
    for turns, change in enumerate(changes, start=2):
        before = agent.pid, agent.conversation
        change()
        eventually(lambda before=before: (agent.pid, agent.conversation) != before)
        agent.enter(f"Turn {turns}.")
        assert costs(hydra, one * (turns - 0.5))["costUsd"] == pytest.approx(one * turns, rel=0.01)

    model.script(held := Held())
    agent.enter("One more.")
    held.wait_until_asked()
    agent.kill()
    hydra.until("agent", partial=["costUsd"])
    assert "at least $" in hydra.cli("status", "agent").stdout


def test_turns_that_come_just_before_and_after_a_clear_count(hydra, spawn, model):
    model.input_tokens = 50_000
    agent = spawn("Do the job.")
    one, conversation = costs(hydra, 0)["costUsd"], agent.conversation
    model.script(held := Held(), "The third.")
    agent.enter("Turn 2.")
    held.wait_until_asked()
    for queued in ("/clear", "Turn 3."):
        agent.draft(queued)
        agent.press("Enter")
        eventually(lambda queued=queued: f"{INPUT_LINE}{queued}" not in agent.screen(), agent.screen)

    held.release()

    assert hydra.until("agent", lastAnswer="The third.")["conversationId"] != conversation
    assert costs(hydra, one * 2.5)["costUsd"] == pytest.approx(one * 3, rel=0.01)


def test_last_turn_of_an_agent_that_is_stopped_at_once_counts(hydra, spawn, model):
    model.input_tokens = 50_000
    agent = spawn("Do the job.")
    one = costs(hydra, 0)["costUsd"]
    model.script("The second.")
    agent.enter("Turn 2.")
    hydra.until("agent", activity="idle", lastAnswer="The second.")

    stopped = hydra.request("kill", name="agent")

    assert (stopped["costUsd"], stopped["partial"]) == (pytest.approx(one * 2, rel=0.01), [])


@pytest.mark.parametrize(
    ("flag", "limit", "key"), [("--max-cost", 4, "costUsd"), ("--max-tokens", 1_000_000, "tokens")]
)
def test_looping_agent_is_warned_then_stopped_and_can_go_on(hydra, spawn, model, flag, limit, key):
    model.input_tokens, model.otherwise = 20_000, ToolCall("Bash", command="true")
    spawn("Loop for ever.", flag, limit)

    stopped = hydra.until("agent", state="stopped")

    assert stopped[key] >= limit and flag in stopped["lastExit"]["reason"]
    assert model.requests[-1].text.count(WARNING) == 1
    assert f"hydra respawn agent {flag}" in hydra.cli("why", "agent").stdout
    assert f"Give a higher {flag}" in hydra.cli("respawn", "agent", code=1).stderr
    model.otherwise = "OK."
    hydra.cli("respawn", "agent", flag, limit * 10)
    assert "Loop for ever." in model.wait_for(CARRY_ON).text


def test_run_with_a_looping_builder_is_cancelled_at_its_limit(hydra, model):
    model.input_tokens = 20_000
    model.otherwise = lambda request: (
        ToolCall("Bash", command="true") if "(turn 1)" in request.text else "OK."
    )
    run = hydra.json("run", "build", "loop", "--permission-mode", "manual", "--max-tokens", "500000", code=4)
    assert "--max-tokens" in run["reason"] and run["tokens"] >= 500_000
    model.wait_for(WARNING)


def test_cost_limit_is_refused_where_settings_hide_the_cost(hydra, home):
    home.set_settings(disableAllHooks=True)
    assert "Use --max-tokens" in hydra.cli("spawn", "--max-cost", "1", code=1).stderr


def test_limit_of_a_run_stops_an_owner_that_it_was_given(hydra, spawn, model):
    spawn("Get ready.")
    hydra.until("agent", activity="idle", lastAnswer="OK.")
    model.input_tokens = 20_000
    model.otherwise = lambda request: (
        ToolCall("Bash", command="true") if "(turn 1)" in request.text else "OK."
    )
    hydra.cli("run", "build", "loop", "--owner", "agent", "--max-tokens", "300000", code=4)
    assert "--max-tokens" in hydra.until("agent", state="stopped")["lastExit"]["reason"]
