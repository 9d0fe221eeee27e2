import os
import signal

from hydra_daemon.diagnosis.reasons import Evidence, reason_for
from hydra_daemon.host.kernel import log_shows_kill
from hydra_shell.records import ExitRecord
from support.hydra import alive, eventually


def test_the_report_tells_the_whole_story_with_the_daemon_up_or_down(hydra, standin):
    last_words = 'echo on-screen; echo "ERROR in-debug" >>"$HYDRA_DEBUG_LOG"; echo "out of cheese" >&2'
    standin("it", f"start; turn; tool Bash; {last_words}; exit 3", maxRestarts=1)
    reason = hydra.until("it", state="failed")["lastExit"]["reason"]
    assert reason == "exited with code 3: out of cheese; its restart budget of 1 is spent"
    assert reason in hydra.cli("list").stdout
    assert reason in hydra.cli("status", "it").stdout
    up, exits = hydra.cli("why", "it").stdout, hydra.json("why", "it")

    hydra.cli("down")

    down = hydra.cli("why", "it").stdout
    assert hydra.json("why", "it") == exits
    assert [exit["life"] for exit in exits] == [0, 1]
    assert down.split("\n")[1:] == up.split("\n")[1:]
    assert "The daemon is down" in down
    for part in (
        reason,
        "a turn, running Bash",
        "| on-screen",
        "| out of cheese",
        "| ERROR in-debug",
        "0 of 1 restarts",
    ):
        assert part in down
    assert exits[-1]["crashLog"] in down
    assert "`hydra respawn it`" in down


def test_exits_with_the_daemon_down_are_told_at_once_and_read_in_once_each(hydra):
    hydra.bash("it", "until [[ -e go ]]; do sleep 0.05; done; ((HYDRA_LIFE < 3)) && exit 5; sleep 1000")
    hydra.until("it", state="running")
    hydra.kill_daemon()
    (hydra.work / "go").touch()

    eventually(lambda: "is alive in life 3" in hydra.cli("why", "it").stdout)

    assert [exit["reason"] for exit in hydra.json("why", "it")] == ["exited with code 5"] * 3
    for _ in range(2):
        hydra.up()
        hydra.until("it", lambda it: it["lastExit"] and it["lastExit"]["life"] == 2)
        assert [event["data"]["life"] for event in hydra.events("life.ended")] == [0, 1, 2]
        assert len(hydra.request("thread", name="it")) == len(list(hydra.state.crash_logs.iterdir())) == 3
        hydra.kill_daemon()


def test_a_life_that_left_no_record_is_not_called_alive(hydra):
    hydra.bash("it", "trap '' HUP; touch ready; exec sleep 1000")
    eventually((hydra.work / "ready").exists)
    session = hydra.until("it", state="running")
    hydra.kill_daemon()
    for pid in (session["loopPid"], session["pid"]):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not alive(session["pid"]))

    assert "is gone, and no record says how it ended" in hydra.cli("why", "it").stdout


def test_an_agent_that_waits_is_explained_with_its_present_screen(hydra, standin):
    standin("it", "echo 'Do you want to use this API key?'; yes '' | head -n 30; echo footer; sit")
    hydra.until("it", activity="needs_input")

    report = hydra.cli("why", "it").stdout

    assert report.startswith("it is running in life 0, and needs input: waiting at the first-run dialog")
    assert "| Do you want to use this API key?" in report
    assert "`hydra attach it`" in report


def test_a_key_that_a_server_quotes_is_not_repeated(hydra, standin):
    script = 'start; turn; fail authentication_failed "bad key $MY_KEY"; sit'
    standin("it", script, env=hydra.env | {"MY_KEY": "made-up"})
    assert "(bad key $MY_KEY)" in hydra.until("it", activity="blocked")["activityDetail"]


def test_an_unknown_name_is_refused_with_a_hint_and_starts_no_daemon(hydra):
    assert "nothing has been started yet" in hydra.cli("why", "tests", code=1).stderr
    assert not hydra.state.root.exists()
    hydra.bash("tests", "true")
    hydra.cli("down")
    assert "Did you mean tests?" in hydra.cli("why", "test", code=1).stderr


def test_a_name_that_was_taken_again_means_its_latest_holder(hydra):
    for code in (3, 4):
        session = hydra.bash("it", f"exit {code}", restart="never")
        hydra.until(session["sessionId"], state="failed")
    hydra.cli("down")
    assert [exit["exitCode"] for exit in hydra.json("why", "it")] == [4]


def test_sessions_lost_at_once_are_one_event_about_the_host(hydra):
    for name in "abc":
        hydra.bash(name, "sleep 1000", restart="never")
        hydra.until(name, state="running")

    hydra.tmux("kill-server")

    (event,) = eventually(lambda: hydra.events("host.sessions_lost"))
    assert event["data"]["sessions"] == ["a", "b", "c"]


def test_the_out_of_memory_killer_is_named_only_on_the_kernels_word():
    log = [(50.0, "Out of memory: Killed process 123 (node) total-vm:4kB")]
    assert log_shows_kill(log, 123, since=40)
    assert not log_shows_kill(log, 12, since=40)
    assert not log_shows_kill(log, 123, since=60)

    record = ExitRecord(1, 0, "signalled", 137, "", False, 0, 0, 0, "end")
    assert reason_for(record, Evidence(out_of_memory=True)) == "killed by the kernel's out-of-memory killer"
    assert "memory" not in reason_for(record, Evidence(stderr="Out of memory: Killed process 123 (node)"))
