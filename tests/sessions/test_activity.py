import json
import os
import signal
import socket
import subprocess

from support.hydra import eventually


def cue(hydra, name):
    (hydra.work / name).touch()


def kinds(hydra, name):
    wanted = {f"session.{each}" for each in ("idle", "working", "needs_input", "blocked", "stalled")}
    return [
        event["kind"].partition(".")[2] for event in hydra.events(session=name) if event["kind"] in wanted
    ]


def test_a_turn_is_followed_from_start_to_finish(hydra, standin):
    permission = """hook PermissionRequest '"tool_name":"Edit"'; status waiting"""
    standin("it", f"start; cue a; turn; cue b; {permission}; cue c; status busy; cue d; finish; sit")

    for activity, step in [("idle", "a"), ("working", "b"), ("needs_input", "c"), ("working", "d")]:
        hydra.until("it", activity=activity)
        cue(hydra, step)

    hydra.until("it", activity="idle")
    assert kinds(hydra, "it") == ["needs_input", "working", "idle"]


def test_esc_makes_it_idle_though_no_hook_fires(hydra, standin):
    standin("it", "start; turn; cue esc; status idle; sit")
    hydra.until("it", activity="working")
    cue(hydra, "esc")
    hydra.until("it", activity="idle")


def test_a_prompt_that_is_not_yet_taken_in_counts_as_work(hydra, standin):
    hydra.env["HYDRA_STALL_AFTER"] = "1"
    standin("it", "start; sit", prompt="Do the thing")
    hydra.until("it", activity="stalled")


def test_a_growing_transcript_or_a_busy_child_is_progress(hydra, standin):
    hydra.env["HYDRA_STALL_AFTER"] = "3"
    standin("writes", "start; turn; for ((;;)); do entry '{}'; read -rt 0.2; done")
    standin("computes", "start; turn; tool Bash; yes >/dev/null")
    for name in ("writes", "computes"):
        hydra.until(name, activity="working")
    standin("sits", "start; turn; sit")

    hydra.until("sits", activity="stalled")

    assert kinds(hydra, "writes") == kinds(hydra, "computes") == []


def test_a_stall_ends_with_the_next_hook(hydra, standin):
    hydra.env["HYDRA_STALL_AFTER"] = "1"
    standin("it", "start; turn; read -r; tool Read; finish; sit")
    pane = hydra.until("it", activity="stalled")["paneId"]
    hydra.tmux("send-keys", "-t", pane, "Enter")
    hydra.until("it", activity="idle")


def test_a_new_life_begins_with_a_clean_slate(hydra, standin):
    standin("it", "start; ((HYDRA_LIFE)) || { turn; fail authentication_failed 401; }; sit")
    os.kill(hydra.until("it", activity="blocked")["pid"], signal.SIGKILL)
    hydra.until("it", life=1, activity="idle", activityDetail=None)


def test_a_new_daemon_finds_what_is_going_on_and_repeats_no_finished_turn(hydra, standin):
    standin("done", "start; turn; finish; sit")
    standin("stuck", "start; turn; cue go; fail authentication_failed 401; touch failed; sit")
    eventually(lambda: kinds(hydra, "done"))
    hydra.kill_daemon()
    cue(hydra, "go")
    eventually((hydra.work / "failed").exists)

    hydra.up()

    hydra.until("stuck", activity="blocked")
    hydra.until("done", activity="idle")
    assert kinds(hydra, "done") == ["idle"]


def test_tokens_and_the_conversation_are_kept_across_clear_and_restart(hydra, standin):
    second = """conversation=second; hook SessionStart '"source":"clear"'; turn; reply 5; finish"""
    standin("it", f"start; turn; reply 100; reply 20; finish; cue clear; {second}; sit")
    hydra.until("it", tokens=120)
    cue(hydra, "clear")
    hydra.until("it", tokens=125, conversationId="second")

    hydra.kill_daemon()
    hydra.up()

    hydra.until("it", tokens=125, conversationId="second")


def test_a_command_that_is_respawned_as_an_agent_is_followed(hydra, standin):
    hydra.bash("it", "sleep 1000")
    hydra.request("respawn", name="it", agent="standin", args=["start; sit"], fresh=True)
    hydra.until("it", activity="idle")


def test_memory_and_cpu_cover_the_whole_process_tree(hydra):
    hog = "x = b'x' * (100 << 20); open('fed', 'w'); exec('while True: pass')"
    hydra.bash("hog", f'python -c "{hog}"; true')
    hydra.bash("calm", "sleep 1000")
    eventually((hydra.work / "fed").exists)

    eventually(lambda: hydra.request("status", name="hog")["cpuPercent"] > 5)
    eventually(lambda: hydra.request("status", name="calm")["cpuPercent"] == 0)
    memory = {each["name"]: each["memoryBytes"] for each in hydra.request("list", usage=True)}
    assert memory["hog"] > 100 << 20 > memory["calm"] > 0


def test_an_external_session_is_followed_by_its_status_file_and_ends_with_its_process(hydra):
    hydra.up()
    (hydra.home / "sessions").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as agent, socket.socket(socket.AF_UNIX) as bridge:
        bridge.connect(str(hydra.state.socket))
        hello = {
            "type": "register",
            "sessionId": "mine",
            "agentPid": agent.pid,
            "claudeHome": str(hydra.home),
        }
        bridge.sendall(json.dumps(hello).encode() + b"\n")
        for status, activity in [("busy", "working"), ("idle", "idle")]:
            said = json.dumps({"status": status, "sessionId": f"while-{status}"})
            (hydra.home / "sessions" / f"{agent.pid}.json").write_text(said)
            hydra.until("mine", activity=activity, conversationId=f"while-{status}")
        bridge.close()
        assert hydra.until("mine", bridge="disconnected")["endedAt"] is None

    hydra.until("mine", state="finished")
    assert "Start it again by hand" in hydra.cli("why", "mine").stdout
