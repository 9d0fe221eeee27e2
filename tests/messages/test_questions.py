"""Questions through the real hook, with a stand-in for the agent."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from hydra_daemon.base.connection import WebSocketTransport
from hydra_daemon.host.instance import running_pid
from support.hydra import PARROT, eventually, lines


def one_question(hydra):
    (question,) = eventually(lambda: hydra.request("questions"))
    return question


def told(hydra):
    return json.loads(lines(hydra.work / "told", 1)[0])["hookSpecificOutput"]


def hooks(hydra):
    found = []
    for process in hydra.processes():
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.cmdline()[-1:] == ["ask"] else []
    return found


def test_a_question_is_answered_once_and_the_journal_says_by_whom_and_to_what(hydra, standin):
    hydra.env["API_KEY"] = "s3cr3t-value"
    standin("api", r"start; turn; ask_to_run 'rm \u001b[2Kx s3cr3t-value'; sit")
    key = one_question(hydra)["questionId"]
    assert "  | rm <U+001B>[2Kx s3cr3t-value\n" in hydra.cli("questions").stdout
    assert key in hydra.cli("list").stdout and hydra.request("report")["next"] == ["hydra questions api"]
    hydra.cli("deny", key[:7], "-", input='No: "that" $(one)\nis wrong.')
    assert told(hydra)["decision"] == {
        "behavior": "deny",
        "message": 'A person said no: No: "that" $(one)\nis wrong.',
    }
    for name in (key, "api"):
        assert "already answered by user: deny" in hydra.cli("approve", name, code=1).stderr
    (event,) = hydra.events("question.answered")
    assert "user answered 'rm <U+001B>[2Kx $API_KEY' with deny" in event["text"]
    eventually(lambda: not list((hydra.files("api") / "questions").iterdir()))


def test_what_is_refused_does_not_disturb_the_agent(hydra, standin):
    standin("api", "start; turn; ask_to_run ls; sit")
    question = one_question(hydra)
    for command, cause in {
        "approve q-0000000000": "no question",
        "approve nobody": "no session",
        "approve api --always": "Leave --always out",
        "answer api 1": "has no options",
    }.items():
        assert cause in hydra.cli(*command.split(), code=None).stderr
    assert hydra.request("questions") == [question] and not (hydra.work / "told").read_text()


@pytest.mark.parametrize("how", ["hook ended", "status moved on", "killed", "respawned"])
def test_a_question_is_withdrawn_and_its_hook_is_gone(hydra, standin, how):
    standin("api", "start; turn; [[ $HYDRA_LIFE == 0 ]] && ask_to_run ls & cue yes; status busy; sit")
    key = one_question(hydra)["questionId"]
    if how == "hook ended":
        hooks(hydra)[0].terminate()
    elif how == "status moved on":
        (hydra.work / "yes").touch()
    else:
        hydra.cli("kill" if how == "killed" else "respawn", "api")
    eventually(lambda: hydra.events("question.withdrawn") and not hooks(hydra))
    assert ("in the pane" in hydra.events("question.withdrawn")[0]["text"]) == (
        how in ("hook ended", "status moved on")
    )
    assert (
        "was withdrawn" in hydra.cli("approve", key, code=1).stderr and not (hydra.work / "told").read_text()
    )


def test_an_answer_that_a_dying_daemon_left_reaches_the_agent_and_the_store(hydra, standin):
    standin("api", "start; turn; ask_to_run ls; sit")
    key = one_question(hydra)["questionId"]
    hydra.kill_daemon()
    (asked,) = hydra.state.sessions.glob("*/questions/*.ask")
    asked.with_suffix(".answer").write_text(
        '{"v":1,"by":"user","answer":"approve"}\n{"hookSpecificOutput":1}\n'
    )
    hydra.up()
    assert told(hydra) == 1 and hydra.request("questions", name=key)[0]["answer"] == "approve"


def test_a_request_of_a_form_that_hydra_does_not_know_is_left_to_the_pane(hydra, standin):
    payload = '"tool_name":"AskUserQuestion","tool_input":{}'
    standin("api", f"start; turn; ask PermissionRequest '{payload}'; touch over; sit")
    eventually((hydra.work / "over").exists)
    assert hydra.request("questions") == [] and not (hydra.work / "told").read_text()


@pytest.mark.parametrize(
    "transport", ["state_dir=os.environ['STATE']", "url=os.environ['URL'], token=os.environ['TOKEN']"]
)
def test_a_process_of_a_session_is_refused_on_either_transport(hydra, standin, transport):
    standin("api", "start; turn; ask_to_run ls; sit")
    one_question(hydra)
    program = f"import os; from hydra_daemon.client import Client; Client({transport}).approve('api')"
    reach = {
        "STATE": str(hydra.state.root),
        "URL": hydra.request("health")["wsUrl"],
        "TOKEN": hydra.state.token.read_text(),
    }
    hydra.spawn("rogue", [sys.executable, "-c", program], env=hydra.env | reach, restart="never")
    hydra.until("rogue", state="failed")
    assert "Only a person answers" in hydra.request("logs", name="rogue")["stderr"]
    subprocess.run([sys.executable, "-c", program], env=hydra.env | reach, check=True)
    assert told(hydra)["decision"] == {"behavior": "allow"}


def test_a_form_that_nobody_fills_in_in_time_is_declined(hydra, standin):
    standin(
        "api",
        """start; turn; ask Elicitation '"mcp_server_name":"deploy","message":"Where?"'; sit""",
        answerWithin="1s",
    )
    assert told(hydra)["action"] == "decline"
    assert hydra.request("postmortem", name="api")["denials"] == ["a form of deploy Where?"]


def test_answer_within_and_unattended_take_each_others_place(hydra, standin):
    standin("api", "sit", unattended=True)
    assert (
        hydra.json("respawn", "api", "--answer-within", "10m")["settings"].items()
        >= {"answerWithin": 600, "unattended": False}.items()
    )
    assert hydra.json("respawn", "api", "--unattended")["settings"]["answerWithin"] is None
    assert (
        "Give one of them"
        in hydra.cli("respawn", "api", "--unattended", "--answer-within", "1m", code=2).stderr
    )
    hydra.define_agent("plain")
    assert (
        "cannot answer for" in hydra.cli("spawn", "--agent", "plain", "--answer-within", "1m", code=1).stderr
    )


def test_ask_takes_the_reply_of_an_agent_that_keeps_no_transcript_and_refuses_a_command(hydra):
    hydra.profiles(f"[agents.parrot]\nstart = {json.dumps(PARROT)}\nbridge = true")
    hydra.spawn("bird", agent="parrot"), hydra.spawn("job", ["sleep", "600"])
    assert "no answer yet" in hydra.cli("last", "bird", code=1).stderr
    for word in ("one", "two"):
        assert word in hydra.cli("ask", "bird", word).stdout
    assert "two" in hydra.cli("last", "bird").stdout
    assert "gives no answers" in hydra.cli("ask", "job", "Well?", code=1).stderr


def test_an_answer_whose_sender_is_gone_is_refused(hydra, standin):
    standin("api", "start; turn; ask_to_run ls; sit")
    question = one_question(hydra)
    transport = WebSocketTransport(hydra.request("health")["wsUrl"], hydra.state.token.read_text())
    daemon = psutil.Process(running_pid(hydra.state))
    daemon.suspend()
    transport.send({"type": "cli", "command": "approve", "params": {"questionId": "api"}})
    transport._socket.socket.shutdown(socket.SHUT_RDWR), transport.close()
    daemon.resume()
    assert hydra.json("deny", question["questionId"])["answer"] == "deny"
    assert told(hydra)["decision"]["behavior"] == "deny"


def test_a_yes_in_the_pane_is_not_recorded_as_a_denial_for_want_of_a_daemon(hydra, standin):
    standin("api", "start; turn; ask_to_run ls & cue yes; sleep 1; status busy; sit", answerWithin="8s")
    key = one_question(hydra)["questionId"]
    hydra.kill_daemon()
    (hydra.work / "yes").touch()
    eventually(lambda: not hooks(hydra))
    hydra.up()
    assert hydra.request("questions", name=key)[0]["status"] == "withdrawn"
    assert hydra.request("postmortem", name="api")["denials"] == []
