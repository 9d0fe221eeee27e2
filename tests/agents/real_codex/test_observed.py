"""What is known of Codex, which has no hook of Hydra's."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from support.hydra import eventually
from support.mock_model import Failure, Held, ToolCall
from support.repository import make_repository

ESCALATE = ToolCall(
    "exec_command", cmd="touch made", sandbox_permissions="require_escalated", justification="why"
)


def spawn(hydra, *arguments, **options):
    return hydra.cli("spawn", "--name", "one", "--agent", "codex", *arguments, **options)


def test_activity_answer_and_tokens_follow_its_turns_and_its_approvals(hydra, model):
    model.input_tokens = 50_000
    model.script(held := Held(ESCALATE), "All done.")
    spawn(hydra, "Do the job.")
    held.wait_until_asked()
    hydra.until("one", activity="working")
    held.release()
    pane = hydra.until("one", activity="needs_input", activityDetail="waiting for an approval")["paneId"]

    (question,) = eventually(lambda: hydra.request("questions"))
    assert (question["text"], question["answerable"]) == ("touch made", False)
    assert "hydra attach one" in hydra.cli("approve", "one", code=1).stderr

    eventually(lambda: hydra.tmux("send-keys", "-t", pane, "y") or (hydra.work / "made").exists())

    done = hydra.until("one", activity="idle", lastAnswer="All done.", tokens=100_020)
    assert (done["costUsd"], 0 < done["contextPercent"] < 100) == (None, True)
    assert len(hydra.events("session.idle")) == 1
    assert hydra.request("questions") == [] and hydra.cli("last", "one").stdout == "All done.\n"


def test_its_answers_are_kept_also_with_no_daemon_and_ask_gets_its_own(hydra, model):
    model.script("First.", held := Held("Second."), "Third.")
    assert spawn(hydra, "--wait", "Do the job.").stdout == "First.\n"
    hydra.cli("send", "one", "Go on.")
    held.wait_until_asked()
    hydra.kill_daemon(), held.release(), hydra.up()
    assert hydra.cli("ask", "one", "And then?").stdout == "Third.\n"
    answers = [each["text"] for each in hydra.json("thread", "one", "--answers") if each["answer"]]
    assert answers == ["First.", "Second.", "Third."]


def test_it_goes_on_when_its_usage_limit_lifts(hydra, model):
    hydra.env["HYDRA_RETRY_DELAY"] = "1"
    model.script(Failure(429, headers={"reset": int(reset := time.time() + 5)}))
    spawn(hydra, "Do the job.")
    assert (
        "will be prompted at"
        in hydra.until("one", lambda it: "; " in it["activityDetail"], activity="blocked")["activityDetail"]
    )
    eventually(lambda: len(model.requests) == 2, patience=120)
    assert time.time() >= int(reset)
    hydra.until("one", activity="idle")
    assert (len(model.requests), hydra.events("session.needs_input")) == (2, [])


def test_resumed_it_stops_at_no_menu(hydra, model):
    spawn(hydra, "Do the job.")
    before = hydra.until("one", activity="idle")
    checked = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    (hydra.home / ".codex/version.json").write_text(
        json.dumps({"latest_version": "9.0.0", "last_checked_at": checked})
    )

    os.kill(before["pid"], signal.SIGKILL)
    hydra.until("one", life=1, activity="idle")
    (hydra.work / "inner").mkdir()
    hydra.cli("respawn", "one", "--cwd", "inner")

    assert hydra.json("send", "one", "Still there?", "--timeout", "60")["delivery"] == "received"


def test_untrusted_folder_needs_a_person(hydra):
    (hydra.root / "other").mkdir()
    said = spawn(hydra, "Do the job.", "--unattended", "--cwd", make_repository(hydra.root / "other")).stderr
    assert "needs you" in said and "trust this folder" in said


@pytest.mark.parametrize(
    "args", [["--sandbox", "workspace-write", "-a", "on-request", "-m", "first"], ["--yolo", "--no-daemon"]]
)
def test_flags_of_a_profile_give_way_to_hydras(hydra, model, args):
    hydra.profiles(f'[agents.mine]\nextends = "codex"\nargs = {json.dumps(args)}')
    cast = ("--agent", "critic=mine", "--model", "critic=second", "--unattended", "--detach")
    hydra.cli("run", "critique", "the change", *cast)
    request = model.wait_for("You are the critic")
    assert (request.body["model"], "`sandbox_mode` is `read-only`" in request.text) == ("second", True)


def test_unattended_beside_the_bypass_flag_starts(hydra, model):
    spawn(hydra, "Do the job.", "--unattended", "--", "--dangerously-bypass-approvals-and-sandbox")
    hydra.until("one", activity="idle", life=0)


def test_what_it_was_denied_is_listed(hydra, model):
    model.script(ESCALATE)
    spawn(hydra, "Do the job.", "--unattended")
    hydra.until("one", activity="idle")
    assert hydra.request("postmortem", name="one")["denials"] == ["exec_command touch made"]


def test_reason_of_an_exit_is_the_error_and_not_the_hint_under_it(hydra):
    spawn(hydra, "Do the job.", "--restart", "never", "--", "--nope", code=None)
    assert hydra.until("one", state="failed")["lastExit"]["reason"].endswith(
        "unexpected argument '--nope' found"
    )


def test_limit_on_tokens_stops_it_and_one_on_cost_is_refused(hydra, model):
    assert "Codex gives no price. Use --max-tokens" in spawn(hydra, "--max-cost", "1", code=1).stderr
    model.input_tokens, model.otherwise = 10_000, ToolCall("mcp__hydra__list_sessions")
    spawn(hydra, "Loop for ever.", "--max-tokens", "100000")
    assert "--max-tokens" in hydra.until("one", state="stopped")["lastExit"]["reason"]


def test_lost_rollout_is_said_and_the_new_one_is_followed(hydra, model):
    spawn(hydra, "Do the job.")
    before = hydra.until("one", activity="idle")
    os.unlink(before["transcript"])
    os.kill(before["pid"], signal.SIGKILL)
    after = hydra.until(
        "one", lambda it: it["transcript"] != before["transcript"], life=1, activity="needs_input"
    )
    assert (len(hydra.events("conversation.lost")), after["tokens"]) == (1, 220)
    assert "Do the job." not in Path(after["transcript"]).read_text()
    assert "hydra respawn one --fresh" in hydra.cli("why", "one").stdout
    hydra.cli("send", "one", "Go on.", "--wait")
    hydra.until("one", activity="idle")


def test_an_approval_outlasts_the_daemon_and_not_its_session(hydra, model):
    model.script(ESCALATE)
    spawn(hydra, "Do the job.")
    before = eventually(lambda: hydra.request("questions"))
    hydra.kill_daemon(), hydra.up()
    hydra.until("one", activity="needs_input")
    assert hydra.request("questions") == before
    hydra.cli("kill", "one"), hydra.cli("rm", "one")
    assert hydra.request("questions") == []
