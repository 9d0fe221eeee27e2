"""What Hydra says when the real Claude Code dies or stops working."""

import signal
import socket
from pathlib import Path

import pytest

from hydra_daemon.diagnosis.reasons import VANISHED
from support.claude import MADE_UP_KEY
from support.hydra import eventually
from support.mock_model import Failure, Held, ToolCall


@pytest.fixture
def hydra(hydra):
    hydra.env |= {"HYDRA_RETRY_DELAY": "1", "HYDRA_DIALOG_AFTER": "1h"}
    return hydra


def only_exit(hydra):
    (exit,) = eventually(lambda: hydra.request("why", name="agent"))
    return exit


def test_sigkill_in_a_turn_leaves_a_crash_log_of_that_turn(hydra, spawn, model):
    model.script(held := Held())
    agent = spawn("Count the beans")
    held.wait_until_asked()
    agent.wait_until_saved("Count the beans")
    hydra.until("agent", activity="working")

    agent.kill()

    exit = only_exit(hydra)
    assert (exit["cause"], exit["signal"], exit["inFlight"], exit["fault"]) == ("signalled", 9, True, None)
    kept = {path.name: path.read_text() for path in Path(exit["crashLog"]).iterdir()}
    assert "Count the beans" in kept["screen.txt"]
    assert "Count the beans" in kept["transcript.jsonl"]
    assert "[DEBUG]" in kept["debug.log"]
    assert not any(MADE_UP_KEY in text or model.url in text for text in kept.values())
    assert "In the middle of:  a turn" in hydra.cli("why", "agent").stdout


def test_sigterm_is_a_signal_though_the_shutdown_marker_is_written(hydra, spawn):
    agent = spawn("Say hello")
    hydra.until("agent", activity="idle", tokens=110)

    agent.kill(signal.SIGTERM)

    exit = only_exit(hydra)
    assert (exit["cause"], exit["exitCode"], exit["inFlight"]) == ("signalled", 143, False)
    assert "SIGTERM" in exit["reason"]
    assert "[uds-messaging] Shutting down" in agent.files.of_life(0, "debug").read_text()


def test_exit_is_a_quit(hydra, spawn):
    spawn().enter("/exit")

    hydra.until("agent", state="finished")

    exit = only_exit(hydra)
    assert (exit["cause"], exit["reason"], exit["crashLog"]) == ("quit", "quit from its pane", None)


def test_kill_session_is_worded_as_an_observation(hydra, spawn):
    spawn()
    session = hydra.until("agent", activity="idle")

    hydra.tmux("kill-session", "-t", session["sessionId"])

    exit = only_exit(hydra)
    assert (exit["cause"], exit["sessionVanished"], exit["inFlight"]) == ("signalled", True, False)
    assert exit["reason"] == VANISHED


def test_the_trust_dialog_is_named_and_left_to_the_person(hydra, spawn, home, model):
    (untrusted := home.root / "untrusted").mkdir()
    agent = spawn("Say hello", "--cwd", untrusted)

    assert "trust this folder" in hydra.until("agent", activity="needs_input")["activityDetail"]
    assert "Yes, I trust this folder" in hydra.cli("why", "agent").stdout
    assert model.requests == []

    agent.choose("Yes, I trust this folder")
    hydra.until("agent", activity="idle", life=0, tokens=110)


def test_the_dialog_about_an_api_key_is_named(hydra, spawn, home):
    home.configure(customApiKeyResponses={"approved": [], "rejected": []})
    spawn()
    assert "API key" in hydra.until("agent", activity="needs_input")["activityDetail"]


def test_a_permission_prompt_needs_input_until_it_is_answered(hydra, spawn, model):
    model.script(ToolCall("Bash", command="touch began; until [ -e go ]; do sleep 0.1; done"))
    agent = spawn("Run the thing")

    hydra.until("agent", activity="needs_input", activityDetail="waiting at a permission prompt for Bash")
    agent.wait_until("waiting")
    assert not (hydra.work / "began").exists()

    agent.choose("Yes")
    eventually((hydra.work / "began").exists, agent.screen)
    hydra.until("agent", activity="working")
    (hydra.work / "go").touch()
    hydra.until("agent", activity="idle")
    assert len(hydra.events("session.needs_input")) == 1


def test_esc_makes_it_idle(hydra, spawn, model):
    model.script(held := Held())
    agent = spawn("Think hard")
    held.wait_until_asked()
    hydra.until("agent", activity="working")

    agent.press("Escape")

    hydra.until("agent", activity="idle")
    assert hydra.events("session.idle") == []


def test_a_model_that_never_answers_is_a_stall(hydra, spawn, model):
    hydra.env["HYDRA_STALL_AFTER"] = "3"
    model.script(held := Held())
    spawn("Think hard")
    held.wait_until_asked()

    hydra.until("agent", activity="stalled")

    held.release()
    hydra.until("agent", activity="idle", life=0)


@pytest.mark.parametrize(("status", "fault"), [(429, "rate_limit"), (500, "server")])
def test_it_recovers_from_api_errors_with_nobody_at_the_keyboard(hydra, spawn, model, status, fault):
    model.otherwise = Failure(status)
    spawn("Count the beans")
    eventually(lambda: len(hydra.events("session.prompted")) == 2, hydra.events)

    model.otherwise = "There are twelve."

    session = hydra.until("agent", activity="idle", tokens=110)
    assert (session["life"], session["restartsLeft"]) == (0, 10)
    assert {event["data"]["fault"] for event in hydra.events("session.blocked")} == {fault}
    assert "Count the beans" in model.requests[-1].text
    assert "carry on from where you were" in model.requests[-1].latest


def test_an_api_that_cannot_be_reached_is_a_network_error(hydra, spawn):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        # Its default is ten tries, over three minutes.
        spawn("Count the beans", env={"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_MAX_RETRIES": "2"})

        blocked = eventually(lambda: hydra.events("session.blocked"), hydra.events)

    assert blocked[0]["data"]["fault"] == "network"


def test_a_refused_key_waits_for_the_person(hydra, spawn, model, model_server):
    model.otherwise = Failure(401)
    spawn("Count the beans")
    session = hydra.until("agent", activity="blocked")
    assert session["activityDetail"].startswith("an authentication failure")

    # By the time that this one has been prompted, the first would have been.
    (other := model_server.model("other")).script(Failure(429))
    spawn("Count the peas", name="other", env={"ANTHROPIC_BASE_URL": other.url})
    other.wait_for("carry on from where you were")

    assert hydra.request("thread", name="agent") == []
    assert hydra.until("agent", activity="blocked")["restartsLeft"] == 10
