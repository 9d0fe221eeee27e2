"""The promises, end to end. The first two are in test_disconnects.py."""

import json
import os
import signal
import sys
from contextlib import closing

import pytest

from hydra_daemon.base.connection import UnixTransport
from support.hydra import SLEEP, alive, eventually, lines

# Outlives its pane and ignores TERM. Only one at a time can hold the lock.
STUBBORN = """
import fcntl, os, signal, time
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
lock = open("lock", "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    verdict = "alone"
except OSError:
    verdict = "not alone"
print(verdict, file=open("company", "a"), flush=True)
time.sleep(600)
"""
REPORTS = """
import json, os, sys, time
print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]), file=open(sys.argv[1], "a"), flush=True)
time.sleep(600)
"""


def causes(hydra, name="job"):
    return [(exit["life"], exit["cause"]) for exit in hydra.request("why", name=name)]


def running(hydra, life):
    return hydra.until("job", state="running", life=life)


@pytest.mark.parametrize("how", ["loop killed", "session killed", "respawn-pane -k", "hydra respawn"])
def test_never_two_agents(hydra, how):
    hydra.env |= {"HYDRA_STOP_GRACE": "500ms", "HYDRA_HEALTH_INTERVAL": "200ms"}
    hydra.spawn("job", ["env", "-i", sys.executable, "-c", STUBBORN])  # known by its pid alone
    before = running(hydra, 0)
    lines(hydra.work / "company", 1)
    {
        "loop killed": lambda: os.kill(before["loopPid"], signal.SIGKILL),
        "session killed": lambda: hydra.tmux("kill-session", "-t", before["paneId"]),
        "respawn-pane -k": lambda: hydra.tmux("respawn-pane", "-k", "-t", before["paneId"]),
        "hydra respawn": lambda: hydra.request("respawn", name="job"),
    }[how]()
    try:
        assert lines(hydra.work / "company", 2) == ["alone", "alone"]
    finally:
        hydra.request("kill", name="job")


def test_loop_and_daemon_spend_one_budget_across_daemons(hydra):
    hydra.spawn("job", SLEEP, maxRestarts=3)
    for life, victim in enumerate(["pid", "loopPid", "pid", "loopPid"]):
        session = running(hydra, life)
        assert session["restartsLeft"] == 3 - life
        if life == 2:
            hydra.kill_daemon()
            hydra.up()
        os.kill(session[victim], signal.SIGKILL)
    hydra.until("job", state="failed")
    assert causes(hydra) == [(0, "signalled"), (1, "lost"), (2, "signalled"), (3, "lost")]
    hydra.request("respawn", name="job")
    assert running(hydra, 4)["restartsLeft"] == 3


def test_life_that_the_daemon_records_can_refill_the_budget(hydra):
    hydra.env["HYDRA_STABLE_AFTER"] = "0"
    hydra.spawn("job", SLEEP, maxRestarts=1)
    for life in range(2):
        os.kill(running(hydra, life)["loopPid"], signal.SIGKILL)
    assert running(hydra, 2)["restartsLeft"] == 0


@pytest.mark.parametrize("waiting", ["loop", "daemon"])
def test_stop_wins_over_a_pending_restart(hydra, waiting):
    hydra.env["HYDRA_RESTART_DELAY"] = "30"
    hydra.spawn("job", SLEEP)
    for life in range(2):
        os.kill(running(hydra, life)["pid" if waiting == "loop" else "loopPid"], signal.SIGKILL)
    hydra.until("job", lambda session: session["lastExit"]["life"] == 1, state="restarting")
    hydra.request("kill", name="job")
    assert (hydra.session("job")["state"], hydra.session("job")["life"]) == ("stopped", 1)
    assert hydra.tmux("list-sessions") == ""


def test_stop_outlives_the_daemon_that_took_it(hydra):
    hydra.env["HYDRA_STOP_GRACE"] = "3"
    hydra.bash("job", "trap 'touch asked' TERM; touch ready; while :; do sleep 0.05; done")
    agent = running(hydra, 0)["pid"]
    eventually((hydra.work / "ready").exists)
    hydra.background("kill", "job")
    eventually((hydra.work / "asked").exists)
    hydra.kill_daemon()
    hydra.up()
    hydra.until("job", state="stopped")
    assert not alive(agent)
    assert causes(hydra) == [(0, "stopped")]


def test_stop_ends_descendants_that_left_the_process_group(hydra):
    child = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    hydra.bash("job", f"{sys.executable} -c '{child}' >child & exec sleep 600")
    [orphan] = lines(hydra.work / "child", 1)
    os.kill(running(hydra, 0)["loopPid"], signal.SIGKILL)  # so that the daemon has to do it
    running(hydra, 1)
    assert not alive(int(orphan))
    [second] = lines(hydra.work / "child", 1)
    hydra.request("kill", name="job")
    assert not alive(int(second))


def test_agent_is_restarted_with_the_daemon_dead_and_then_adopted(hydra):
    before = hydra.agent("job")
    hydra.kill_daemon()
    os.kill(before["pid"], signal.SIGKILL)
    [second] = eventually(lambda: [entry for entry in hydra.agent_log("job") if entry["life"] == 1])
    hydra.up()
    after = hydra.until("job", state="running", bridge="connected")
    assert (after["pid"], after["loopPid"], after["life"]) == (second["pid"], before["loopPid"], 1)
    assert causes(hydra) == [(0, "signalled")]
    os.kill(after["loopPid"], signal.SIGKILL)
    running(hydra, 2)


def test_session_that_finished_with_the_daemon_dead_stays_finished(hydra):
    hydra.bash("job", "read -r")
    before = running(hydra, 0)
    hydra.kill_daemon()
    hydra.tmux("send-keys", "-t", before["paneId"], "Enter")
    eventually(lambda: not alive(before["loopPid"]))
    hydra.tmux("kill-server")
    hydra.up()
    assert not hydra.until("job", state="finished")["lastExit"]["sessionVanished"]
    assert causes(hydra) == [(0, "finished")]


def test_sessions_return_after_everything_was_killed_at_once(hydra):
    hydra.spawn("job", SLEEP)
    running(hydra, 0)
    hydra.cut_power()
    hydra.up()
    assert running(hydra, 1)["lastExit"]["sessionVanished"]
    assert causes(hydra) == [(0, "lost")]


def test_every_life_has_one_record_whoever_wrote_it(hydra):
    hydra.spawn("job", SLEEP)
    os.kill(running(hydra, 0)["pid"], signal.SIGKILL)
    os.kill(running(hydra, 1)["loopPid"], signal.SIGTERM)
    os.kill(running(hydra, 2)["loopPid"], signal.SIGKILL)
    running(hydra, 3)
    hydra.request("respawn", name="job")
    running(hydra, 4)
    hydra.kill_daemon()
    hydra.up()
    hydra.request("kill", name="job")
    assert causes(hydra) == list(enumerate(["signalled", "signalled", "lost", "stopped", "stopped"]))
    assert len(hydra.events("life.ended")) == 5
    assert (hydra.files("job") / "ledger").read_text().count('"exit"') == 5


def test_evidence_that_cannot_be_kept_changes_nothing(hydra):
    hydra.spawn("job", SLEEP)
    hydra.state.crash_logs.write_text("not a directory")
    os.kill(running(hydra, 0)["loopPid"], signal.SIGKILL)
    last = running(hydra, 1)["lastExit"]
    assert (last["cause"], last["crashLog"]) == ("lost", None)


def test_acknowledged_sessions_survive_the_daemon_and_start_once(hydra):
    for index in range(4):
        hydra.bash(f"job-{index}", "echo $HYDRA_SESSION_NAME >>started; exec sleep 600")
    hydra.kill_daemon()
    hydra.up()
    for index in range(4):
        hydra.until(f"job-{index}", state="running")
    assert sorted(lines(hydra.work / "started", 4)) == [f"job-{index}" for index in range(4)]


def test_settings_hold_for_every_life_and_are_never_syntax(hydra):
    text = "$(touch ran) `touch ran` #(touch ran) #{pid} '\" \\ \n\x1b[2J é;"
    directory, report = hydra.work / text, hydra.work / "report"
    directory.mkdir()
    command = [sys.executable, "-c", REPORTS, str(report), text, ";"]
    hydra.spawn("job", command, cwd=str(directory), env=hydra.env | {"TEXT": text, "TMUX": "/callers"})
    for life, victim in enumerate(["pid", "loopPid"]):
        lines(report, life + 1)
        os.kill(running(hydra, life)[victim], signal.SIGKILL)
    lines(report, 3)
    hydra.kill_daemon()
    hydra.tmux("kill-server")
    hydra.up()
    seen = [
        (words[1:], cwd, env["TEXT"], env.get("TMUX"), env["HYDRA_LIFE"])
        for words, cwd, env in map(json.loads, lines(report, 4))
    ]
    assert seen == [([text, ";"], str(directory), text, None, str(life)) for life in range(4)]
    assert not list(hydra.root.rglob("ran"))


def test_secret_is_in_no_argument_list_and_only_the_agents_environment(hydra):
    hydra.spawn("job", SLEEP, env=hydra.env | {"API_KEY": "hush-hush", "odd.name": "hush-hush"})
    agent = running(hydra, 0)["pid"]
    eventually(lambda: SLEEP in hydra.command_lines())
    processes = hydra.processes()
    assert len(processes) == 6  # the daemon, tmux, the loop with its holder and keeper, and the agent
    assert not any("hush" in word for process in processes for word in process.cmdline())
    assert [process.pid for process in processes if "hush" in str(process.environ())] == [agent]


def send_all(hydra, *requests):
    link = UnixTransport(str(hydra.state.socket))
    for command, params in requests:
        link.send({"type": "cli", "command": command, "params": params})
    return closing(link)


@pytest.mark.parametrize("first", [("spawn", {"name": "job", "command": SLEEP}), ("respawn", {"all": True})])
def test_requests_on_one_connection_are_accepted_in_their_order(hydra, first):
    hydra.spawn("job", SLEEP) if first[0] == "respawn" else hydra.up()
    with send_all(hydra, first, ("kill", {"name": "job"})) as link:
        assert [link.receive(60)["ok"] for _ in range(2)] == [True, True]
    assert hydra.session("job")["state"] == "stopped"


def test_two_respawns_at_once_keep_the_settings_of_both(hydra):
    hydra.spawn("job", SLEEP)
    changes = ({"maxRestarts": 7}, {"args": ["1"]})
    for sent in [send_all(hydra, ("respawn", {"name": "job", **change})) for change in changes]:
        with sent as link:
            assert link.receive(60)["ok"]
    hydra.until("job", state="running", restartsLeft=7)
    eventually(lambda: [*SLEEP, "1"] in hydra.command_lines())
