"""Keeping a Mac awake, with a stand-in for its `caffeinate`."""

import pytest

from hydra_daemon.host.instance import running_pid
from hydra_daemon.sessions.keep_awake import has_work
from support.hydra import SLEEP, alive, eventually, lines


@pytest.fixture
def calls(hydra):
    calls, program = hydra.root / "calls", hydra.root / "decoys/caffeinate"
    program.write_text(f'#!/bin/sh\necho "$$ $*" >>{calls}; exec sleep 600')
    program.chmod(0o755)
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "100ms"
    return calls


def holds(calls):
    return calls.exists() and any(alive(int(line.split()[0])) for line in calls.read_text().splitlines())


def test_machine_is_held_awake_only_while_the_agent_works(hydra, calls, standin):
    standin("job", "start; cue go; turn; cue done; finish; sit")
    hydra.until("job", activity="idle")
    eventually(lambda: not holds(calls))
    (hydra.work / "go").touch()
    eventually(lambda: holds(calls))
    assert lines(calls, 1)[-1].endswith(f" -i -w {running_pid(hydra.state)}")
    (hydra.work / "done").touch()
    eventually(lambda: not holds(calls))


def test_setting_lets_it_sleep(hydra, calls):
    hydra.spawn("job", SLEEP)
    eventually(lambda: holds(calls))
    hydra.state.env_file.write_text("HYDRA_KEEP_AWAKE=0")
    eventually(lambda: not holds(calls))


@pytest.mark.parametrize(
    ("state", "activity", "expected"),
    [
        ("running", "blocked", True),
        ("restarting", "unknown", True),
        ("running", "needs_input", False),
        ("failed", "unknown", False),
    ],
)
def test_what_counts_as_work(state, activity, expected):
    assert has_work(state, activity) == expected
