import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runs.driving import Played
from support.hydra import eventually
from support.repository import branches, commit, git, write


def finished(hydra, name, **params):
    hydra.spawn(name, ["true"], **params)
    return Path(hydra.until(name, state="finished")["worktree"])


@pytest.fixture
def tree(hydra, repo):
    """That of the ended session `fix`."""
    return finished(hydra, "fix", worktree=True)


def kept(hydra, name="fix", **params):
    return hydra.request("rm", name=name, **params)["worktree"]["kept"]


def test_a_worktree_without_work_goes_with_its_branch(hydra, repo, tree):
    assert "Removed its worktree and the branch hydra/fix" in hydra.cli("rm", "fix").stdout
    assert branches(repo) == ["main"] and list(tree.parent.iterdir()) == []
    assert len(git(repo, "worktree", "list").splitlines()) == 1


def test_rm_says_what_it_kept_and_force_removes_it_later(hydra, repo, tree):
    commit(tree, {"done": ""})
    write(tree, {"README": "edited", "new/file": ""})
    said = hydra.cli("rm", "fix").stdout
    assert f"Kept {tree} and the branch hydra/fix: it has 2 uncommitted files and 1 unmerged commit." in said
    assert f"hydra rm --force {tree.name}" in said
    assert (tree / "README").read_text() == "edited" and hydra.request("list", ended=True) == []
    hydra.cli("restart")
    hydra.cli("rm", "--force", tree.name)
    assert not tree.exists() and branches(repo) == ["main"]


def test_once_merged_a_kept_worktree_goes_without_force(hydra, repo, tree):
    commit(tree, {"done": ""})
    assert kept(hydra)
    git(repo, "merge", "hydra/fix")
    assert kept(hydra) is None
    assert not tree.exists() and branches(repo) == ["main"]


def test_force_takes_nothing_from_a_running_session(hydra, repo):
    tree = Path(hydra.spawn("fix", ["sleep", "600"], worktree=True)["worktree"])
    assert "has not ended" in hydra.cli("rm", "--force", "fix", code=1).stderr
    hydra.cli("rm", "--force", tree.name, code=1)
    assert tree.exists()


def test_a_shared_worktree_goes_with_the_last_of_its_sessions(hydra, tree):
    assert finished(hydra, "helper", cwd=str(tree / "src")) == tree
    assert kept(hydra, force=True) == "it is also used by helper"
    assert kept(hydra, "helper") is None and not tree.exists()


def test_a_name_that_left_two_worktrees_removes_neither(hydra, tree):
    write(tree, {"new": ""})
    assert kept(hydra)
    second = finished(hydra, "fix", worktree=True)
    write(second, {"new": ""})
    assert kept(hydra)
    assert "several worktrees" in hydra.cli("rm", "--force", "fix", code=1).stderr
    assert tree.exists() and second.exists()


def test_pruning_old_sessions_removes_no_work_and_doctor_lists_it(hydra, repo, tree):
    tip = commit(tree, {"done": ""})
    write(tree, {"new": "draft"})
    hydra.cli("down")
    with closing(sqlite3.connect(hydra.state.database)) as database, database:
        database.execute(
            "UPDATE sessions SET data = json_set(data, '$.ended_at', '2001-01-01T00:00:00.000Z')"
        )
    hydra.cli("up", env={"HYDRA_HEALTH_INTERVAL": "100ms"})
    eventually(lambda: hydra.request("list", ended=True) == [])
    assert (tree / "new").read_text() == "draft" and git(repo, "rev-parse", "hydra/fix") == tip
    (finding,) = [each for each in hydra.json("doctor") if each["check"] == "worktree"]
    assert finding["remedy"].endswith(f"hydra rm {tree.name}")


def test_critic_of_an_earlier_run_takes_nothing_of_a_later_one(hydra, unix, repo):
    earlier = Played(unix)
    hydra.cli("cancel", earlier.id)
    hydra.cli("rm", "--force", earlier.names["builder"])
    later = Played(unix)
    tip = later.finish({"new": ""})["commit"]
    assert kept(hydra, later.names["builder"])
    hydra.cli("rm", "--force", earlier.names["critic"], earlier.name)
    assert git(repo, "rev-parse", later.first["branch"]) == tip and later.cwd.exists()


def test_a_worktree_outlives_a_lost_database(hydra, repo, tree):
    commit(tree, {"done": ""})
    hydra.cli("down")
    for file in hydra.state.root.glob("hydra.db*"):
        file.unlink()
    hydra.cli("up")
    hydra.cli("land", "fix")
    assert (repo / "done").exists() and not tree.exists()
