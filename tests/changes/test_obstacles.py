"""A landing that meets an obstacle names it, and changes nothing."""

import subprocess

import pytest

from hydra_daemon.changes.hooks import CommitRefused
from hydra_daemon.errors import HydraError, LandingRefused
from support.repository import as_it_stands, commit, files_at, git, hook, write


@pytest.fixture
def repo(project):
    return project.repo


async def refusal(work, **params):
    """Returns the complaint of a landing that has failed with exit code 1."""
    with pytest.raises(HydraError) as error:
        await work.land(**params)
    assert error.value.exit_code == 1
    return str(error.value)


async def refused(work, **params):
    """Returns the same, and checks that nothing has changed."""
    repo = work.project.repo
    before, checkouts = as_it_stands(repo), git(repo, "worktree", "list")
    said = await refusal(work, **params)
    assert (as_it_stands(repo), git(repo, "worktree", "list")) == (before, checkouts)
    return said


async def test_each_obstacle_gets_its_cause_and_changes_nothing(project, repo):
    work = await project.committed({"README": "ours\n", "new": "", "secret": ""})
    assert "Did you mean main?" in await refused(work, into="mian")
    assert "no branch" in await refused(work, into="main~0")

    write(repo, {"README": "edited", "new": "mine", "secret": "ignored", ".git/info/exclude": "secret"})
    assert "README, new, secret" in await refused(work)
    git(repo, "stash", "--all")

    for lock in (repo / ".git/index.lock", repo / ".git/refs/heads/main.lock"):
        lock.touch()
        assert f"{lock} is in the way" in await refused(work)
        lock.unlink()

    git(repo, "switch", "--orphan", "unborn")
    assert "has no commit yet" in await refused(work, into="unborn")
    git(repo, "switch", "--create", "side", "main")
    commit(repo, {"both": "side"})
    git(repo, "switch", "main")
    commit(repo, {"both": "main"})
    for operation in ("merge", "rebase"):
        with pytest.raises(subprocess.CalledProcessError):
            git(repo, operation, "side")
        assert f"There is a {operation} under way" in await refused(work)
        git(repo, operation, "--abort")
    await work.land()
    assert (repo / "README").read_text() == "ours\n"


async def test_fast_forward_that_fails_half_way_is_undone(project, repo):
    commit(repo, {".gitattributes": "*.enc filter=cipher\n"})
    work = await project.committed({"README": "ours\n", "added": "", "src/app.py": None, "z.enc": "x"})
    for key, value in (("smudge", "false"), ("clean", "cat"), ("required", "true")):
        git(repo, "config", f"filter.cipher.{key}", value)
    assert "cipher" in await refusal(work)
    assert git(repo, "status", "--porcelain") == ""

    git(repo, "config", "filter.cipher.smudge", "cat")
    hook(repo, "reference-transaction", '! { test "$1" = prepared && grep -q refs/heads/main; }')
    assert "hook" in await refusal(work)
    assert git(repo, "status", "--porcelain") == "" and not (repo / "added").exists()


async def test_target_that_moves_during_the_check_is_merged_and_checked_again(project, repo):
    work, checks = await project.committed({"new": ""}), project.folder / "checks"
    elsewhere = f"git -C {repo} -c user.name=T -c user.email=t@example.invalid"
    meanwhile = f"touch {repo}/late && {elsewhere} add late && {elsewhere} commit -qm Late"
    await work.land(check=f"echo >>{checks}; test -e late || {{ {meanwhile}; }}")
    assert {"new", "late"} < set(files_at(repo, "main")) and checks.read_text() == "\n\n"


async def test_no_side_of_a_conflict_without_markers_is_picked(project, repo):
    commit(repo, {"image": "\0base"})
    work = await project.committed({"image": "\0ours"})
    commit(repo, {"image": "\0theirs"})
    with pytest.raises(LandingRefused):
        await work.land()
    _, conflicts = await work.worktree.catch_up("main")
    with pytest.raises(CommitRefused, match="nobody has settled it"):
        await work.worktree.commit(["The work"], conflicts)

    write(work.path, {"image": "\0both"})
    await work.worktree.commit(["The work"], conflicts), await work.land()
    assert (repo / "image").read_text() == "\0both"
