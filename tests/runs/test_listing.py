"""Lists of many runs, and of large ones."""

import os
import sqlite3
from contextlib import closing

import pytest

from hydra_daemon.store.runs import ENDED_RUNS_KEPT
from support.hydra import MIB, eventually
from support.stored import copy_run


@pytest.fixture
def ended(hydra, scripted):
    scripted.cues("approve")
    run = scripted.start("critique").ended()
    hydra.cli("down")
    return run


def listed(hydra, *flags):
    """Oldest first, which is from the foot of the table up."""
    done = hydra.cli("runs", *flags)
    return [line.split()[0] for line in done.stdout.splitlines()[:0:-1]], done.stderr


def test_people_are_shown_the_latest_and_whatever_is_under_way(hydra, scripted):
    hydra.profiles('[agents.mute]\nstart = ["sleep", "600"]')
    old = scripted.start("critique", agent="mute").id
    scripted.cues("approve")
    ended = scripted.start("critique").ended()["runId"]
    hydra.cli("down")
    copies = copy_run(hydra.state, ended, 1100)
    hydra.up()
    assert listed(hydra) == ([old, *copies[-30:]], "And 1,071 earlier. See them: hydra runs --all\n")
    assert listed(hydra, "--all") == ([old, ended, *copies], "")
    assert [run["runId"] for run in hydra.json("runs")] == [old, ended, *copies]


@pytest.mark.parametrize(("size", "whole"), [(36, 36), (45, 40)])
@pytest.mark.slow
def test_run_with_many_megabytes_of_turns_is_listed_and_reported(hydra, ended, size, whole):
    [large] = copy_run(hydra.state, ended["runId"], 1, turns=["x" * MIB] * size)
    hydra.up()
    assert listed(hydra)[0] == [ended["runId"], large]
    for run in (hydra.json("runs", large), hydra.json("runs")[1], hydra.request("runs")[1]):
        assert [len(turn["content"]) == MIB for turn in run["turns"]] == [False] * (size - whole) + [
            True
        ] * whole


def test_long_turn_is_stored_once_and_comes_back_whole(hydra, scripted):
    words = "A long review \ud83d. " * 1000
    scripted.cue(1, "request_changes", words)
    run = scripted.start()
    run.until(lambda run: run["turns"])
    hydra.kill_daemon()
    with closing(sqlite3.connect(hydra.state.database)) as database:
        assert "A long review" not in database.execute("SELECT data FROM runs").fetchone()[0]
    hydra.up()
    assert [turn["content"] for turn in run.now()["turns"]] == [words.strip()]


def test_only_the_latest_ended_runs_are_kept(hydra, scripted, ended):
    copies = copy_run(hydra.state, ended["runId"], ENDED_RUNS_KEPT - 1)
    hydra.up()
    assert hydra.request("runs", limit=1)[0]["runId"] == ended["runId"]
    scripted.cues("approve")
    scripted.start("critique").ended()
    eventually(lambda: not os.path.exists(ended["transcript"]))
    assert hydra.request("runs", limit=1)[0]["runId"] == copies[0]
