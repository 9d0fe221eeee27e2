import json
import os
import signal

import psutil
import pytest

from support.hydra import AGENT, alive, eventually, lines

RECORD = 'echo "$HYDRA_LIFE $PWD $COLOUR" >>"$RECORD"; sleep 1000'


def test_exec_reports_the_running_session(hydra):
    session = hydra.json("exec", "--", "sleep", "1000")
    expected = {"name": "sleep-1", "role": "worker", "state": "running", "life": 0, "restartsLeft": 10}
    assert session.items() >= {**expected, "cwd": str(hydra.work), "lastExit": None}.items()
    assert os.getsid(session["pid"]) == session["loopPid"]
    assert hydra.tmux("display", "-p", "-t", session["paneId"], "#S").strip() == session["sessionId"]


def test_list_shows_the_live_and_the_failed_and_ended_adds_the_rest(hydra):
    hydra.bash("live", "sleep 1000")
    hydra.bash("done", "true")
    hydra.bash("broken", "echo 'it broke' >&2; exit 3", restart="never")
    hydra.until("done", state="finished")
    hydra.until("broken", state="failed")
    assert [session["name"] for session in hydra.json("list")] == ["live", "broken"]
    assert [session["name"] for session in hydra.json("list", "--ended")] == ["live", "done", "broken"]
    assert [s["name"] for s in hydra.request("list", ended=True, after="live", limit=1)] == ["done"]
    assert "exited with code 3: it broke" in hydra.cli("list").stdout


@pytest.mark.parametrize(("script", "code"), [("exit 0", 0), ("exit 3", 1)])
def test_wait_exits_by_how_the_session_ended(hydra, script, code):
    hydra.bash("one", f"until [[ -e go ]]; do sleep 0.05; done; {script}", restart="never")
    waiter = hydra.background("wait", "one", "--json")
    eventually(lambda: psutil.Process(waiter.pid).net_connections("unix"))
    hydra.cli("wait", "one", "--timeout", "100ms", code=124)  # asked later, and answered first
    assert waiter.poll() is None

    (hydra.work / "go").touch()

    assert json.loads(waiter.stdout.read())["lastExit"]["life"] == 0
    assert waiter.wait() == code
    assert hydra.json("wait", "one", code=code)["lastExit"]["life"] == 0


def test_wait_times_out_and_knows_a_state_that_can_no_longer_come(hydra):
    hydra.bash("one", "sleep 1000")
    hydra.cli("wait", "one", "--for", "running")
    assert "still running" in hydra.cli("wait", "one", "--timeout", "100ms", code=124).stderr
    hydra.cli("kill", "one")
    assert "ended before it was idle" in hydra.cli("wait", "one", "--for", "idle", code=1).stderr


def test_rm_forgets_only_an_ended_session(hydra):
    hydra.bash("one", "sleep 1000")
    files = hydra.files("one")
    assert "hydra kill one" in hydra.cli("rm", "one", code=1).stderr
    hydra.cli("kill", "one")
    hydra.cli("rm", "one")
    assert not files.exists()
    hydra.cli("restart")
    assert hydra.json("list", "--ended") == []


def test_respawn_takes_the_present_environment_unless_told_to_keep_the_old(hydra):
    record = hydra.root / "record"
    hydra.env["RECORD"] = str(record)
    first = hydra.json("exec", "--name", "one", "--", "bash", "-c", RECORD, env={"COLOUR": "red"})
    lines(record, 1)
    second = hydra.json("respawn", "one", "--cwd", hydra.home, env={"COLOUR": "green"})
    assert not alive(first["pid"])
    assert (second["life"], second["paneId"], second["lastExit"]["cause"]) == (1, first["paneId"], "stopped")
    lines(record, 2)
    hydra.cli("respawn", "one", "--keep-env", env={"COLOUR": "blue"})
    assert lines(record, 3) == [f"0 {hydra.work} red", f"1 {hydra.home} green", f"2 {hydra.home} green"]


def test_respawn_all_brings_back_the_failed_with_a_full_budget_and_leaves_the_finished(hydra):
    hydra.bash("broken", "test -e mended && sleep 1000", maxRestarts=1)
    hydra.bash("live", "sleep 1000")
    hydra.bash("done", "true")
    assert hydra.until("broken", state="failed")["restartsLeft"] == 0
    hydra.until("done", state="finished")
    (hydra.work / "mended").touch()
    respawned = [
        (s["name"], s["state"], s["life"], s["restartsLeft"]) for s in hydra.json("respawn", "--all")
    ]
    assert respawned == [("broken", "running", 2, 1), ("live", "running", 1, 10)]


def test_a_failed_session_whose_name_was_taken_again_is_shown_by_id_and_left_by_respawn_all(hydra):
    hydra.bash("one", "false", restart="never")
    failed = hydra.until("one", state="failed")
    live = hydra.bash("one", "sleep 1000")
    assert f"one ({failed['sessionId']})" in hydra.cli("list").stdout
    assert [session["sessionId"] for session in hydra.json("respawn", "--all")] == [live["sessionId"]]


def test_peek_shows_the_screen_and_after_the_end_the_last_one(hydra):
    hydra.bash("one", "echo on the screen; sleep 1000")
    eventually(lambda: "on the screen" in hydra.cli("peek", "one").stdout)
    hydra.cli("kill", "one")
    assert "on the screen" in hydra.cli("peek", "one").stdout


def test_logs_follow_from_one_life_into_the_next_without_escapes(hydra):
    first = hydra.bash("one", r'printf "\e]0;title\a\e[31mlife $HYDRA_LIFE\n" >&2; sleep 1000')
    follower = hydra.background("logs", "one", "--follow")
    assert [follower.stdout.readline() for _ in range(2)] == ["==> life 0, stderr <==\n", "life 0\n"]
    os.kill(first["pid"], signal.SIGKILL)
    assert [follower.stdout.readline() for _ in range(2)] == ["==> life 1, stderr <==\n", "life 1\n"]
    assert hydra.cli("logs", "one", "--life", 0).stdout == "==> life 0, stderr <==\nlife 0\n"


def test_attach_without_a_terminal_points_to_peek(hydra):
    hydra.bash("one", "sleep 1000")
    assert "hydra peek one" in hydra.cli("attach", "one", code=1).stderr


def test_a_profile_starts_then_resumes_one_conversation_until_fresh(hydra):
    start, resume = [*AGENT, "start", "{conversation}", "{prompt}"], [*AGENT, "resume", "{conversation}"]
    hydra.profiles(
        f"[agents.base]\nstart = {json.dumps(start)}\nresume = {json.dumps(resume)}\nbridge = true"
    )
    hydra.profiles('[agents.mine]\nextends = "base"\nargs = ["--mine"]')
    hydra.cli("spawn", "--name", "one", "--agent", "mine", "say {conversation}", "--", "--extra")
    first = hydra.until("one", state="running")
    os.kill(first["pid"], signal.SIGKILL)
    hydra.until("one", life=1, bridge="connected", state="running")
    fresh = hydra.json("respawn", "one", "--fresh")
    eventually(lambda: len(hydra.agent_log("one")) == 3)
    assert fresh["conversationId"] != first["conversationId"]
    assert [entry["argv"] for entry in hydra.agent_log("one")] == [
        ["start", first["conversationId"], "say {conversation}", "--mine", "--extra"],
        ["resume", first["conversationId"], "--mine", "--extra"],
        ["start", fresh["conversationId"], "say {conversation}", "--mine", "--extra"],
    ]


@pytest.mark.parametrize("size", [200_000, 2**20])
def test_a_long_prompt_arrives_whole_through_its_file(hydra, size):
    prompt = "é" * (size // 2)
    hydra.profiles(f"[agents.mine]\nstart = {json.dumps([*AGENT, '{prompt}', '{prompt_file}'])}")
    hydra.cli("spawn", "--name", "one", "--agent", "mine", "-", input=prompt)
    pointer, path = eventually(lambda: hydra.agent_log("one"))[0]["argv"]
    assert path in pointer
    with open(path) as file:
        assert file.read() == prompt


def test_spawning_from_inside_an_agent_passes_on_no_identity(hydra):
    spawn = "CLAUDECODE=1 CLAUDE_CODE_MESSAGING_TOKEN=t hydra exec --name inner -- sleep 1000"
    outer = hydra.bash("outer", f"until [ -e go ]; do sleep 0.05; done; {spawn}; touch done; sleep 1000")
    hydra.kill_daemon()  # so that the agent starts the daemon too
    (hydra.work / "go").touch()
    eventually((hydra.work / "done").exists)
    inner, daemon = hydra.session("inner"), hydra.json("health")["pid"]
    eventually(lambda: psutil.Process(inner["pid"]).name() == "sleep")
    environment = psutil.Process(inner["pid"]).environ()
    assert environment["HYDRA_SESSION_ID"] == inner["sessionId"]
    assert not {"CLAUDECODE", "CLAUDE_CODE_MESSAGING_TOKEN", "TMUX"} & set(environment)
    assert not [name for name, value in environment.items() if outer["sessionId"] in value]
    hydra.cli("kill", "outer")
    assert alive(inner["pid"])
    assert alive(daemon)
