"""Running git, and the questions that every part asks of it. What Hydra does with git is in worktrees/."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import trio

from hydra_daemon.base import umask
from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.host import commands
from hydra_shell.files import tail

_TIME_TO_LOOK = 10
_MOST_FILES = 200
_LOOK_SETTINGS = ("core.fsmonitor=false", "core.quotePath=false", "diff.autoRefreshIndex=false")
_PATIENCE = 600  # a large checkout, or one that downloads files
_TIME_TO_UNLOCK = 3.0
# Inside a git hook these are set, and would send every command to that hook's checkout.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_NOBODY_TO_ASK = {"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "GIT_EDITOR": "true"}
_SETTINGS = (
    "commit.gpgSign=false",  # a passphrase would be waited for all night
    *("rerere.enabled=false", "merge.autoStash=false", "core.quotePath=false", "core.splitIndex=false"),
    *("gc.auto=0", "maintenance.auto=false", "core.fsmonitor=false"),  # each would leave a process behind
)
_OWN_IDENTITY = {"NAME": "Hydra", "EMAIL": "hydra@localhost"}
_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


class GitError(HydraError):
    pass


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


@dataclass(frozen=True, slots=True)
class Git:
    """Runs as the user would run it: their hooks and filters need their environment."""

    directory: str
    env: Mapping[str, str]
    options: tuple[str, ...] = ()

    @classmethod
    def at(cls, directory: str, env: Mapping[str, str]) -> Self:
        return cls(directory, without_locators(env) | _NOBODY_TO_ASK)

    @classmethod
    def at_root(cls, root: str, env: Mapping[str, str]) -> Self:
        """Never a repository further up, should this one be gone."""
        return cls.at(root, {**env, "GIT_CEILING_DIRECTORIES": os.path.dirname(root)})

    @classmethod
    def of(cls, git_dir: str, env: Mapping[str, str]) -> Self:
        """For refs and objects alone. With `safe.bareRepository`, git refuses to find this by itself."""
        return replace(cls.at(git_dir, env), options=(f"--git-dir={git_dir}",))

    def with_env(self, **variables: str) -> Self:
        return replace(self, env={**self.env, **variables})

    async def with_identity(self) -> Self:
        """The user's or, where git has none, Hydra's."""
        missing = [
            who
            for who in ("AUTHOR", "COMMITTER")
            if not await self.run("-c", "user.useConfigOnly=true", "var", f"GIT_{who}_IDENT", fine=(0, 128))
        ]
        return self.with_env(**{f"GIT_{who}_{k}": v for who in missing for k, v in _OWN_IDENTITY.items()})

    def command(self, *arguments: str) -> list[str]:
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        return ["git", "-C", self.directory, "--no-optional-locks", *settings, *self.options, *arguments]

    async def run(self, *arguments: str, stdin: str | None = None, fine: tuple[int, ...] = (0,)) -> str:
        """Without its last newline. File names that are not UTF-8 survive the way there and back."""
        return (await self._run(arguments, stdin, fine)).out.removesuffix("\n")

    async def succeeds(self, *arguments: str) -> bool:
        """For a question that git answers with exit code 0 or 1."""
        return (await self._run(arguments, None, (0, 1))).code == 0

    async def paths(
        self, *arguments: str, given: Iterable[str] | None = None, fine: tuple[int, ...] = (0,)
    ) -> list[str]:
        """For a command with `-z`. `given` are the paths for its `--stdin`."""
        stdin = None if given is None else "".join(f"{path}\0" for path in given)
        return (await self._run(arguments, stdin, fine)).out.split("\0")[:-1]

    async def is_there(self) -> bool:
        return await trio.Path(self.directory, ".git").exists()

    async def commit(self, reference: str) -> str | None:
        question = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{reference}^{{commit}}")
        return await self.run(*question, fine=(0, 1)) or None

    async def tip(self, branch: str) -> str | None:
        """By its exact name, where `commit` would read `main~1` as a way back."""
        listed = await self.run("for-each-ref", "--format=%(objectname) %(refname)", f"refs/heads/{branch}")
        tips = (line.split(" ", 1) for line in listed.split("\n") if line)
        return next((commit for commit, name in tips if name == f"refs/heads/{branch}"), None)

    async def tree(self, commit: str | None) -> str:
        """Of no commit, the empty one."""
        if commit is None:
            return await self.run("mktree", stdin="")
        return await self.run("rev-parse", "--verify", f"{commit}^{{tree}}")

    async def branch(self) -> str | None:
        name = await self.run("symbolic-ref", "--quiet", "HEAD", fine=(0, 1))
        return name.removeprefix("refs/heads/") or None

    async def branches(self) -> set[str]:
        return set((await self.run("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")).split())

    async def contains(self, commit: str, ancestor: str) -> bool:
        return await self.succeeds("merge-base", "--is-ancestor", ancestor, commit)

    async def differences(self, before: str, after: str) -> dict[str, str]:
        """From each path to `A`, `D`, `M` or `T`."""
        words = await self.paths("diff-tree", "-r", "-z", "--no-renames", "--name-status", before, after)
        return dict(zip(words[1::2], words[::2], strict=True))

    async def uncommitted(self) -> list[str]:
        """Spelt out, because the user's settings may hide new files and changed submodules."""
        everything = ("--untracked-files=all", "--ignore-submodules=untracked", "--no-renames")
        return [line[3:] for line in await self.paths("status", "--porcelain", "-z", *everything)]

    async def conflicts(self) -> list[str]:
        return sorted({line.split("\t", 1)[1] for line in await self.paths("ls-files", "-z", "--unmerged")})

    async def gitlinks(self) -> list[str]:
        """Where the index holds another repository's commit in place of files."""
        entries = await self.paths("ls-files", "-z", "--stage")
        return [entry.split("\t", 1)[1] for entry in entries if entry.startswith("160000")]

    async def submodules(self) -> dict[str, str]:
        """From each path that .gitmodules names to its section there."""
        question = ("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
        entries = (entry.partition("\n") for entry in await self.paths(*question, fine=(0, 1)))
        return {path: key.removesuffix(".path") for key, _, path in entries}

    async def checkouts(self) -> dict[str, str | None]:
        """From the path of each to the branch that it has checked out."""
        found: dict[str, str | None] = {}
        for entry in (await self.run("worktree", "list", "--porcelain")).split("\n\n"):
            fields = dict(line.partition(" ")[::2] for line in entry.split("\n"))
            if "bare" not in fields:
                found[fields["worktree"]] = fields.get("branch", "").removeprefix("refs/heads/") or None
        return found

    async def file(self, name: str) -> trio.Path:
        """One of git's own, for this checkout."""
        return trio.Path(self.directory, await self.run("rev-parse", "--git-path", name))

    async def under_way(self) -> str | None:
        """As in "a merge"."""
        folder = trio.Path(await self.run("rev-parse", "--absolute-git-dir"))
        for name, what in _UNDER_WAY.items():
            if await (folder / name).exists():
                return what
        return None

    async def await_unlocked(self, *names: str, within: float = _TIME_TO_UNLOCK) -> None:
        """An editor holds a lock for a moment. One that stays is never removed, since it may be in use."""
        for name in names:
            lock = await self.file(f"{name}.lock")
            with trio.move_on_after(within) as waiting:
                while await lock.exists():  # noqa: ASYNC110
                    await trio.sleep(0.05)
            if waiting.cancelled_caught:
                raise GitError(f"{lock} is in the way. If no git is running there, delete that file.")

    async def _run(
        self, arguments: tuple[str, ...], stdin: str | None, fine: tuple[int, ...]
    ) -> commands.Output:
        """While any git adds a worktree, its `commondir` is empty for a moment, and others die on it."""
        give_up_at = trio.current_time() + _TIME_TO_UNLOCK
        while (done := await self._run_once(arguments, stdin)).code not in fine:
            died_on_it = done.code == 128 and "/commondir" in done.error  # a hook's refusal has another code
            if not died_on_it or trio.current_time() > give_up_at:
                said = one_line(done.error or done.out, 400)
                raise GitError(f"git says: {said or f'exit code {done.code}'}")
            await trio.sleep(0.05)
        return done

    async def _run_once(self, arguments: tuple[str, ...], stdin: str | None) -> commands.Output:
        done = await commands.run(
            self.command(*arguments),
            within=_PATIENCE,
            env=umask.without(self.env),
            stdin=None if stdin is None else stdin.encode(errors="surrogateescape"),
            umask=umask.of(self.env),
            errors="surrogateescape",
            grace=_TIME_TO_UNLOCK,
        )
        if done is None:
            raise GitError(f"git did not finish within {_PATIENCE}s.")
        return done
