"""A daemon under a low `ulimit -n`."""

import os
import resource
import signal
from functools import partial

import pytest

from hydra_daemon.base.connection import UnixTransport
from hydra_daemon.errors import HydraError
from support.hydra import SLEEP, eventually, has_pane

pytestmark = pytest.mark.slow

LOW = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (101, 101))


def register(hydra, request, session_id):
    bridge = UnixTransport(str(hydra.state.socket))
    request.addfinalizer(bridge.close)
    bridge.send({"type": "register", "sessionId": session_id})
    return bridge.receive(60)


def test_session_that_the_limit_has_no_room_for_is_refused(hydra):
    hydra.cli("up", preexec_fn=LOW)
    with pytest.raises(HydraError, match=r"only 101 files open \(`ulimit -n`\).* 20 live sessions"):
        for number in range(135):
            hydra.spawn(f"job-{number}", SLEEP)
    assert [session["state"] for session in hydra.request("list")] == ["running"] * 20


def test_more_sessions_than_the_limit_allows_are_still_served(hydra, request):
    ids = [hydra.spawn(f"job-{number}", SLEEP)["sessionId"] for number in range(135)]
    hydra.cli("restart", preexec_fn=LOW)
    eventually(lambda: sum(map(has_pane, hydra.request("list"))) == 135)
    answers = [register(hydra, request, session_id) for session_id in ids]
    # Which ones get in varies, since a descriptor that tmux gives back makes room for one more.
    refusals = [answer["error"] for answer in answers if answer["type"] != "registered"]
    assert 90 <= len(refusals) < 135 and all("ulimit -n" in refusal for refusal in refusals)
    os.kill(hydra.session("job-134")["loopPid"], signal.SIGKILL)
    hydra.until("job-134", state="running", life=1)
    assert hydra.request("kill", name="job-133")["state"] == "stopped"
    assert "ulimit -n" in hydra.cli("exec", "true", code=1).stderr
