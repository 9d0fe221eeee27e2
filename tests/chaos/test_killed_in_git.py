"""Taking the work, holding it to its commit and landing it are each cut off before every step."""

from contextlib import closing
from functools import partial

import pytest

from chaos.mortal import Mortal
from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.host.instance import running_pid
from runs.driving import Played, built
from support.hydra import eventually
from support.repository import (
    as_it_stands,
    branches,
    commit,
    files_at,
    git,
    hook,
    leave_work_lying_about,
)


@pytest.fixture
def mortal(hydra):
    with closing(Mortal(hydra, "--coarse")) as mortal:
        yield mortal


def turn_and_wait(run, role, files, verdict=None):
    run.turn(role, files, verdict)
    run.until(actor="critic" if role == "builder" else "builder")


@pytest.mark.parametrize("worktree", [True, False])
def test_work_is_taken_once_wherever_the_daemon_dies(hydra, each_step, mortal, unix, repo, worktree):
    leave_work_lying_about(repo)
    before = as_it_stands(repo)
    run = Played(unix, rounds=1000, worktree=worktree)
    for steps in each_step():
        turn = partial(turn_and_wait, run, "builder", {"work": str(steps)})
        survived = mortal.cut_off(steps, turn)
        if run.until(lambda it: it["actor"])["actor"] == "builder":
            turn()
        assert git(repo, "show", f"{run.now()['commit']}:work") == str(steps)
        assert as_it_stands(repo) == before | ({} if worktree else {str(repo / "work"): b"%d" % steps})
        if survived:
            break
        turn_and_wait(run, "critic", {}, "request_changes")
    assert mortal.died_before("COMMIT", "subprocess") and steps > 10
    if worktree:
        assert git(repo, "rev-list", "--count", "main..hydra/build") == str(steps + 1)


def test_changes_are_set_aside_and_never_lost_wherever_the_daemon_dies(hydra, each_step, mortal, unix, repo):
    run = Played(unix, rounds=1000)
    for steps in each_step():
        turn_and_wait(run, "builder", {"work": str(steps)})
        taken = run.now()["commit"]
        turn = partial(turn_and_wait, run, "critic", {"work": f"meddled {steps}"}, "request_changes")
        survived = mortal.cut_off(steps, turn)
        if run.until(lambda it: it["actor"])["actor"] == "critic":
            turn()
        assert (git(run.cwd, "rev-parse", "HEAD"), git(run.cwd, "status", "--porcelain")) == (taken, "")
        assert git(repo, "show", f"refs/hydra/{run.id}/set-aside:work") == f"meddled {steps}"
        if survived:
            break
    assert steps > 10


@pytest.mark.parametrize(("squash", "first"), [(False, 0), (False, 1), (True, 0), (True, 1)])
def test_work_lands_once_or_not_at_all_wherever_the_daemon_dies(
    hydra, each_step, mortal, unix, repo, squash, first
):
    leave_work_lying_about(repo)
    stash, run, landings = git(repo, "rev-parse", "stash"), None, 0
    for steps in each_step(first, 2):  # in two halves, which can run side by side
        if run is None:
            # Removing each file of the check's checkout is a step, so the tree must not grow.
            run = built(unix, {"work": f"landing {landings}"}, check="true")
            (repo / "theirs").write_text(str(landings))
            git(repo, "add", "theirs")
            git(repo, "commit", "--message", "Theirs", "theirs")
            before, status = as_it_stands(repo), git(repo, "--no-optional-locks", "status", "--porcelain")
        land = partial(hydra.request, "land", name=run.name, squash=squash)
        survived = mortal.cut_off(steps, land)
        # A check's checkout goes in two steps: its files, and then git's record of it.
        eventually(lambda: not [*hydra.state.landings.glob("*"), *repo.glob(".git/worktrees/l-*")])
        if "work" not in files_at(repo, "main") or git(repo, "show", "main:work") != f"landing {landings}":
            assert as_it_stands(repo) == before and run.now()["landed"] is None
            continue
        tip = run.until(lambda it: it["landed"])["landed"]["commit"]
        assert not land()["moved"] and git(repo, "rev-parse", "main", "main^").split() == [
            tip,
            before["main"],
        ]
        assert (git(repo, "status", "--porcelain"), git(repo, "rev-parse", "stash")) == (status, stash)
        assert branches(repo) == ["main"] and len(git(repo, "worktree", "list").splitlines()) == 1
        run, landings = None, landings + 1
        if survived:
            break
    assert mortal.died_before("subprocess") and landings > 2


def test_git_that_outlives_the_daemon_finishes_the_landing_and_the_next_daemon_sees_it(hydra, unix, repo):
    run = built(unix, {"new": ""})
    commit(repo, {"theirs": ""})
    moving_main = 'test "$1" = prepared && grep -q refs/heads/main'
    hook(
        repo,
        "reference-transaction",
        f"if {moving_main}; then kill -9 {running_pid(hydra.state)}; sleep 2; fi",
    )
    with pytest.raises(DaemonUnavailable):
        hydra.request("land", name="solo")
    eventually(lambda: running_pid(hydra.state) is None)
    hydra.up()
    assert run.until(lambda it: it["landed"])["landed"]["commit"] == git(repo, "rev-parse", "main")
    assert git(repo, "status", "--porcelain") == "" and (repo / "new").exists()
