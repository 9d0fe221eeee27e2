"""What a new worktree holds, and what its branch is called."""

import os

import pytest

from support.repository import commit, git, write


@pytest.fixture
def repo(project):
    return project.repo


async def test_the_ignored_files_that_worktreeinclude_names_are_copied(project, repo):
    commit(repo, {".gitignore": ".env\nlocal/\nbuild/\nlink\n"})
    (repo / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env\r\n# comment\r\nlocal/\r\nnotes\r\nlink\r\n")
    write(repo, {".env": "A=1", "local/a b/ü.pem": "key", "build/out": "", "notes": "not ignored"})
    (repo / ".env").chmod(0o600)
    (repo / "link").symlink_to("README")
    tree = (await project.open()).path
    assert {each.name for each in tree.iterdir()} == {
        ".git",
        ".gitignore",
        "README",
        "src",
        ".env",
        "local",
        "link",
    }
    assert (tree / "local/a b/ü.pem").read_text() == "key"
    assert (tree / ".env").stat().st_mode & 0o777 == 0o600
    assert os.readlink(tree / "link") == "README"


async def test_an_included_file_neither_replaces_a_tracked_one_nor_follows_a_link_out(project, repo):
    (repo / "local").symlink_to(project.home)
    git(repo, "add", "local")
    base = commit(repo, {".env": "tracked"})
    git(repo, "rm", "local", ".env")
    commit(repo, {".gitignore": ".env\nlocal\n", ".worktreeinclude": ".env\nlocal\n"})
    write(repo, {".env": "ignored", "local/key": ""})
    assert ((await project.open(base=base)).path / ".env").read_text() == "tracked"
    assert not (project.home / "key").exists()


async def test_an_existing_branch_is_never_reused(project, repo):
    git(repo, "branch", "hydra/fix")
    assert git((await project.open()).path, "branch", "--show-current") == "hydra/fix-2"


async def test_a_branch_called_hydra_is_no_obstacle(project, repo):
    git(repo, "branch", "hydra")
    assert git((await project.open()).path, "branch", "--show-current") == "hydra-fix"
