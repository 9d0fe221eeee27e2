"""A set-up that takes long: it is waited for, unless whoever asked has gone."""

import json
import signal
import socket

from hydra_daemon.base.connection import Connection
from hydra_daemon.client import Client
from support.hydra import SLEEP, alive, eventually, lines
from support.repository import git


def slow_set_up(hydra):
    return f"echo $$ >{hydra.root}/set-up; until test -e {hydra.root}/go; do sleep 0.02; done"


def test_ctrl_c_calls_it_off_and_leaves_nothing(hydra, repo):
    hydra.up()
    asker = hydra.background("exec", "--worktree", "--setup", slow_set_up(hydra), "true")
    [set_up] = lines(hydra.root / "set-up", 1)
    asker.send_signal(signal.SIGINT)
    assert asker.wait() == 130
    hydra.request("ping")  # the end of the connection came before this
    (hydra.root / "go").touch()
    eventually(lambda: not alive(int(set_up)) and not git(repo, "branch", "--list", "hydra/*"))
    assert hydra.request("list", ended=True) == []


def test_script_that_has_only_stopped_sending_is_still_answered(hydra, repo):
    hydra.up()
    params = {"command": SLEEP, "cwd": str(repo), "worktree": True, "setup": slow_set_up(hydra)}
    with socket.socket(socket.AF_UNIX) as link, link.makefile() as answers:
        link.connect(str(hydra.state.socket))
        link.sendall(json.dumps({"type": "cli", "command": "spawn", "params": params}).encode() + b"\n")
        link.shutdown(socket.SHUT_WR)
        lines(hydra.root / "set-up", 1)
        (hydra.root / "go").touch()
        assert json.loads(answers.readline())["data"]["state"] == "running"


def test_client_sets_no_limit_on_a_set_up(hydra, repo, monkeypatch):
    limits, request = [], Connection.request

    def noting(self, command, params, timeout):
        limits.append(timeout)
        return request(self, command, params, timeout=timeout)

    hydra.up()
    monkeypatch.setattr(Connection, "request", noting)
    with Client(state_dir=hydra.state.root) as client:
        client.spawn(command=SLEEP, cwd=repo, env=hydra.env, worktree=True, setup="true")
    assert limits == [None]
