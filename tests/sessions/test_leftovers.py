"""What a life leaves running is ended, by the loop or by the daemon, and what people share is not."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio

from hydra_daemon.base.config import Config
from hydra_daemon.host.checks import run_check
from hydra_daemon.host.leftovers import SHARED_SERVERS, Ownership, ProcessTree
from hydra_daemon.host.process_table import ProcessRow
from hydra_shell.script import script
from support.hydra import alive, eventually, lines
from support.needs import needs

# Takes a while to go, as an agent that saves its work does. Only one at a time can hold the lock.
SLOW_TO_EXIT = """
import fcntl, os, signal, time
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, lambda *_: (time.sleep(0.7), os._exit(0)))
lock = open("lock", "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    verdict = "alone"
except OSError:
    verdict = "not alone"
print(verdict, file=open("company", "a"), flush=True)
time.sleep(600)
"""
DETACHES = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
# Killing the agent leaves the work to the loop, and killing the loop to the daemon.
by_either = pytest.mark.parametrize("victim", ["pid", "loopPid"])


def crash(hydra, victim, life=0):
    os.kill(hydra.until("job", state="running", life=life)[victim], signal.SIGKILL)
    return hydra.until("job", state="running", life=life + 1)


def swept(hydra):
    return [name for event in hydra.events("life.swept") for name in event["data"]["processes"]]


@by_either
@pytest.mark.parametrize("launcher", ['"$0" -c "$1"; echo done', 'env -i "$0" -c "$1"; echo done'])
def test_never_two_agents_behind_a_launcher(hydra, launcher, victim):
    later = f"until test -e go; do sleep 0.02; done; {launcher}"
    hydra.spawn("job", ["sh", "-c", later, sys.executable, SLOW_TO_EXIT])
    session = hydra.until("job", state="running")
    hydra.kill_daemon()  # so that no census has seen the agent proper
    (hydra.work / "go").touch()
    lines(hydra.work / "company", 1)
    os.kill(session[victim], signal.SIGKILL)
    eventually(lambda: not alive(session["pid"]))
    hydra.up()
    assert lines(hydra.work / "company", 2) == ["alone", "alone"]


@by_either
def test_descendant_with_no_mark_group_or_parent_is_ended_and_recorded(hydra, victim):
    hydra.bash(
        "job", f"((HYDRA_LIFE)) || {{ env -i {sys.executable} -c '{DETACHES}' >child & }}; exec sleep 600"
    )
    [child] = lines(hydra.work / "child", 1)
    name, notes = psutil.Process(int(child)).name(), hydra.files("job") / "0.descendants"
    eventually(lambda: notes.exists() and f" {child}:" in f" {notes.read_text()}")
    crash(hydra, victim)
    assert not alive(int(child))
    assert eventually(lambda: swept(hydra)) == [f"{name} ({child})"]
    assert f"{name} ({child})" in hydra.cli("why", "job").stdout


def test_life_that_left_nothing_has_no_sweep_to_report(hydra):
    hydra.spawn("job", ["sleep", "600"])
    for life, victim in enumerate(["pid", "loopPid", "pid"]):
        crash(hydra, victim, life)
    hydra.request("kill", name="job")
    assert swept(hydra) == []


@by_either
def test_tmux_server_that_an_agent_was_first_to_start_is_spared_with_the_work_in_it(hydra, victim):
    tmux = ["tmux", "-S", str(hydra.root / "users.sock"), "-f", "/dev/null"]
    start = f"{' '.join(tmux)} new-session -dP -F '#{{pid}}' 'sleep 600' >server"
    hydra.bash("job", f"((HYDRA_LIFE)) || {{ {start}; sleep 600 & echo $! >own; }}; exec sleep 600")
    [server], [own] = lines(hydra.work / "server", 1), lines(hydra.work / "own", 1)
    detach = f"(trap '' HUP; sleep 600 & echo $! >{hydra.work}/orphan); exec sleep 600"
    window = subprocess.check_output([*tmux, "new-window", "-P", "-F", "#{pane_pid}", detach], env=hydra.env)
    [orphan] = lines(hydra.work / "orphan", 1)
    crash(hydra, victim)
    assert f"tmux__server ({server})" in hydra.cli("kill", "job").stdout
    assert f"({server})" in hydra.cli("why", "job").stdout
    assert [alive(int(pid)) for pid in (server, window, orphan, own)] == [True, True, True, False]
    assert not any("tmux" in name for name in swept(hydra))


@needs("ssh-agent", "openssh-client")
@by_either
def test_ssh_agent_is_spared(hydra, victim):
    start = f"eval $(ssh-agent -s -a {hydra.root}/agent.sock); echo $SSH_AGENT_PID >server"
    hydra.bash("job", f"((HYDRA_LIFE)) || {{ {start}; }}; exec sleep 600")
    [server] = lines(hydra.work / "server", 1)
    crash(hydra, victim)
    assert alive(int(server))


@by_either
def test_jump_host_of_an_ssh_master_is_spared_and_a_plain_client_is_not(hydra, victim):
    (hydra.work / "ssh").symlink_to(sys.executable)
    start = "; ".join(
        f"./ssh {flags} -Sc 'import time; time.sleep(600)' & echo $! >>pids" for flags in ("-W ignore", "")
    )
    hydra.bash("job", f"((HYDRA_LIFE)) || {{ trap '' HUP; {start}; }}; exec sleep 600")
    pids = [int(pid) for pid in lines(hydra.work / "pids", 2)]
    eventually(lambda: all(psutil.Process(pid).name() == "ssh" for pid in pids))
    crash(hydra, victim)
    assert list(map(alive, pids)) == [True, False]


def test_daemon_that_an_agents_command_started_outlives_that_life(hydra):
    connect = "from hydra_daemon.cli.connecting import connect; connect(start=True)"
    command = f"{sys.executable} -c '{connect}; print(flush=True); import time; time.sleep(600)' >up"
    first_life = f"until [[ -e go ]]; do sleep 0.02; done; {command} &"
    hydra.bash("job", f"((HYDRA_LIFE)) || {{ {first_life} }}; exec sleep 600", env=hydra.env)
    hydra.until("job", state="running")
    hydra.kill_daemon()
    (hydra.work / "go").touch()
    lines(hydra.work / "up", 1)
    daemon = hydra.request("ping")["pid"]
    crash(hydra, "pid")
    assert alive(daemon)


@by_either
def test_setting_names_more_to_spare(hydra, victim):
    hydra.env["HYDRA_SPARE"] = "emacs, a-very-long-server-name"
    (hydra.work / "a-very-long-server-name").symlink_to(sys.executable)
    hydra.bash(
        "job", f"((HYDRA_LIFE)) || ./a-very-long-server-name -Sc '{DETACHES}' >server & exec sleep 600"
    )
    [server] = lines(hydra.work / "server", 1)
    crash(hydra, victim)
    assert alive(int(server))


def test_check_spares_a_shared_server_and_ends_the_rest(hydra):
    tmux = f"tmux -S {hydra.root}/users.sock -f /dev/null new-session -dP -F '#{{pid}}' 'sleep 600'"
    command = f"{tmux}; env -i sleep 600 >/dev/null 2>&1 & echo $!"
    where = {"owner": hydra.root.name, "cwd": str(hydra.work), "env": hydra.env}
    done = trio.run(lambda: run_check(command, **where, config=Config()))
    assert [alive(int(pid)) for pid in done.output.split()] == [True, False]


TABLE = [
    ProcessRow(100, 2, 100, "b", "ssh"),
    ProcessRow(101, 100, 100, "b", "ssh"),
    ProcessRow(102, 100, 102, "b", "ssh"),
    ProcessRow(103, 102, 103, "b", "sh"),
    ProcessRow(104, 1, 100, "b", "orphan"),
    ProcessRow(105, 1, 105, "b", "seen"),
    ProcessRow(106, 105, 105, "b", "its-child"),
    ProcessRow(107, 1, 107, "later", "stranger"),
    ProcessRow(108, 1, 100, "b", "keeper"),
]


def test_who_belongs_to_a_life():
    ownership = Ownership("s", group=100, known=["105:b:seen", "107:b:seen", "torn"], helper=108)
    assert [row.pid for row in ProcessTree({row.pid: row for row in TABLE}).of(ownership)] == [
        100,
        101,
        104,
        105,
        106,
    ]


def test_loop_and_daemon_spare_the_same_servers():
    assert f"/^({'|'.join(SHARED_SERVERS)})$/".encode() in script("loop.sh")
