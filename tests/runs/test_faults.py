"""Each of five faults in each phase of a review, on real tmux: one run meets its fault in every turn."""

import json
import os
import signal
import tomllib

import pytest

from hydra_daemon.demo.daemon import scripted_profile
from support.hydra import alive

PHASES = [("critic_turn", "critic", "request_changes"), ("owner_turn", "owner", None)]
PHASES += [("critic_turn", "critic", "approve"), ("closing", "owner", None)]


def kill_agent(hydra, session):
    os.kill(session["pid"], signal.SIGKILL)


def drop_bridge(hydra, session):
    os.kill(session["pid"], signal.SIGUSR1)


def kill_loop(hydra, session):
    os.kill(session["loopPid"], signal.SIGKILL)


def kill_tmux_session(hydra, session):
    hydra.tmux("kill-session", "-t", session["paneId"])


def kill_daemon(hydra, session):
    hydra.kill_daemon()
    hydra.up()


def turn_messages(run, role, turn):
    return [message for message in run.messages_to(role) if f"(turn {turn})" in message["text"]]


@pytest.mark.parametrize("fault", [kill_agent, drop_bridge, kill_loop, kill_tmux_session, kill_daemon])
def test_review_comes_through_the_fault_in_every_phase(hydra, scripted, fault):
    run = scripted.start()
    for turn, (phase, role, verdict) in enumerate(PHASES, start=1):
        # Once it has the turn, only being given it again can bring it back: the agent forgets it.
        run.until(
            lambda _, r=role, t=turn: turn_messages(run, r, t)[-1]["delivery"] == "received", phase=phase
        )
        before = run.ready(role)
        fault(hydra, before)
        run.until(lambda _, r=role, t=turn: len(turn_messages(run, r, t)) > 1, phase=phase)
        scripted.cue(turn, verdict)
        run.until(lambda now, t=turn: len(now["turns"]) == t)
        assert alive(before["pid"]) == (fault in (drop_bridge, kill_daemon)) or phase == "closing"
    ended = run.ended()
    assert (ended["outcome"], ended["summary"]) == ("complete", "the words of turn 4")
    assert [(t["turn"], t["phase"], t["role"], t["verdict"], t["content"]) for t in ended["turns"]] == [
        (turn, *step, f"the words of turn {turn}") for turn, step in enumerate(PHASES, start=1)
    ]
    assert [event["data"]["turn"] for event in run.events("run.advanced")] == [1, 2, 3, 4]
    lives = 0 if fault in (drop_bridge, kill_daemon) else 2
    assert [(s["state"], s["life"]) for s in hydra.request("list", ended=True)] == [("stopped", lives)] * 2


@pytest.fixture
def hasty(scripted):
    scripted.protocol("hasty", "review", ('grace = "30s"', 'grace = "200ms"'))
    return scripted


@pytest.mark.parametrize(
    ("fault", "diagnosis"),
    [(kill_agent, "SIGKILL"), (kill_loop, "without leaving a record"), (kill_tmux_session, "tmux no longer")],
)
def test_critic_that_stays_dead_cancels_the_run_with_its_own_diagnosis(hydra, hasty, fault, diagnosis):
    run = hasty.start("hasty", maxRestarts=0)
    fault(hydra, run.ready("critic"))
    ended = run.ended()
    own = hydra.session(run.names["critic"])["lastExit"]["reason"]
    assert diagnosis in own
    assert ended["outcome"] == "cancelled"
    assert ended["reason"].startswith(f"the critic ended: {own}")
    assert hydra.session(run.names["owner"])["state"] == "stopped"


def test_critic_that_crashes_until_its_budget_is_spent_is_named_as_such(hydra, hasty):
    hydra.profiles("[agents.broken]\nstart = ['bash', '-c', 'echo out of luck >&2; exit 7']\nbridge = true")
    run = hasty.start("hasty", agents={"critic": "broken"}, maxRestarts=2)
    reason = run.ended()["reason"]
    assert reason.startswith(
        "the critic ended: exited with code 7: out of luck; its restart budget of 2 is spent"
    )
    assert [message["delivery"] for message in run.messages_to("critic")] == ["withdrawn"]


def test_critic_that_came_back_from_a_crash_and_fell_silent_is_not_said_to_have_timed_out(hydra, scripted):
    command = tomllib.loads(scripted_profile(absence=0))["agents"]["scripted"]["start"]
    crashing_once = ["bash", "-c", 'test "$HYDRA_LIFE" = 0 && exit 7; exec "$@"', "-", *command]
    hydra.profiles(f"[agents.shaky]\nstart = {json.dumps(crashing_once)}\nbridge = true")
    reason = scripted.start("critique", agent="shaky", windows={"critic_turn": "4s"}).ended()["reason"]
    assert "restarted during this turn (exited with code 7" in reason
    assert "timed out" not in reason


def test_run_keeps_its_own_copy_of_the_protocol(hydra, scripted):
    path = scripted.protocol("mine", "critique")
    run = scripted.start("mine")
    run.ready("critic")
    hydra.kill_daemon()
    path.unlink()
    scripted.cues("approve")
    hydra.up()
    assert run.ended()["outcome"] == "complete"


def test_new_daemon_finishes_winding_up_a_run(hydra, scripted):
    hydra.env["HYDRA_STOP_GRACE"] = "3"
    hydra.profiles(
        "[agents.stubborn]\nstart = ['bash', '-c', 'trap : TERM; touch up; while :; do sleep 1; done']"
    )
    run = scripted.start("critique", agent="stubborn")
    run.until(lambda _: (hydra.work / "up").exists())
    cancelling = hydra.background("cancel", run.id)
    run.until(phase="ending", outcome=None)
    hydra.kill_daemon()
    cancelling.wait()
    hydra.up()
    assert run.ended()["outcome"] == "cancelled"
    assert hydra.session(run.names["critic"])["state"] == "stopped"
    assert len(run.events("run.ended")) == 1
