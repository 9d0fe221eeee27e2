"""The daemon is cut off before one step after another of a task's way from its start to its landing."""

from contextlib import closing

import pytest

from chaos.mortal import Mortal
from support.hydra import eventually
from support.repository import branches, git
from tasks.backlog import Backlog

SHARES = 6
"""Each test takes every sixth step, so that they can run side by side. Together they take every step."""


@pytest.mark.parametrize("first", range(SHARES))
def test_a_task_is_run_once_and_lands_once_wherever_the_daemon_dies(hydra, each_step, repo, first):
    backlog = Backlog(hydra)
    with closing(Mortal(hydra, "--coarse")) as mortal:
        backlog.add("night", check="true")
        for steps in each_step(first, SHARES):
            name = backlog.add(f"t{steps}", parent="night")["name"]
            backlog.script(**{name: f"echo {name} > {name}"})

            def night(name=name):
                backlog.start(name), backlog.until(name, "done")

            survived = mortal.cut_off(steps, night)
            night()
            if survived:
                break
        names = list(backlog.statuses())[1:]
        assert len(names) > 10 and mortal.died_before("COMMIT", "subprocess")
        assert [each["task"] for each in hydra.request("runs")] == names
        assert git(repo, "log", "--reverse", "--format=%s", "main..hydra/night").split("\n") == [
            f"Make {n}" for n in names
        ]
        eventually(lambda: branches(repo) == ["hydra/night", "main"], lambda: branches(repo))
