"""What one life's end must not do to what comes after it."""

import os
import signal

from support.hydra import eventually


def test_screen_that_could_not_be_saved_does_not_cover_the_next_sessions_pane(hydra):
    hydra.bash("first", "echo hello; sleep 600")
    (hydra.files("first") / "0.screen").mkdir()
    hydra.request("kill", name="first")
    pane = hydra.bash("second", "read -r line; echo $line >heard; sleep 600")["paneId"]
    assert hydra.tmux("display", "-p", "-t", pane, "#{pane_in_mode}") == "0\n"
    hydra.tmux("send-keys", "-t", pane, "keys", "Enter")
    eventually((hydra.work / "heard").exists)


def test_stop_that_comes_after_a_loop_was_lost_does_not_rename_the_cause(hydra):
    hydra.env["HYDRA_STOP_GRACE"] = "600"
    hydra.bash("job", "trap '' HUP; trap 'touch asked' TERM; touch ready; while :; do sleep 0.05; done")
    eventually((hydra.work / "ready").exists)
    session = hydra.until("job", state="running")
    os.kill(session["loopPid"], signal.SIGKILL)
    eventually((hydra.work / "asked").exists)  # the daemon is clearing up, and waits for the agent
    stop = hydra.background("kill", "job")
    hydra.until("job", state="stopping")
    os.kill(session["pid"], signal.SIGKILL)
    assert stop.wait(60) == 0
    assert hydra.session("job")["state"] == "stopped"
    assert [exit["cause"] for exit in hydra.request("why", name="job")] == ["lost"]
