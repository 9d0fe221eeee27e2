"""What the model is sent after the real Claude Code dies."""

import re
import signal
import subprocess

import psutil
import pytest

from hydra_daemon.agents.prompts import CARRY_ON
from support.claude import INPUT_LINE, Claude
from support.hydra import alive, eventually, has_pane
from support.mock_model import Failure, Held, ToolCall


def hold_a_turn(agent, model, prompt):
    model.script(held := Held())
    agent.enter(prompt)
    held.wait_until_asked()
    agent.wait_until_saved(prompt)


def next_request_by_hand(agent, model):
    """A turn that the restart began would come before this one, and so be in its history."""
    agent.enter("are you there")
    return model.wait_for("are you there")


def test_killed_agent_takes_up_its_turn_in_the_same_pane_and_conversation(hydra, spawn, model):
    model.script("The word is heron.")
    agent = spawn("Pick a word.")
    model.wait_for("Pick a word.")
    hold_a_turn(agent, model, "Now spell it.")
    before = hydra.until("agent", bridge="connected")
    model.script(ToolCall("mcp__hydra__set_description", session_id=before["sessionId"], description="back"))

    agent.kill()

    request = model.wait_for(CARRY_ON)
    history = ("Pick a word.", "The word is heron.", "Now spell it.", CARRY_ON)
    assert [request.text.count(said) for said in history] == [1, 1, 1, 1]
    assert sorted(history, key=request.text.index) == list(history)
    assert "mcp__hydra__reply" in request.tools
    after = hydra.until("agent", life=1, state="running", bridge="connected", description="back")
    assert (after["paneId"], after["conversationId"]) == (before["paneId"], before["conversationId"])
    assert after["pid"] != before["pid"]
    assert {"cause": "signalled", "signal": 9, "inFlight": True}.items() <= after["lastExit"].items()


def test_agent_killed_while_the_daemon_is_dead_goes_on_and_is_adopted(hydra, spawn, model):
    agent = spawn()
    hold_a_turn(agent, model, "Count the files.")
    before = hydra.until("agent", bridge="connected")
    hydra.kill_daemon()

    agent.kill()

    request, pid = model.wait_for(CARRY_ON), agent.pid
    assert "Count the files." in request.text
    assert "mcp__hydra__reply" in request.tools
    hydra.up()
    after = hydra.until("agent", has_pane, life=1, state="running", bridge="connected", pid=pid)
    assert (after["paneId"], after["conversationId"]) == (before["paneId"], before["conversationId"])
    assert [(exit["life"], exit["inFlight"]) for exit in hydra.json("why", "agent")] == [(0, True)]


def test_turn_is_taken_up_after_the_tmux_server_is_killed(hydra, spawn, model):
    agent = spawn()
    hold_a_turn(agent, model, "Count the files.")

    hydra.tmux("kill-server")

    assert "Count the files." in model.wait_for(CARRY_ON).text
    assert hydra.until("agent", life=1, bridge="connected")["lastExit"]["inFlight"]


def test_idle_agent_comes_back_idle_with_its_history(spawn, model):
    model.script("The word is heron.")
    agent = spawn("Pick a word.")
    agent.wait_until_saved("The word is heron.")
    agent.wait_until("idle")

    assert not agent.kill().in_flight

    request = next_request_by_hand(agent, model)
    assert "The word is heron." in request.text
    assert request.text.count("Pick a word.") == 1
    assert CARRY_ON not in request.text


def test_tool_that_was_cut_off_is_ended_and_the_model_is_told(hydra, spawn, model):
    model.script(ToolCall("Bash", command="sleep 600 & echo $! > pid; wait"))
    agent = spawn("Run the long job.", "--allowed-tools", "Bash")
    pid_file = hydra.work / "pid"
    tool = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))
    agent.wait_until_saved("sleep 600")

    agent.kill()

    [result] = model.wait_for(CARRY_ON).tool_results
    assert "interrupted" in result
    eventually(lambda: not alive(tool))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_crash_before_the_first_message_gives_the_prompt_once(hydra, home, spawn, model, how):
    gate = home.root / "gate"
    home.set_hook("SessionStart", f"until [ -e {gate} ]; do sleep 0.05; done")
    hydra.spawn("agent", prompt="Pick a word.", permissionMode="manual")
    agent = Claude(hydra, home, "agent")
    eventually(agent.files.of_life(0, "ready").exists)
    conversation = agent.conversation

    agent.kill(how)
    assert model.requests == []
    gate.touch()

    model.wait_for("Pick a word.")
    request = next_request_by_hand(agent, model)
    assert request.text.count("Pick a word.") == 1
    assert CARRY_ON not in request.text
    assert agent.conversation == conversation


def test_transcript_cut_off_before_its_first_message_does_not_stop_the_restart(home, spawn, model):
    agent = spawn()
    agent.wait_until("idle")
    conversation = agent.conversation
    folder = home.config / "projects" / re.sub(r"\W|_", "-", str(home.project))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{conversation}.jsonl").write_text('{"type":"mode","mode":"normal"}\n{"type":"us')

    agent.kill()

    next_request_by_hand(agent, model)
    assert (agent.ledger.latest_life, agent.conversation) == (1, conversation)


def test_crash_after_clear_resumes_the_new_conversation(hydra, spawn, model):
    agent = spawn("Remember the heron.")
    model.wait_for("Remember the heron.")
    first = agent.conversation
    agent.enter("/clear")
    eventually(lambda: agent.conversation != first)
    second = agent.conversation
    hold_a_turn(agent, model, "Remember the otter.")

    agent.kill()

    request = model.wait_for(CARRY_ON)
    assert "Remember the otter." in request.text
    assert "heron" not in request.text
    hydra.until("agent", life=1, conversationId=second)


def test_crash_right_after_clear_does_not_bring_back_the_first_prompt(spawn, model):
    agent = spawn("Remember the heron.")
    model.wait_for("Remember the heron.")
    first = agent.conversation
    agent.enter("/clear")
    eventually(lambda: agent.conversation != first)

    assert agent.kill().cause == "signalled"

    request = next_request_by_hand(agent, model)
    assert "heron" not in request.text
    assert CARRY_ON not in request.text


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
@pytest.mark.parametrize("during", ["a request", "a permission dialog"])
def test_turn_stopped_with_escape_is_not_taken_up(spawn, model, during, how):
    agent = spawn()
    if during == "a request":
        hold_a_turn(agent, model, "Delete everything.")
    else:
        model.script(ToolCall("Bash", command="touch deleted"))
        agent.enter("Delete everything.")
        agent.wait_until("waiting")
        agent.wait_for_screen("Do you want to proceed?")
    agent.press("Escape")
    agent.wait_until("idle")

    assert not agent.kill(how).in_flight

    assert CARRY_ON not in next_request_by_hand(agent, model).text


def test_turn_begun_after_an_escape_is_taken_up_after_sigterm(spawn, model):
    agent = spawn()
    hold_a_turn(agent, model, "Delete everything.")
    agent.press("Escape")
    agent.wait_until("idle")
    agent.wait_for_screen(f"{INPUT_LINE}Delete everything.")  # the CLI hands an unanswered prompt back
    agent.press("C-u")
    hold_a_turn(agent, model, "List everything.")

    assert agent.kill(signal.SIGTERM).in_flight

    assert "List everything." in model.wait_for(CARRY_ON).text


def test_turn_that_a_users_stop_hook_prolonged_is_taken_up(home, spawn, model):
    once = home.root / "once"
    home.set_hook("Stop", f"[ -e {once} ] || {{ touch {once}; echo Keep going. >&2; exit 2; }}")
    model.script("Done.", ToolCall("Bash", command="echo more work"), held := Held())
    agent = spawn("Do the job.", "--allowed-tools", "Bash")
    held.wait_until_asked()
    agent.wait_until_saved("Do the job.")

    assert agent.kill().in_flight

    model.wait_for(CARRY_ON)


def test_turn_that_an_api_error_ended_is_taken_up_after_a_crash(hydra, spawn, model):
    hydra.env["HYDRA_RETRY_DELAY"] = "10m"
    model.otherwise = Failure(500)
    agent = spawn("Do the job.")
    hydra.until("agent", activity="blocked")
    agent.wait_until_saved("Do the job.")
    model.otherwise = "OK."

    agent.kill()

    assert "Do the job." in model.wait_for(CARRY_ON).text


def test_exit_typed_in_the_pane_is_not_restarted(hydra, spawn):
    agent = spawn()

    agent.enter("/exit")

    ended = hydra.until("agent", state="finished")
    assert (ended["life"], ended["lastExit"]["cause"]) == (0, "quit")
    assert len(agent.ledger.starts) == 1


def test_clean_exit_that_no_person_asked_for_is_restarted(spawn, model):
    agent = spawn()
    hold_a_turn(agent, model, "Do the job.")

    exit = agent.kill(signal.SIGINT)

    assert (exit.cause, exit.code, exit.in_flight) == ("self_exit", 0, True)
    assert "Do the job." in model.wait_for(CARRY_ON).text


def test_unknown_flag_fails_the_launch_with_the_clis_own_words(hydra):
    refusal = hydra.cli("spawn", "--name", "agent", "--", "--no-such-flag", code=1)

    assert "--no-such-flag" in refusal.stderr
    assert hydra.until("agent", state="failed")["lastExit"]["cause"] == "launch_failed"


def test_kill_leaves_nothing_of_the_agent_running(hydra, spawn, model):
    agent = spawn()
    hold_a_turn(agent, model, "Do the job.")
    family = [process.pid for process in psutil.Process(agent.pid).children(recursive=True)] + [agent.pid]
    assert len(family) >= 3  # with the bridge and its wrapper

    hydra.cli("kill", "agent")

    assert [pid for pid in family if alive(pid)] == []
    assert {"cause": "stopped", "inFlight": True}.items() <= agent.session["lastExit"].items()


def test_ctrl_z_leaves_it_able_to_answer(hydra, spawn, model):
    agent = spawn("Pick a word.")
    session = hydra.until("agent", lambda session: session["tokens"], activity="idle")
    terminal = psutil.Process(agent.pid).terminal()

    hydra.tmux("send-keys", "-t", session["paneId"], "C-z")

    eventually(lambda: "suspended" in hydra.request("peek", name="agent", history=100)["screen"])
    eventually(lambda: "-icanon" in subprocess.check_output(["stty", "-a", "-F", terminal], text=True))
    next_request_by_hand(agent, model)
    assert hydra.session("agent")["pid"] == session["pid"]
