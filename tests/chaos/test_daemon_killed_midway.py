"""Spawn, kill and respawn are each cut off before their first step, then before their second, and so on."""

from contextlib import suppress

import pytest

from chaos.mortal import Mortal
from support.hydra import alive
from support.needs import needs

pytestmark = needs("flock", "util-linux")

# The lock is free only once every earlier agent of the session is dead.
AGENT = """
exec 9>>"$HYDRA_SESSION_NAME.lock"
flock -n 9 || touch doubled
echo "$$ $SETTING" >>"$HYDRA_SESSION_NAME.lives"
exec sleep 1000
"""


@pytest.fixture
def mortal(hydra):
    mortal = Mortal(hydra)
    bystander = start(hydra, "bystander")
    yield mortal
    assert hydra.session("bystander")["pid"] == bystander
    assert lives(hydra, "bystander") == [(bystander, "old")]
    assert not (hydra.work / "doubled").exists()
    mortal.close()


def settings(hydra, setting):
    return {"env": {"PATH": hydra.env["PATH"], "SETTING": setting}}


def lives(hydra, name):
    """The pid and the setting of each, as the agents wrote them."""
    with suppress(FileNotFoundError):
        lines = (hydra.work / f"{name}.lives").read_text().splitlines()
        return [(int(pid), setting) for pid, setting in map(str.split, lines)]
    return []


def running(hydra, name):
    return hydra.until(name, lambda s: s["pid"] in dict(lives(hydra, name)), state="running")["pid"]


def start(hydra, name):
    hydra.bash(name, AGENT, **settings(hydra, "old"))
    return running(hydra, name)


def assert_stops_cleanly(hydra, name):
    session = hydra.request("kill", name=name)
    assert not [pid for pid, _ in lives(hydra, name) if alive(pid)]
    assert [exit["life"] for exit in hydra.request("why", name=name)] == list(range(session["life"] + 1))


def test_spawn_is_undone_or_carried_out_once(hydra, each_step, mortal):
    outcomes = set()
    for steps in each_step():
        name = f"a{steps}"

        def spawn(name=name):
            hydra.bash(name, AGENT, idempotencyKey=name, **settings(hydra, "old"))

        answered = mortal.cut_off(steps, spawn)
        stored = name in [session["name"] for session in hydra.request("list")]
        outcomes.add(stored)
        assert stored or not answered
        assert stored == (hydra.request("check-key", key=name)["status"] == "completed")
        if stored:
            pid = running(hydra, name)
            assert_stops_cleanly(hydra, name)
            assert lives(hydra, name) == [(pid, "old")], mortal.last_steps[-1]
        else:
            assert lives(hydra, name) == []
        if answered:
            break
    assert outcomes == {False, True}
    assert mortal.died_before("COMMIT", "loop.sh", "launch", "new-session")


def test_kill_is_undone_or_carried_out(hydra, each_step, mortal):
    outcomes = set()
    for steps in each_step():
        name = f"a{steps}"
        pid = start(hydra, name)
        answered = mortal.cut_off(steps, lambda name=name: hydra.request("kill", name=name))
        session = hydra.until(name, lambda s: s["state"] != "stopping")
        outcomes.add(session["state"])
        if session["state"] == "running":
            assert (answered, session["pid"], alive(pid)) == (False, pid, True)
        else:
            assert (alive(pid), hydra.causes(name)) == (False, ["stopped"]), mortal.last_steps[-1]
        assert_stops_cleanly(hydra, name)
        assert lives(hydra, name) == [(pid, "old")]
        if answered:
            break
    assert outcomes == {"running", "stopped"}
    assert mortal.died_before("COMMIT", "launch", "os.kill")


@pytest.mark.parametrize("ended", [False, True], ids=["running", "ended"])
def test_respawn_is_undone_or_carried_out_once(hydra, each_step, mortal, ended):
    outcomes = set()
    for steps in each_step():
        name = f"a{steps}"
        old = start(hydra, name)
        if ended:
            hydra.request("kill", name=name)

        def respawn(name=name):
            hydra.request("respawn", name=name, **settings(hydra, "new"))

        answered = mortal.cut_off(steps, respawn)
        session = hydra.until(name, lambda s: s["state"] in ("running", "stopped"))
        outcomes.add(session["life"])
        if session["life"] == 0:
            assert (answered, alive(old)) == (False, not ended), mortal.last_steps[-1]
            expected = [(old, "old")]
        else:
            expected = [(old, "old"), (running(hydra, name), "new")]
            assert (alive(old), hydra.causes(name)) == (False, ["stopped"]), mortal.last_steps[-1]
        assert_stops_cleanly(hydra, name)
        assert lives(hydra, name) == expected, mortal.last_steps[-1]
        if answered:
            break
    assert outcomes == {0, 1}
    assert mortal.died_before("COMMIT", "loop.sh", "launch", "new-session" if ended else "respawn-pane")
