"""The Python client, and the outside runners of docs/reference/api.md as they are printed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from docs.pages import printed
from hydra_daemon.client import Client, DaemonUnavailable, HydraError, TimedOut, UsageError
from support.hydra import PARROT
from support.needs import needs

ROOT = Path(__file__).parents[2]


@pytest.fixture
def client(door, hydra, monkeypatch):
    for name in ("HYDRA_URL", "HYDRA_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    url = door.url
    with Client(url if door.transport == "websocket" else None, state_dir=hydra.state.root) as client:
        yield client


@pytest.mark.parametrize(
    ("program", "name"),
    [
        (sys.executable, "pair.py"),
        pytest.param("node", "pair.mjs", marks=needs("npm", "npm")),
    ],
)
def test_outside_runner_passes_work_between_two_agents(hydra, program, name):
    (hydra.work / name).write_text(printed("reference/api.md", f"{name} TASK PROFILE"))
    (hydra.work / "node_modules").symlink_to(ROOT / ".tools/ws/node_modules")
    hydra.profiles(f"[agents.parrot]\nstart = {json.dumps(PARROT)}\nbridge = true")
    env = hydra.env | {
        "HYDRA_URL": hydra.up()["wsUrl"],
        "HYDRA_TOKEN": hydra.state.token.read_text(),
        "HYDRA_STATE_DIR": str(hydra.root / "elsewhere"),  # so that it has only the WebSocket
    }
    command = [program, name, "a haiku", "parrot"]
    done = subprocess.run(command, cwd=hydra.work, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "writer(critic(writer(a haiku)))\n"), done.stderr
    assert [session["state"] for session in hydra.request("list", ended=True)] == ["stopped"] * 2


def test_client_drives_a_session_and_returns_typed_data(client, hydra):
    events = client.events()
    made = client.spawn(command=PARROT, name="bird", cwd=hydra.work, env=hydra.env, max_restarts=3)
    assert (made.restarts_left, next(events).kind) == (3, "session.created")
    assert client.ask("bird", "hello \ud83d").text == "bird(hello \ud83d)"
    assert client.send("bird", "again", sender="ada", wait=True).delivery == "received"
    assert [message.sender for message in client.thread("bird")][:3] == ["user", "bird", "ada"]
    assert (client.health().sessions.connected, client.peek("bird")) == (1, "")
    assert client.respawn("bird").life == 1
    assert client.kill("bird").state == client.wait("bird").state == "stopped"
    assert [exit.cause for exit in client.why("bird")] == ["stopped", "stopped"]
    client.remove("bird")
    assert client.sessions(ended=True) == []


def test_client_starts_and_cancels_a_run(client, hydra):
    hydra.profiles('[agents.quiet]\nstart = ["sleep", "600"]\nbridge = true')
    agents = {"owner": "quiet", "critic": "quiet"}
    run = client.start_run("review", "a topic", cwd=hydra.work, env=hydra.env, agents=agents)
    assert client.run(run.run_id).topic == "a topic"
    assert client.cancel_run(run.run_id).outcome == "cancelled"


def test_client_raises_an_error_of_the_right_kind(client, hydra):
    hydra.spawn("job", ["sleep", "600"])
    with pytest.raises(UsageError, match="noSuchParam"):
        client.request("list", no_such_param=1)
    with pytest.raises(TimedOut):
        client.ask("job", "anyone?", timeout=0)
    with pytest.raises(HydraError, match="no session"):
        client.status("nobody")
    hydra.kill_daemon()
    with pytest.raises(DaemonUnavailable):
        client.health()


def test_ask_gives_up_when_the_agent_ends_without_a_reply(client, hydra):
    script = "until hydra thread job | grep -q anyone; do sleep 0.1; done"
    client.spawn(command=["bash", "-c", script], name="job", cwd=hydra.work, env=hydra.env)
    with pytest.raises(HydraError, match="ended without a reply"):
        client.ask("job", "anyone?")
