"""Submodules, and other repositories inside a worktree."""

import shutil

import pytest

from hydra_daemon.changes.hooks import CommitRefused
from runs.driving import Played
from support.repository import commit, git, make_repository


def add_submodule(repo, other, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", other, path)
    git(repo, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    git(repo, "commit", "--message", "Add a submodule")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A repository with nested submodules. Their origins are gone, as for a machine with no network."""
    folder = tmp_path_factory.mktemp("submodules")
    library, inner = (make_repository(folder / "origins" / name) for name in ("library", "inner"))
    add_submodule(library, inner, "inner")
    add_submodule(repo := make_repository(folder / "repo"), library, "vendor/library")
    shutil.rmtree(folder / "origins")
    return repo


@pytest.fixture
def with_submodules(project, original):
    shutil.rmtree(project.repo)
    return shutil.copytree(original, project.repo)


async def test_submodules_are_there_for_the_check_and_for_the_landing(project, with_submodules):
    work, check = await project.committed({"new": ""}), "test -e vendor/library/inner/README"
    assert (work.path / "vendor/library/inner/README").exists() and (await work.check(check)).passed
    commit(with_submodules, {"theirs": ""})
    await work.land(check=check)
    assert (await work.release()).kept is None
    assert not work.path.exists() and git(with_submodules, "status", "--porcelain") == ""


async def test_work_inside_a_submodule_is_neither_committed_nor_removed(project, with_submodules):
    work = await project.open()
    commit(work.path / "vendor/library", {"patch": ""})
    with pytest.raises(CommitRefused, match="repository vendor/library"):
        await work.commit()
    await work.worktree.keep_unfinished(["Unfinished"])
    assert "work in the submodule" in (await work.release()).kept


async def test_landing_finds_the_files_of_a_submodule_and_of_a_separate_git_dir(project, with_submodules):
    separate, library = make_repository(project.home / "separate"), with_submodules / "vendor/library"
    git(separate, "init", "--separate-git-dir", project.home / "elsewhere")
    git(library, "switch", "main")
    for checkout in (separate, library):
        await (await project.committed({"new": ""}, cwd=checkout)).land()
        assert (checkout / "new").exists() and git(checkout, "status", "--porcelain") == ""


def test_new_file_in_a_submodule_is_work_unless_the_check_left_it(hydra, unix, original):
    shutil.copytree(original, hydra.work, dirs_exist_ok=True)
    run = Played(unix, "solo", check="touch vendor/library/built")
    run.turn("builder", {"vendor/library/helper": ""})
    assert "vendor/library" in run.until(lambda it: it["checks"])["checks"][0]["output"]
    assert run.finish({"vendor/library/helper": None, "helper": ""})["outcome"] == "complete"
    assert hydra.json("land", "solo")["worktree"]["kept"] is None


async def test_inner_repository_that_the_builder_has_staged_is_neither_committed_nor_removed(project):
    work = await project.open()
    make_repository(work.path / "package")
    git(work.path, "add", "package")
    with pytest.raises(CommitRefused, match="inner repository package"):
        await work.commit()
    await work.worktree.keep_unfinished(["Unfinished"]), await work.land()
    assert (await work.release()).kept and (work.path / "package/README").exists()
