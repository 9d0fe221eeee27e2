"""All that Hydra asks of git: a look at a directory, which changes and locks nothing, and worktrees."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import trio

from hydra_daemon.base import umask
from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.host import commands
from hydra_shell.files import tail

INCLUDE_FILE = ".worktreeinclude"

_TIME_TO_LOOK = 10
_MOST_FILES = 200
_LOOK_SETTINGS = ("core.fsmonitor=false", "core.quotePath=false", "diff.autoRefreshIndex=false")
_PATIENCE = 600  # a large checkout, or one that downloads files
# Inside a git hook these are set, and would send every command to that hook's checkout.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class GitError(HydraError):
    pass


@dataclass(frozen=True, slots=True)
class Checkout:
    root: str
    git_dir: str
    """The one that all worktrees of the repository share."""
    inner: str
    """The way from `root` to the directory that was asked about."""


@dataclass(frozen=True, slots=True)
class Survey:
    branch: str | None
    diffstat: str | None
    uncommitted: list[str]
    """Lines of `git status --short`."""


def place_of(directory: str) -> tuple[str | None, str | None]:
    """The repository's name and the branch. From two files, since a list must not start git for each row."""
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


async def head(directory: str) -> str | None:
    return await _look(directory, "rev-parse", "--verify", "HEAD")


async def branch(directory: str) -> str | None:
    return await _look(directory, "symbolic-ref", "--short", "HEAD")


async def survey(directory: str, since: str | None) -> Survey:
    """The diffstat is from the commit `since` to the files as they are. Empty outside a repository."""
    stat = f"--stat=100,60,{_MOST_FILES}"
    diffstat = (
        await _look(directory, "diff", "--no-color", "--no-ext-diff", stat, since, "--") if since else None
    )
    status = await _look(directory, "status", "--porcelain")
    files = status.split("\n") if status else []
    if len(files) > _MOST_FILES:
        files[_MOST_FILES:] = [f"and {len(files) - _MOST_FILES} more"]
    return Survey(await branch(directory), diffstat, files)


async def _look(directory: str, *arguments: str) -> str | None:
    # A daemon that was started from a git hook has that repository's GIT_DIR.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    settings = (word for setting in _LOOK_SETTINGS for word in ("-c", setting))
    command = ("git", "--no-optional-locks", *settings, *arguments)
    done = await commands.run(command, within=_TIME_TO_LOOK, env=env, cwd=directory)
    return done.out.rstrip() or None if done and done.code == 0 else None


def without_locators(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in _LOCATORS}


class Git:
    """Runs as the user would run it: their hooks and filters need their environment."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._env = umask.without(without_locators(environment)) | {"GIT_TERMINAL_PROMPT": "0"}
        self._umask = umask.of(environment)

    async def checkout_of(self, directory: str) -> Checkout:
        questions = ("--show-toplevel", "--git-common-dir", "--show-prefix")
        try:
            answers = [(await self._run(directory, "rev-parse", each))[:-1] for each in questions]
        except GitError as error:
            raise HydraError(f"--worktree needs a git checkout, and {directory} is none. {error}") from None
        root, git_dir, inner = answers
        return Checkout(root, str(await trio.Path(directory, git_dir).resolve()), inner)

    async def commit(self, directory: str, reference: str) -> str | None:
        question = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{reference}^{{commit}}")
        return (await self._run(directory, *question, fine=(0, 1))).strip() or None

    async def branches(self, git_dir: str) -> set[str]:
        return set(
            (await self._run(git_dir, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")).split()
        )

    async def add(self, root: str, path: str, branch: str, commit: str) -> None:
        await self._run(root, "worktree", "add", "--quiet", "-b", branch, path, commit)

    async def copy_included(self, root: str, path: str) -> None:
        """The files that the include file names and git ignores."""
        if not await trio.Path(root, INCLUDE_FILE).is_file():
            return
        named = await self._run(
            root, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}"
        )
        ignored = await self._run(root, "check-ignore", "-z", "--stdin", stdin=named.encode(), fine=(0, 1))
        try:
            await trio.to_thread.run_sync(_copy, Path(root), Path(path), ignored.split("\0")[:-1])
        except OSError as error:
            raise HydraError(f"Cannot copy what {INCLUDE_FILE} names: {one_line(str(error), 400)}.") from None

    async def uncommitted(self, path: str) -> int:
        """Spelt out, because the user's settings may hide new files and submodules."""
        everything = ("--untracked-files=all", "--ignore-submodules=none")
        where = ("--git-dir=.git", "--no-optional-locks")  # never a repository further up
        return (await self._run(path, *where, "status", "--porcelain", *everything)).count("\n")

    async def unmerged(self, git_dir: str, tips: list[str], not_counting: tuple[str, ...]) -> int:
        """The commits of `tips` that no branch holds, apart from those that match `not_counting`."""
        local = [f"--exclude={pattern}" for pattern in not_counting]
        remote = [f"--exclude=*/{pattern}" for pattern in not_counting]
        elsewhere = [*local, "--branches", *remote, "--remotes"]
        if detached := await self._detached_head(git_dir):
            elsewhere.append(detached)
        return (
            int(await self._run(git_dir, "rev-list", "--count", *tips, "--not", *elsewhere, "--"))
            if tips
            else 0
        )

    async def remove(self, git_dir: str, path: str, *, force: bool) -> None:
        listed = await self._run(git_dir, "worktree", "list", "--porcelain")
        if f"worktree {path}\n" in listed:
            await self._run(git_dir, "worktree", "remove", *(["--force"] if force else []), path)

    async def delete_branch(self, git_dir: str, branch: str) -> None:
        if branch in await self.branches(git_dir):
            await self._run(git_dir, "branch", "--quiet", "-D", branch)

    async def _detached_head(self, git_dir: str) -> str | None:
        on_a_branch = await self._run(git_dir, "symbolic-ref", "--quiet", "HEAD", fine=(0, 1))
        return None if on_a_branch else await self.commit(git_dir, "HEAD")

    async def _run(
        self, directory: str, *arguments: str, stdin: bytes | None = None, fine: tuple[int, ...] = (0,)
    ) -> str:
        command = ("git", "-C", directory, *arguments)
        done = await commands.run(command, within=_PATIENCE, env=self._env, stdin=stdin, umask=self._umask)
        if done is None:
            raise GitError(f"git did not finish within {_PATIENCE}s.")
        if done.code not in fine:
            raise GitError(f"git says: {one_line(done.error, 400) or f'exit code {done.code}'}")
        return done.out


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
