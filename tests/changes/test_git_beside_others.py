import os

import pytest
import trio

from hydra_daemon.changes.git import Git, GitError
from support.repository import git, hook, make_repository


async def test_a_worktree_that_is_half_made_is_waited_for_but_not_for_ever(tmp_path):
    repository = make_repository(tmp_path / "project")
    git(repository, "worktree", "add", "--detach", tmp_path / "other")
    link = repository / ".git/worktrees/other/commondir"
    whole, asked = link.read_text(), Git.at(str(repository), os.environ)
    link.write_text("")
    with pytest.raises(GitError, match="commondir"):
        await asked.checkouts()

    async def finish():
        await trio.sleep(0.3)
        link.write_text(whole)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(finish)
        assert len(await asked.checkouts()) == 2


async def test_a_hook_that_speaks_of_that_file_is_not_run_again(tmp_path):
    repository = make_repository(tmp_path / "project")
    hook(repository, "pre-commit", "echo ran >> runs; echo .git/worktrees/x/commondir >&2; exit 128")
    identity = ("-c", "user.name=Tester", "-c", "user.email=tester@example.invalid")
    with pytest.raises(GitError, match="commondir"):
        await Git.at(str(repository), os.environ).run(*identity, "commit", "--allow-empty", "-mx")
    assert (repository / "runs").read_text() == "ran\n"
