"""A worktree is kept for as long as it holds work that no branch of the user's has."""

import shutil

import pytest

from support.repository import branches, commit, git, write


@pytest.fixture
def repo(project):
    return project.repo


@pytest.fixture
async def work(project):
    return await project.open()


async def kept(work, force=False):
    return (await work.release(force)).kept


async def test_new_files_count_even_where_git_is_set_to_hide_them(repo, work):
    git(repo, "config", "status.showUntrackedFiles", "no")
    write(work.path, {"new": ""})
    assert await kept(work) == "it has 1 uncommitted file"


async def test_commits_on_a_detached_head_count(work):
    git(work.path, "switch", "--detach")
    commit(work.path, {"done": ""})
    assert await kept(work) == "it has 1 unmerged commit"


async def test_commits_count_after_the_agent_left_the_branch(work):
    commit(work.path, {"done": ""})
    git(work.path, "switch", "--detach", "main")
    assert await kept(work) == "it has 1 unmerged commit"


async def test_neither_a_push_nor_another_sessions_branch_is_a_merge(repo, work):
    tip = commit(work.path, {"done": ""})
    git(repo, "update-ref", "refs/remotes/origin/hydra/fix", tip)
    git(repo, "branch", "hydra/other", tip)
    assert await kept(work) == "it has 1 unmerged commit"


async def test_a_worktree_of_a_detached_checkout_holds_no_work(project, repo):
    git(repo, "switch", "--detach")
    commit(repo, {"README": "on no branch"})
    work = await project.open()
    assert await kept(work) is None


async def test_a_branch_outlives_its_deleted_directory(repo, work):
    commit(work.path, {"done": ""})
    shutil.rmtree(work.path)
    assert await kept(work) == "it has 1 unmerged commit"
    assert await kept(work, force=True) is None and branches(repo) == ["main"]


async def test_where_git_cannot_tell_the_worktree_is_kept(repo, work):
    shutil.rmtree(repo / ".git")
    assert (await kept(work)).startswith("The repository is no longer at") and (work.path / "README").exists()
    assert await kept(work, force=True) is None and not work.path.exists()


@pytest.mark.parametrize("how", ["squash", "rebase"])
async def test_work_that_was_copied_to_a_branch_is_no_longer_work(repo, work, how):
    commit(work.path, {"one": "1\n"})
    commit(work.path, {"two": "2\n"})
    commit(repo, {"theirs": ""})
    git(repo, "cherry-pick", "hydra/fix^")
    assert await kept(work) == "it has 2 unmerged commits"
    if how == "squash":
        git(repo, "merge", "--squash", "hydra/fix")
        git(repo, "commit", "--message", "Squashed")
    else:
        git(repo, "cherry-pick", "hydra/fix")
    commit(repo, {"two": "changed since\n"})
    assert await kept(work) is None and branches(repo) == ["main"]


async def test_a_later_branch_of_the_same_name_is_not_its_own(repo, work):
    git(repo, "worktree", "remove", work.path)
    git(repo, "branch", "-D", "hydra/fix")
    git(repo, "branch", "hydra/fix")
    assert await kept(work, force=True) is None and "hydra/fix" in branches(repo)
