"""Repositories as people really have them."""

import pytest
import trio

from hydra_daemon.errors import HydraError
from runs.driving import Played, built
from support.needs import needs
from support.repository import branches, commit, git, make_repository, write


@pytest.mark.parametrize("start_in", [".", "main"])
def test_bare_layout_under_the_strictest_setting(hydra, unix, start_in):
    project = hydra.work
    git(project, "clone", "--bare", make_repository(hydra.home / "origin"), ".bare")
    write(project, {".git": "gitdir: ./.bare\n"})
    git(project, "worktree", "add", "main", "main")
    write(hydra.home, {".gitconfig": "[safe]\nbareRepository = explicit\n"})
    built(unix, {"new": ""}, cwd=str(project / start_in))
    commit(project / "main", {"theirs": ""})
    hydra.cli("land", "solo")
    assert (project / "main/new").exists() and branches(project) == ["main"]


def test_ordinary_repository_under_the_strictest_setting(hydra, unix, repo):
    write(hydra.home, {".gitconfig": "[safe]\nbareRepository = explicit\n"})
    built(unix, {"new": ""})
    assert "new" in hydra.cli("diff", "solo").stdout
    hydra.cli("land", "solo")
    assert branches(repo) == ["main"]


def test_filter_that_fails_gets_its_cause_and_a_remedy(unix, repo):
    commit(repo, {".gitattributes": "README filter=lfs\n"})
    git(repo, "config", "filter.lfs.smudge", "no-such-program")
    git(repo, "config", "filter.lfs.required", "true")
    with pytest.raises(HydraError, match="Check that it is installed"):
        Played(unix)
    assert branches(repo) == ["main"]


@needs("git-crypt", "git-crypt")
async def test_git_crypt_is_unlocked_in_the_worktree_and_commits_stay_encrypted(project):
    repo = project.repo
    await trio.run_process(["git-crypt", "init"], cwd=repo, env=project.env, capture_stdout=True)
    commit(repo, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "old.key": "plain"})
    work = await project.committed({"new.key": "plain"})
    assert (work.path / "old.key").read_text() == "plain" and (await work.check("grep plain old.key")).passed
    commit(repo, {"theirs": ""})
    await work.land(check="grep plain old.key")
    assert (repo / "new.key").read_text() == "plain" and int(git(repo, "cat-file", "-s", "main:new.key")) > 20
