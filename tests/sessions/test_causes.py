"""Each row of the cause table, through the daemon."""

import os
import signal

import pytest

from support.hydra import alive, eventually
from support.rig import MARKER

# Stands in for Claude Code: it calls the real hook as that would, and then does what the test says.
HOOKED = """#!/bin/bash
hook() { : >"$HYDRA_SESSION_DIR/$HYDRA_LIFE.tools"; bash "$HYDRA_SESSION_DIR/hook.sh" "$1" <<<"$2"; }
"""
QUITS = """hook SessionStart '{}'; hook SessionEnd '{"reason":"prompt_input_exit"}'"""


def exits(hydra, name="job"):
    return hydra.request("why", name=name)


def spawn_hooked(hydra, script, **params):
    program = hydra.work / "hooked"
    program.write_text(HOOKED + script)
    program.chmod(0o755)
    hydra.profiles(f'[agents.hooked]\nextends = "claude"\nstart = ["{program}"]')
    hydra.spawn("job", agent="hooked", **params)


@pytest.mark.parametrize(
    ("script", "cause", "code", "on_failure"),
    [
        ("kill -9 $$", "signalled", 137, "restarted"),
        (f"echo '{MARKER}' >>$HYDRA_DEBUG_LOG", "self_exit", 0, "restarted"),
        ("exit 0", "finished", 0, "finished"),
        ("exit 3", "crashed", 3, "restarted"),
    ],
)
def test_exit_is_routed_by_its_cause_under_each_policy(hydra, script, cause, code, on_failure):
    once = (1, "finished" if on_failure == "finished" else "failed")
    twice = (2, "failed")
    expected = {"on-failure": twice if on_failure == "restarted" else once, "always": twice, "never": once}
    for policy in expected:
        hydra.bash(policy, script, restart=policy, maxRestarts=1)
    for policy, (lives, state) in expected.items():
        hydra.until(policy, state=state)
        assert [(exit["cause"], exit["exitCode"]) for exit in exits(hydra, policy)] == [(cause, code)] * lives
    assert hydra.tmux("list-sessions") == ""


def test_stopped_is_not_restarted_even_under_always(hydra):
    hydra.spawn("job", ["sleep", "600"], restart="always")
    running = hydra.until("job", state="running")
    hydra.request("kill", name="job")
    assert not (alive(running["pid"]) or alive(running["loopPid"]))
    assert hydra.session("job")["state"] == "stopped"
    assert [(exit["cause"], exit["signal"]) for exit in exits(hydra)] == [("stopped", 15)]


def test_command_that_has_gone_missing_is_launch_failed_until_the_budget_is_spent(hydra):
    program = hydra.work / "agent"
    program.write_text('#!/bin/sh\nrm "$0"; exit 1')
    program.chmod(0o755)
    hydra.spawn("job", [str(program)], maxRestarts=3)
    reason = hydra.until("job", state="failed")["lastExit"]["reason"]
    assert [exit["cause"] for exit in exits(hydra)] == ["crashed", *["launch_failed"] * 3]
    assert "No such file" in reason and "budget of 3 is spent" in reason


def test_agent_with_hooks_that_twice_exits_before_it_is_ready_is_launch_failed(hydra):
    spawn_hooked(hydra, "exit 1")
    hydra.until("job", state="failed")
    assert hydra.causes("job") == ["crashed", "launch_failed"]


def test_agent_with_hooks_that_has_been_ready_before_is_tried_again(hydra):
    spawn_hooked(hydra, "((HYDRA_LIFE == 1)) && hook SessionStart '{}'; exit 1", maxRestarts=4)
    hydra.until("job", state="failed")
    assert hydra.causes("job") == ["crashed"] * 3 + ["launch_failed"] * 2


@pytest.mark.parametrize(
    ("policy", "lives", "state"), [("on-failure", 1, "finished"), ("always", 2, "failed")]
)
def test_quit_is_restarted_only_under_always(hydra, policy, lives, state):
    spawn_hooked(hydra, QUITS, restart=policy, maxRestarts=1)
    hydra.until("job", state=state)
    assert [exit["cause"] for exit in exits(hydra)] == ["quit"] * lives


@pytest.mark.parametrize(("policy", "outcome"), [("on-failure", "running"), ("never", "failed")])
def test_lost_is_restarted_by_the_daemon(hydra, policy, outcome):
    hydra.spawn("job", ["sleep", "600"], restart=policy)
    os.kill(hydra.until("job", state="running")["loopPid"], signal.SIGKILL)
    hydra.until("job", lambda session: session["lastExit"], state=outcome)
    assert [(exit["cause"], exit["exitCode"]) for exit in exits(hydra)] == [("lost", None)]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_turn_in_flight_is_recorded_however_the_loop_ends(hydra, number):
    script = """hook SessionStart '{}'; ((HYDRA_LIFE)) || hook UserPromptSubmit '{}'
        touch ready.$HYDRA_LIFE; exec sleep 600"""
    spawn_hooked(hydra, script)
    for life in range(2):
        eventually((hydra.work / f"ready.{life}").exists)
        os.kill(hydra.until("job", lambda session: session["loopPid"], life=life)["loopPid"], number)
    hydra.until("job", life=2)
    assert [exit["inFlight"] for exit in exits(hydra)] == [True, False]


def test_signal_to_the_loop_is_signalled_whatever_the_code(hydra):
    hydra.bash("job", "trap 'exit 0' TERM; touch ready; while :; do sleep 0.05; done")
    eventually((hydra.work / "ready").exists)
    os.kill(hydra.until("job", state="running")["loopPid"], signal.SIGTERM)
    hydra.until("job", state="running", life=1)
    assert [(exit["cause"], exit["exitCode"], exit["signal"]) for exit in exits(hydra)] == [
        ("signalled", 0, 15)
    ]


def test_hook_takes_in_a_payload_of_any_length(hydra):
    (hydra.work / "payload").write_text('{"reason":"prompt_input_exit","more":"' + "x" * 1_000_000 + '"}')
    # A writer that is cut off would die of SIGPIPE.
    script = 'set -o pipefail; cat payload | bash "$HYDRA_SESSION_DIR/hook.sh" SessionEnd'
    spawn_hooked(hydra, script)
    hydra.until("job", state="finished")
    assert [(exit["cause"], exit["exitCode"]) for exit in exits(hydra)] == [("quit", 0)]
