import json
import os
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import psutil

from hydra_daemon import __version__
from hydra_daemon.host.instance import running_pid
from support.hydra import SLEEP, alive, eventually
from support.needs import needs


def test_up_is_harmless_twice(hydra):
    assert hydra.up()["pid"] == hydra.up()["pid"]


def test_commands_that_race_to_start_the_daemon_share_one(hydra):
    racers = [hydra.background("up", "--json") for _ in range(4)]
    assert len({json.loads(racer.communicate()[0])["pid"] for racer in racers}) == 1


def test_a_second_daemon_is_refused_and_the_first_still_answers(hydra):
    first = hydra.up()
    assert "already running" in hydra.cli("up", "--foreground", code=1).stderr
    assert hydra.json("health")["pid"] == first["pid"]


def test_a_socket_that_another_program_holds_is_refused_and_left(hydra):
    hydra.state.create()
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(hydra.state.socket))
        other.listen()
        assert "Another program holds" in hydra.cli("up", code=1).stderr
        assert hydra.state.socket.is_socket()


def as_another_version(hydra, *words):
    program = "import hydra_daemon as h; h.__version__ = '9.0'; import hydra_daemon.__main__ as m; m.main()"
    command = [sys.executable, "-c", program, *words]
    return subprocess.run(command, env=hydra.env, cwd=hydra.work, capture_output=True, text=True)


def test_against_a_daemon_of_another_version_a_command_says_to_restart_and_does_nothing(hydra):
    pid = hydra.spawn("one", SLEEP, settle=True)["pid"]
    for words in ("list --json", "kill one", "exec true", "why one", "protocols", "task add a", "up"):
        done = as_another_version(hydra, *words.split())
        assert (done.returncode, done.stdout) == (1, ""), words
        assert all(word in done.stderr for word in ("9.0", __version__, "`hydra restart`")), words
    assert [each["pid"] for each in hydra.request("list", ended=True)] == [pid]
    assert hydra.request("tasks") == []


def test_doctor_and_down_work_against_a_daemon_of_another_version(hydra):
    hydra.spawn("one", SLEEP)
    findings = json.loads(as_another_version(hydra, "doctor", "--json").stdout)
    assert "hydra restart" in next(each["remedy"] for each in findings if each["check"] == "daemon")
    assert json.loads(as_another_version(hydra, "down", "--all", "--json").stdout) == {"stopped": 1}
    assert running_pid(hydra.state) is None


def test_down_leaves_agents_running_and_up_adopts_them(hydra):
    before = hydra.agent("one")
    hydra.cli("down")
    assert running_pid(hydra.state) is None
    assert "hydra up" in hydra.cli("list", code=1).stderr
    hydra.up()
    assert hydra.until("one", bridge="connected")["pid"] == before["pid"]


def test_down_all_leaves_no_process_even_if_the_daemon_was_dead(hydra):
    hydra.bash("one", "setsid sleep 1000 & sleep 1000")
    hydra.kill_daemon()
    assert hydra.json("down", "--all") == {"stopped": 1}
    eventually(lambda: not hydra.processes(), hydra.processes)
    hydra.up()
    assert hydra.session("one")["state"] == "stopped"


def test_down_all_cancels_the_runs(hydra):
    hydra.define_agent("silent")
    run = hydra.json("run", "critique", "anything", "--agent", "silent", "--detach")
    hydra.cli("down", "--all")
    hydra.up()
    ended = hydra.request("runs", runId=run["runId"])
    assert ended["outcome"] == "cancelled"
    assert "hydra down --all" in ended["reason"]


def test_a_password_in_a_url_stays_out_of_the_reason_and_the_log(hydra):
    environment = {**hydra.env, "DATABASE_URL": "postgres://me:made-up@db/x"}
    hydra.bash("one", 'echo "cannot reach $DATABASE_URL" >&2; exit 1', env=environment, restart="never")
    assert hydra.until("one", state="failed")["lastExit"]["reason"].endswith("cannot reach $DATABASE_URL")
    assert hydra.log() and "made-up" not in hydra.log()


def test_restart_replaces_a_suspended_daemon(hydra):
    old = hydra.up()["pid"]
    os.kill(old, signal.SIGSTOP)
    assert hydra.json("restart")["pid"] != old
    eventually(lambda: not alive(old))


def test_restart_with_a_bad_setting_keeps_the_running_daemon(hydra):
    pid = hydra.up()["pid"]
    hydra.state.env_file.write_text("HYDRA_STOP_GRACE=soon\n")
    assert "HYDRA_STOP_GRACE" in hydra.cli("restart", code=1).stderr
    assert hydra.json("health")["pid"] == pid


def test_a_database_of_a_later_version_is_refused_unchanged(hydra):
    hydra.up()
    hydra.cli("down")
    with closing(sqlite3.connect(hydra.state.database)) as database:
        database.execute("PRAGMA user_version = 99")
    before = hydra.state.database.read_bytes()
    assert "schema version 99" in hydra.cli("up", code=1).stderr
    assert hydra.state.database.read_bytes() == before


def test_a_state_directory_too_long_for_a_socket_is_refused(hydra):
    long = hydra.root / ("x" * 120)
    assert "too long" in hydra.cli("up", env={"HYDRA_STATE_DIR": str(long)}, code=1).stderr
    assert not long.exists()


def test_health_counts_sessions_by_role(hydra):
    hydra.agent("one", role="critic")
    hydra.bash("two", "sleep 1000")
    health = hydra.json("health")
    assert health["sessions"] == {"total": 2, "connected": 1, "disconnected": 1}
    assert health["roles"] == {
        "critic": {"total": 1, "connected": 1, "disconnected": 0},
        "worker": {"total": 1, "connected": 0, "disconnected": 1},
    }
    assert health["tmux"] == "running"


def test_events_are_followed_across_a_restart_without_gap_or_repeat(hydra):
    hydra.bash("one", "sleep 1000")
    follower = hydra.background("events", "--follow", "--json")
    seen = [json.loads(follower.stdout.readline())]
    hydra.cli("restart")
    hydra.request("kill", name="one")
    while seen[-1]["kind"] != "session.stopped":
        seen.append(json.loads(follower.stdout.readline()))
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event["kind"] for event in seen].count("daemon.started") == 2
    later = hydra.cli("events", "--json", "--since", 2).stdout.splitlines()
    assert json.loads(later[0]) == seen[2]


@needs("ps", "procps")
def test_no_secret_shows_in_ps_or_in_a_file_that_others_can_read(hydra):
    secret = "made-up-secret-4f1c"
    environment = {"API_KEY": secret, "odd.name": secret}
    hydra.cli("exec", "--name", "one", "--", "sh", "-c", "echo $API_KEY >&2; sleep 1000", env=environment)
    os.kill(hydra.session("one")["pid"], signal.SIGKILL)
    agent = psutil.Process(hydra.until("one", life=1, state="running")["pid"])
    eventually(lambda: agent.environ().get("odd.name") == secret)
    token = agent.environ()["HYDRA_SESSION_TOKEN"]
    shown = subprocess.run(["ps", "-Aww", "-o", "args"], capture_output=True, check=True).stdout
    assert b"loop.sh" in shown
    assert not [word for word in (secret, token) if word.encode() in shown]
    assert secret not in hydra.tmux("show-environment", "-g")
    holders = [p for p in hydra.state.root.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]
    assert holders
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    assert stat.S_IMODE(hydra.state.root.stat().st_mode) == 0o700
