"""From a user's repository to a new checkout of it that can run the tests."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import trio

from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.host.git import Git, GitError

INCLUDE_FILE = ".worktreeinclude"
SUBMODULE_START = "refs/remotes/hydra/start"
"""In a submodule's copy, so that the commit it began at does not look like new work."""


@dataclass(frozen=True, slots=True)
class Checkout:
    root: str | None
    """None in a bare repository."""
    git_dir: str
    """The one that all worktrees of the repository share."""
    inner: str
    """The way from `root` to the directory that was asked about."""


async def checkout_of(git: Git) -> Checkout:
    git_dir = str(await trio.Path(git.directory, await git.run("rev-parse", "--git-common-dir")).resolve())
    if await git.run("rev-parse", "--is-bare-repository") == "true":
        return Checkout(None, git_dir, "")
    root, inner = [await git.run("rev-parse", each) for each in ("--show-toplevel", "--show-prefix")]
    return Checkout(root, git_dir, inner)


async def check_out(git_dir: str, path: str, start: str, env: Mapping[str, str]) -> None:
    """`start` is a branch, or a commit for a checkout on none."""
    repository, keys = Git.of(git_dir, env), trio.Path(git_dir, "git-crypt")
    encrypted = await keys.is_dir()
    try:
        with trio.CancelScope(shield=True):  # killed half way, git leaves the worktree locked
            await repository.run("worktree", "add", "--quiet", *["--no-checkout"] * encrypted, path, start)
        if encrypted:  # git-crypt looks for its keys in each worktree's own folder
            git = Git.at_root(path, env)
            await (await git.file("git-crypt")).symlink_to(keys)
            await git.run("checkout", "--quiet", "--force")
    except GitError as error:
        if "filter" not in str(error):
            raise
        raise HydraError(
            "A filter that .gitattributes names, such as git-crypt or Git LFS, failed in the new worktree."
            f" Check that it is installed, on PATH, and unlocked in this repository. {error}"
        ) from None


async def furnish(path: str, source: str | None, env: Mapping[str, str]) -> None:
    """With what the checkout `source` has beyond its tracked files."""
    if source and await trio.Path(source).is_dir():
        await _copy_submodules(Git.at_root(source, env), Git.at_root(path, env))
        await _copy_included(Git.at_root(source, env), path)


async def _copy_submodules(source: Git, target: Git) -> None:
    """Those that the user has checked out, from the user's copies: no network, and no passphrase."""
    if not await trio.Path(target.directory, ".gitmodules").is_file():
        return
    linked = await target.gitlinks()
    for path, section in (await target.submodules()).items():
        theirs, ours = (Git.at_root(f"{each.directory}/{path}", each.env) for each in (source, target))
        if path not in linked or not await theirs.is_there():
            continue
        settings = (
            f"{section}.url={theirs.directory}",
            f"{section}.active=true",
            "protocol.file.allow=always",
        )
        try:
            options = (word for setting in settings for word in ("-c", setting))
            await target.run(*options, "submodule", "--quiet", "update", "--checkout", "--", path)
        except GitError as error:
            raise HydraError(
                f"The submodule {one_line(path)} cannot be copied from {theirs.directory}. It may lack the"
                f" commit that is wanted: run `git fetch` there. {error}"
            ) from None
        await ours.run("update-ref", SUBMODULE_START, "HEAD")
        await _copy_submodules(theirs, ours)


async def _copy_included(source: Git, path: str) -> None:
    """The files that the include file names and git ignores."""
    if not await trio.Path(source.directory, INCLUDE_FILE).is_file():
        return
    named = await source.paths("ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}")
    ignored = await source.paths("check-ignore", "-z", "--stdin", given=named, fine=(0, 1))
    try:
        await trio.to_thread.run_sync(_copy, Path(source.directory), Path(path), ignored)
    except OSError as error:
        raise HydraError(f"Cannot copy what {INCLUDE_FILE} names: {one_line(str(error), 400)}.") from None


def _copy(source: Path, target: Path, names: list[str]) -> None:
    for name in map(Path, names):
        # On another base, a tracked file or a link that leads outside may stand in the way.
        if os.path.lexists(target / name) or not (target / name).parent.resolve().is_relative_to(target):
            continue
        for folder in reversed(name.parents):
            if not (target / folder).exists():
                (target / folder).mkdir()
                shutil.copymode(source / folder, target / folder)
        if (source / name).is_dir() and not (source / name).is_symlink():  # a repository inside this one
            shutil.copytree(source / name, target / name, symlinks=True)
        else:
            shutil.copy2(source / name, target / name, follow_symlinks=False)
