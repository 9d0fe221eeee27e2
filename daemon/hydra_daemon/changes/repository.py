"""Finding the repository of a directory or a change, and the commit that work there starts from."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import trio

from hydra_daemon.base.text import did_you_mean, one_line, well_formed
from hydra_daemon.changes.git import Git, GitError
from hydra_daemon.errors import HydraError
from hydra_daemon.store.changes import Change, ChangeStore, Repository
from hydra_shell.files import tail

_MOST_LISTED = 200
_TIME_TO_LOOK = 10


async def repository_at(git: Git) -> Repository | None:
    """Returns None outside git. In a linked worktree, `root` is that worktree."""
    try:
        bare, git_dir = (await git.run("rev-parse", "--is-bare-repository", "--git-common-dir")).split(
            "\n", 1
        )
    except GitError as error:
        if "not a git repository" in str(error):
            return None
        raise
    git_dir = str(await trio.Path(git.directory, git_dir).resolve())
    if bare == "true":
        return Repository(git_dir, None)
    return Repository(
        git_dir, *[await git.run("rev-parse", each) for each in ("--show-toplevel", "--show-prefix")]
    )


async def git_of(change: Change, env: Mapping[str, str]) -> Git:
    """It runs in the user's checkout if there is one, whose .gitattributes say how files are merged."""
    git_dir, root = change.repository.git_dir, change.repository.root
    if not await trio.Path(git_dir).is_dir():
        raise GitError(
            f"The repository is no longer at {root or git_dir}. If you have moved it, run"
            f" `hydra diff {change.name}` in its new place, and Hydra follows it."
        )
    return Git.of(git_dir, env, root if root and await trio.Path(root).is_dir() else None)


async def follow_move(records: ChangeStore, cwd: str | None, env: Mapping[str, str]) -> None:
    """If the repository at `cwd` is one that has gone from its recorded place, records its new one."""
    in_use = (*records.with_worktrees(), *records.plan_branches())
    places = {each.repository.git_dir for each in in_use}
    gone = {each for each in places if not await trio.Path(each).exists()}
    with suppress(GitError):
        if not (gone and cwd and (here := await repository_at(Git.at(cwd, env)))):
            return
        git = Git.of(here.git_dir, env)
        checkouts, branches = await git.checkouts(), await git.branches()

        async def is_here(change: Change) -> bool:
            is_plans = change.plan and change.branch in branches and await git.commit(change.head or "")
            return change.worktree in checkouts or bool(is_plans)

        found = [each for each in in_use if each.repository.git_dir in gone and await is_here(each)]
        if paths := [e.worktree for e in found if e.worktree and await trio.Path(e.worktree).exists()]:
            await git.run("worktree", "repair", *paths)
        moved = {each.repository.git_dir for each in found}
        for change in records.all() if moved else ():
            if change.repository.git_dir in moved:
                records.update(
                    change, repository=Repository(here.git_dir, here.root, change.repository.inner)
                )


async def starting_point(git: Git, base: str | None) -> tuple[str, str | None]:
    """Returns the commit, and the branch that the work is to land on if there is a plain choice."""
    commit, present = await git.commit(base or "HEAD"), await git.branch()
    if commit is None and base:
        raise HydraError(f"There is no commit {one_line(base, 80)!r} in {git.directory}. Check --base.")
    if commit is None:
        raise HydraError(f"{git.directory} has no commit yet, and a worktree starts from one. Commit first.")
    if base is None:
        return commit, present
    for branch in (base, base.partition("/")[2]):  # `main`, or `origin/main`
        if branch and await git.tip(branch):
            return commit, branch
    is_behind = present and await git.commit("HEAD") and await git.contains("HEAD", commit)
    return commit, present if is_behind else None


async def require_branch(git: Git, branch: str) -> str:
    """Returns the branch's tip."""
    if "\0" not in branch and (tip := await git.tip(branch)):
        return tip
    if await git.branch() == branch:
        raise HydraError(f"The branch {branch} has no commit yet. Name another with --into.")
    hint = did_you_mean(branch, await git.branches())
    raise HydraError(f"There is no branch {one_line(branch, 80)!r} to land on. Name one with --into.{hint}")


def branch_prefix(branches: Collection[str]) -> str:
    """Where a branch is called `hydra`, git allows none below that name."""
    return "hydra-" if "hydra" in branches else "hydra/"


async def survey(directory: str, env: Mapping[str, str]) -> tuple[str | None, tuple[str, ...]]:
    """Returns the branch and the lines of `git status --short`, or nothing outside a repository."""
    with suppress(GitError), trio.move_on_after(_TIME_TO_LOOK):
        git = Git.at(directory, env)
        files = [well_formed(line) for line in await git.lines("status", "--porcelain")]
        if len(files) > _MOST_LISTED:
            files[_MOST_LISTED:] = [f"and {len(files) - _MOST_LISTED} more"]
        return await git.branch(), tuple(files)
    return None, ()


def place_of(directory: str) -> tuple[str | None, str | None]:
    """Returns the repository's name and the branch.

    It reads files, since a list must not start git for each row.
    """
    for folder in (Path(directory), *Path(directory).parents):
        link = tail(folder / ".git", 4096).strip()
        git_dir = folder / link.removeprefix("gitdir: ") if link else folder / ".git"
        if head := tail(git_dir / "HEAD", 4096).strip():
            common = Path(os.path.normpath(git_dir / tail(git_dir / "commondir", 4096).strip()))
            name = (
                common.parent.name if common.name in (".git", ".bare") else common.name.removesuffix(".git")
            )
            # With a detached HEAD there is none, and the reftable format keeps it elsewhere.
            on_a_branch = head.startswith("ref: refs/heads/") and not head.endswith("/.invalid")
            return name, head.removeprefix("ref: refs/heads/") if on_a_branch else None
    return None, None
