"""`idle` and `received` are said only when true, and work that was under way is taken up after a crash."""

import re
import signal

import pytest

from hydra_daemon.agents.prompts import CARRY_ON, LOST_JOBS
from support.hydra import eventually
from support.mock_model import Failure, Held, ToolCall
from support.repository import make_repository

by_either_signal = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])


def delegate(model):
    """The model starts a subagent and ends its turn. Returns the subagent's reply, which is held."""
    subagents = Held("The subagent's answer.")

    def reply(request):
        if "Delegate" not in request.text:
            return subagents
        return (
            "It is under way." if request.tool_results else ToolCall("Agent", description="d", prompt="Dig.")
        )

    model.otherwise = reply
    return subagents


def waits_for_its_subagent(hydra):
    return hydra.until("agent", activity="working", activityDetail="waiting for 1 subagent", background=1)


def test_it_is_working_until_its_subagent_is_done_and_is_charged_for_it(hydra, spawn, model):
    subagents = delegate(model)
    spawn("Delegate this.")
    waits_for_its_subagent(hydra)
    assert hydra.events("session.idle") == []

    subagents.release()

    done = hydra.until("agent", lambda it: it["tokens"] == 110 * len(model.requests), activity="idle")
    assert (len(model.requests), done["background"], done["lastAnswer"]) == (4, 0, "It is under way.")
    assert len(hydra.events("session.idle")) == 1


@by_either_signal
def test_work_of_a_subagent_is_taken_up_after_a_crash(hydra, spawn, model, how):
    delegate(model)
    agent = spawn("Delegate this.")
    waits_for_its_subagent(hydra)
    hydra.kill_daemon()

    assert agent.kill(how).in_flight

    assert LOST_JOBS in model.wait_for(CARRY_ON).text


def test_background_job_is_counted_and_its_loss_is_told_once(hydra, spawn, model):
    model.script(ToolCall("Bash", command="sleep 600", run_in_background=True), "x" * 40_000)
    agent = spawn("Start the server.", "--allowed-tools", "Bash")
    hydra.until("agent", activity="idle", background=1)
    assert "1 in the background" in hydra.cli("list").stdout
    assert hydra.json("send", "agent", "Still there?", "--wait")["delivery"] == "received"
    hydra.until("agent", activity="idle", lastAnswer="OK.")

    assert not agent.kill().in_flight

    assert CARRY_ON not in model.wait_for(LOST_JOBS).text
    hydra.until(
        "agent", lambda it: len(hydra.events("session.idle")) == 3, life=1, activity="idle", background=0
    )
    agent.kill()
    agent.enter("Anything new?")
    assert model.wait_for("Anything new?").text.count(LOST_JOBS) == 1


@by_either_signal
@pytest.mark.parametrize("moment", ["in the hook", "in the next reply"])
def test_turn_is_open_while_a_users_stop_hook_may_send_it_back(hydra, home, spawn, model, moment, how):
    first_time = "touch stopping; until test -e go; do sleep 0.05; done; echo Not yet. >&2; exit 2"
    home.set_hook("Stop", f"test -e stopping || {{ {first_time}; }}")
    model.script("Done, I think.", held := Held())
    agent = spawn("Do the job.")
    eventually((hydra.work / "stopping").exists)
    eventually(lambda: "Stop" in agent.files.read_text("0.hook"))
    if moment == "in the next reply":
        (hydra.work / "go").touch()
        held.wait_until_asked()
    agent.wait_until_saved("Done, I think.")
    assert (hydra.session("agent")["activity"], hydra.events("session.idle")) == ("working", [])

    assert agent.kill(how).in_flight

    model.wait_for(CARRY_ON)


@by_either_signal
def test_agent_that_came_to_rest_is_not_prompted(hydra, home, spawn, model, how):
    home.set_hook("Stop", "exit 1")
    agent = spawn("Do the job.")
    hydra.until("agent", activity="idle", lastAnswer="OK.")
    agent.wait_until_saved("stop_hook_summary")

    assert not agent.kill(how).in_flight


def test_id_in_a_tools_result_is_no_receipt(hydra, spawn, model):
    look = (
        "until test -e go; do sleep 0.05; done; hydra events --json; hydra thread $HYDRA_SESSION_NAME --json"
    )
    model.script(ToolCall("Bash", command=look))
    spawn("Look around.", "--allowed-tools", "Bash")
    hydra.until("agent", activityDetail="running Bash")
    first = hydra.json("send", "agent", "the first")["messageId"]
    eventually(lambda: hydra.request("message", messageId=first)["delivery"] == "sent")
    second = hydra.json("send", "agent", "the second")["messageId"]

    (hydra.work / "go").touch()

    assert hydra.request("message", messageId=second, wait=True)["delivery"] == "received"
    request = model.wait_for(f"[Hydra message {second} from")
    assert second in request.tool_results[0]


def test_it_is_followed_into_a_worktree_of_its_own_making(hydra, spawn, model):
    make_repository(hydra.work)
    append = ToolCall("Bash", command="echo line >>notes")
    model.script(
        "x" * 5000, ToolCall("EnterWorktree", name="side"), "Entered.", append, "One.", append, "Two."
    )
    agent = spawn("Get ready.", "--allowed-tools", "Bash")
    before = hydra.until("agent", lambda it: it["lastAnswer"], activity="idle")
    agent.enter("Enter a worktree.")
    hydra.until("agent", lastAnswer="Entered.", activity="idle", branch="worktree-side")

    assert hydra.json("send", "agent", "Append a line.", "--wait")["delivery"] == "received"
    after = hydra.until("agent", lastAnswer="One.", activity="idle", tokens=5 * 110)
    agent.kill()
    hydra.cli("send", "agent", "Append another.", "--wait")

    hydra.until("agent", lastAnswer="Two.")
    assert after["transcript"] != before["transcript"]
    assert (hydra.work / ".claude/worktrees/side/notes").read_text() == "line\nline\n"
    assert len(model.requests) == 7


def test_mode_and_model_are_as_the_person_left_them_until_a_respawn_names_them(hydra, spawn, model):
    def write_plan(request):
        return ToolCall(
            "Write", file_path=re.search(r"/\S+/plans/\S+\.md", request.text)[0], content="A plan."
        )

    def next_turn(word):
        agent.enter(word)
        body = model.wait_for(word).body
        settings = hydra.until("agent", activity="idle")["settings"]
        return body["model"].split("-")[1], settings["permissionMode"]

    model.script(write_plan, ToolCall("ExitPlanMode"))
    agent = spawn("Plan the job.", "--model", "opus", mode="plan")
    hydra.until("agent", activityDetail="has a plan to approve")
    agent.choose("manually approve")
    agent.enter("/model sonnet")
    agent.choose("Yes, switch")
    hydra.until("agent", lambda it: it["settings"]["model"] == "sonnet")

    agent.kill()
    assert next_turn("after a crash") == ("sonnet", "manual")
    agent.press("BTab")
    agent.wait_for_screen("accept edits on")
    agent.kill()
    assert next_turn("after Shift+Tab") == ("sonnet", "acceptEdits")
    hydra.cli("respawn", "agent", "--permission-mode", "plan")
    assert next_turn("after a respawn") == ("sonnet", "plan")


def test_lost_transcript_is_said_with_the_remedy(hydra, home, spawn, model):
    agent = spawn("Do the job.")
    hydra.until("agent", activity="idle", lastAnswer="OK.")
    for path in home.config.glob("projects/*/*.jsonl"):
        path.unlink()

    agent.kill()

    assert "no memory" in hydra.until("agent", life=1, activity="needs_input")["activityDetail"]
    assert "hydra respawn agent --fresh" in hydra.cli("why", "agent").stdout
    assert (len(hydra.events("conversation.lost")), len(model.requests)) == (1, 1)
    hydra.cli("respawn", "agent", "--fresh")
    model.wait_for("Do the job.", after=model.requests[0])
    hydra.until("agent", life=2, activity="idle")


def test_after_a_lost_transcript_a_new_prompt_is_given_and_tokens_go_on_counting(hydra, home, spawn, model):
    spawn("Do the job.")
    hydra.until("agent", activity="idle", tokens=110)
    hydra.cli("kill", "agent")
    for path in home.config.glob("projects/*/*.jsonl"):
        path.unlink()

    hydra.cli("respawn", "agent", "--prompt", "Do another.")

    model.wait_for("Do another.")
    hydra.until("agent", activity="idle", tokens=220)


def test_full_context_is_said_with_the_remedy(hydra, spawn, model):
    model.otherwise = Failure(400, "prompt is too long: 300000 tokens > 200000 maximum")
    spawn("Do the job.")
    assert "context is full" in hydra.until("agent", activity="needs_input")["activityDetail"]
    assert "hydra respawn agent --fresh" in hydra.cli("why", "agent").stdout
