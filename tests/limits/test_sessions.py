"""1,000 live sessions. Most are external ones, which count the same and need no processes."""

import resource

import pytest

from support.peers import Peer

LIMIT = "1,000 live sessions"


@pytest.fixture
def bridges(hydra):
    """With the bystander, one short of the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(4096, hard)), hard))
    hydra.spawn("ended", ["true"])
    hydra.until("ended", state="finished")
    peers = [Peer(hydra, "unix").register(f"e{number}") for number in range(998)]
    yield peers
    for peer in peers:
        peer.close()
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_thousandth_session_works_and_every_way_to_one_more_is_refused(hydra, unix, bridges):
    control = unix.open()
    hydra.profiles('[agents.sleeper]\nstart = ["sleep", "1000"]')
    run = {"protocol": "review", "topic": "two sessions", "agent": "sleeper", "cwd": str(hydra.work)}
    assert LIMIT in control.refusal("start-run", **run)

    last = unix.sleeper("last")
    assert len(hydra.json("list")) == 1000
    assert LIMIT in hydra.cli("exec", "--", "sleep", "1000", code=1).stderr
    assert LIMIT in control.refusal("respawn", name="ended")
    assert LIMIT in control.refusal("start-run", **run)
    assert LIMIT in control.refusal("spawn", command=["sleep", "1"])
    bridges[7].close()
    hydra.until("e7", bridge="disconnected")  # and it still counts
    newcomer = unix.open()
    newcomer.send(type="register", sessionId="newcomer")
    assert LIMIT in newcomer.last_words()
    assert [frame["type"] for frame in newcomer.backlog] == ["error"]
    assert unix.open().register("e7").welcome["sessionId"] == "e7"
    assert len(control.request("list")) == 1000
    assert control.request("runs") == []
    assert len(control.request("list", ended=True)) == 1001

    control.request("deliver", session="e997", message="still served")
    assert bridges[997].texts(1) == ["still served"]
    assert control.request("respawn", name="last")["pid"] != last["pid"]
    control.request("kill", name="last")
    assert unix.sleeper("room-again")["state"] == "running"
