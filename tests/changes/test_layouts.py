"""Repositories as people really have them."""

import shutil
import subprocess

import pytest

from hydra_daemon.errors import HydraError
from runs.driving import Played, built
from support.needs import needs
from support.repository import branches, commit, git, make_repository, write


def add_submodule(repo, other, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", other, path)
    git(repo, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    git(repo, "commit", "--message", "Add a submodule")


@pytest.fixture
def with_submodules(hydra, repo):
    """Whose origins are gone, as they are to a machine with no network."""
    library, inner = (make_repository(hydra.home / "origins" / name) for name in ("library", "inner"))
    add_submodule(library, inner, "inner")
    add_submodule(repo, library, "vendor/library")
    shutil.rmtree(hydra.home / "origins")
    return repo


def test_submodules_are_there_for_the_check_and_for_the_landing(hydra, unix, with_submodules):
    run = built(unix, {"new": ""}, check="test -e vendor/library/inner/README")
    commit(with_submodules, {"theirs": ""})
    assert hydra.json("land", "solo")["worktree"]["kept"] is None
    assert not run.cwd.exists() and git(with_submodules, "status", "--porcelain") == ""


def test_work_inside_a_submodule_is_neither_called_complete_nor_removed(hydra, unix, with_submodules):
    run = Played(unix, "solo")
    commit(run.cwd / "vendor/library", {"patch": ""})
    run.turn("builder")
    assert "repository vendor/library" in run.until(lambda it: it["checks"])["checks"][0]["output"]
    hydra.cli("cancel", "solo")
    assert "work in the submodule" in hydra.json("rm", "solo")["worktree"]["kept"]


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


@needs("git-crypt", "git-crypt")
def test_git_crypt_is_unlocked_in_the_worktree_and_commits_stay_encrypted(hydra, unix, repo):
    subprocess.run(["git-crypt", "init"], cwd=repo, env=hydra.env, check=True, capture_output=True)
    commit(repo, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "old.key": "plain"})
    built(unix, {"new.key": "plain"}, check="grep plain old.key")
    commit(repo, {"theirs": ""})
    hydra.cli("land", "solo")
    assert (repo / "new.key").read_text() == "plain" and int(git(repo, "cat-file", "-s", "main:new.key")) > 20


def test_filter_that_fails_gets_its_cause_and_a_remedy(unix, repo):
    commit(repo, {".gitattributes": "README filter=lfs\n"})
    git(repo, "config", "filter.lfs.smudge", "no-such-program")
    git(repo, "config", "filter.lfs.required", "true")
    with pytest.raises(HydraError, match="Check that it is installed"):
        Played(unix)
    assert branches(repo) == ["main"]


def test_landing_finds_the_files_of_a_submodule_and_of_a_separate_git_dir(hydra, unix, with_submodules):
    separate, library = make_repository(hydra.home / "separate"), with_submodules / "vendor/library"
    git(separate, "init", "--separate-git-dir", hydra.home / "elsewhere")
    git(library, "switch", "main")
    for checkout in (separate, library):
        hydra.cli("land", built(unix, {"new": ""}, cwd=str(checkout)).name)
        assert (checkout / "new").exists() and git(checkout, "status", "--porcelain") == ""


def test_new_file_in_a_submodule_is_work_unless_the_check_left_it(hydra, unix, with_submodules):
    run = Played(unix, "solo", check="touch vendor/library/built")
    run.turn("builder", {"vendor/library/helper": ""})
    assert "vendor/library" in run.until(lambda it: it["checks"])["checks"][0]["output"]
    assert run.finish({"vendor/library/helper": None, "helper": ""})["outcome"] == "complete"
    assert hydra.json("land", "solo")["worktree"]["kept"] is None


def test_inner_repository_that_the_builder_has_staged_is_neither_complete_nor_removed(hydra, unix, repo):
    run = Played(unix, "solo")
    make_repository(run.cwd / "package")
    git(run.cwd, "add", "package")
    run.turn("builder")
    assert "inner repository package" in run.until(lambda it: it["checks"])["checks"][0]["output"]
    hydra.cli("cancel", "solo")
    assert hydra.json("land", "solo", "--force")["worktree"]["kept"] and (run.cwd / "package/README").exists()
