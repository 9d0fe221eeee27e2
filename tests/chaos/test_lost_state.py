"""A daemon whose state is taken from under it, and a tmux socket that is not its server's."""

import os
import shutil
import signal
from contextlib import closing

import psutil
import pytest

from hydra_daemon.host.instance import running_pid
from hydra_daemon.host.processes import Process
from support.hydra import SLEEP, alive, eventually, lines
from support.rig import TmuxServer

COUNTS_LIVES = "echo $$ >>lives; exec sleep 600"


def test_daemon_whose_state_directory_is_replaced_exits_and_leaves_its_agent_alone(hydra):
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "100ms"
    hydra.bash("old", COUNTS_LIVES)
    agent, daemon = hydra.until("old", state="running")["pid"], running_pid(hydra.state)
    os.kill(daemon, signal.SIGSTOP)  # so that it wakes to find its successor in place
    shutil.rmtree(hydra.state.root)
    hydra.spawn("new", SLEEP)
    new = hydra.until("new", state="running")
    os.kill(daemon, signal.SIGCONT)
    eventually(lambda: not alive(daemon))
    assert alive(agent) and lines(hydra.work / "lives", 1) == [str(agent)]
    assert hydra.tmux("list-sessions", "-F", "#{session_name}").split() == [new["sessionId"]]
    assert [path.name for path in hydra.state.sessions.iterdir()] == [new["sessionId"]]
    assert hydra.session("new")["pid"] == new["pid"]


@pytest.mark.parametrize("lost", ["daemon.lock", "hydra.db*", "hydra.db-wal"])
@pytest.mark.parametrize("then", [0, signal.SIGTERM], ids=["left alone", "told to stop"])
def test_daemon_that_lost_a_file_exits_without_tidying_and_the_next_adopts(hydra, lost, then):
    hydra.spawn("job", SLEEP)
    agent, daemon = hydra.until("job", state="running")["pid"], running_pid(hydra.state)
    for path in hydra.state.root.glob(lost):
        path.unlink()
    os.kill(daemon, then)
    eventually(lambda: not Process.find(daemon))  # its last thread too
    assert hydra.state.socket.exists() and "was removed or replaced" in hydra.log()
    hydra.up()
    assert hydra.until("job", state="running")["pid"] == agent


def test_stranger_at_the_tmux_socket_is_not_believed(hydra):
    hydra.spawn("job", SLEEP)
    before = hydra.until("job", state="running")
    hydra.kill_daemon()
    hydra.state.tmux_socket.unlink()
    with closing(TmuxServer(hydra.state.tmux_socket)) as stranger:
        hydra.up()
        assert hydra.until("job", paneId=before["paneId"])["pid"] == before["pid"]
        assert alive(stranger.pid) and hydra.causes("job") == []


@pytest.mark.parametrize("own_server", [False, True])
def test_no_agent_is_started_in_a_strangers_server(hydra, own_server):
    hydra.up()
    if own_server:
        hydra.spawn("first", SLEEP)
        hydra.state.tmux_socket.unlink()
    with closing(TmuxServer(hydra.state.tmux_socket)) as stranger:
        hydra.spawn("job", SLEEP)
        hydra.until("job", state="running")
        assert (psutil.Process(stranger.pid).children(), hydra.causes("job")) == ([], [])


def test_own_server_is_known_again_without_its_record(hydra):
    hydra.spawn("job", SLEEP)
    before = hydra.until("job", state="running")
    hydra.kill_daemon()
    (hydra.state.root / "tmux.pid").unlink()
    hydra.up()
    assert hydra.until("job", paneId=before["paneId"])["pid"] == before["pid"]
    assert (hydra.state.root / "tmux.pid").exists()


def test_pid_of_another_machines_daemon_is_not_signalled(hydra):
    hydra.spawn("job", SLEEP)
    stranger = hydra.until("job", state="running")["pid"]
    with hydra.state.lock.open(
        "r+"
    ) as lock:  # as it looks over NFS: held, with a pid that is someone else's here
        lock.write(f"{stranger:<10}")
    assert "another machine" in hydra.cli("down", code=1).stderr
    assert alive(stranger)
