"""Changing a worktree of Hydra's: committing its work, and bringing it back to a commit.

Each step may be cut off and done again. Whatever one takes out of the worktree is first kept under a ref.
"""

import math
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from hydra_daemon.base.config import Config
from hydra_daemon.base.text import last_lines, some_of
from hydra_daemon.errors import HydraError
from hydra_daemon.host.checks import run_check
from hydra_daemon.host.git import Git
from hydra_daemon.worktrees.snapshots import Files, commit_tree, keep_under
from hydra_shell.files import open_regular

_MARKER = re.compile(rb"(<{7}|>{7}) ")


class CommitRefused(HydraError):
    """The author can mend it."""


@dataclass(frozen=True, slots=True)
class Shelves:
    """The refs for what is taken out of a worktree."""

    set_aside: str
    leftovers: str


@dataclass(frozen=True, slots=True)
class Workbench:
    files: Files
    branch: str
    shelves: Shelves
    owner: str
    """Whose mark the hooks carry."""

    @property
    def _git(self) -> Git:
        return self.files.git

    async def commit(self, message: str, config: Config, conflicted: Sequence[str] = ()) -> str:
        """On the branch, on top of the agent's own commits, and past the repository's hooks.

        `conflicted` are files that must hold no markers, even if the agent has committed them.
        """
        await self._require_committable(conflicted)
        await self._return_to_branch()
        await self._git.await_unlocked("index")
        await self.files.stage(self._git)
        is_merging = await self._git.commit("MERGE_HEAD")
        if is_merging or await self._git.run("write-tree") != await self._git.tree("HEAD"):
            git = await self._git.with_identity()
            command = shlex.join(
                git.command("commit", "--quiet", "--cleanup=whitespace", "--message", message)
            )
            done = await run_check(command, owner=self.owner, cwd=git.directory, env=git.env, config=config)
            if not done.passed:
                raise CommitRefused(f"`git commit` {done.result}:\n{last_lines(done.output, 40)}")
        return await self._git.run("rev-parse", "HEAD")

    async def keep_unfinished(self, message: str) -> str:
        """Past no hook, since nobody is left to satisfy one. Returns the tip of the branch."""
        if await self._git.under_way():  # half of a merge does not belong on the branch
            await keep_under(self._git, self.shelves.set_aside, await self.files.snapshot(message), message)
        else:
            await self._return_to_branch()
            await self._git.run(
                "update-ref", "-m", "hydra: unfinished", "HEAD", await self.files.snapshot(message)
            )
            await self._git.run("reset", "--quiet", fine=(0, 128))  # a stale lock must not lose the commit
        return await self._git.run("rev-parse", f"refs/heads/{self.branch}")

    async def reopen(self, unfinished: str) -> None:
        """Takes that commit back and leaves its files, so that they have to pass the hooks after all."""
        if await self._git.commit("HEAD") == unfinished and not await self._git.under_way():
            await self._git.run("reset", "--quiet", "--soft", "HEAD^")

    async def hold_to(self, commit: str, *, new_files_are_work: bool) -> bool:
        """Makes the files and the branch those of `commit`. Returns whether work had to be set aside."""
        git = self._git
        head, tip = await git.commit("HEAD"), await git.tip(self.branch)
        async with self.files.staged() as staged:
            tree = await staged.run("write-tree")
            changes = await git.differences(commit, tree)
            moved = head != commit or tip != commit
            if not (changes or moved or await git.branch() != self.branch):
                return False
            is_work = moved or any(new_files_are_work or kind != "A" for kind in changes.values())
            await git.await_unlocked("index")
            message = "Changes that were not checked and approved"
            unchanged = head and head == tip and tree == await git.tree(head)
            kept = head if head and unchanged else await commit_tree(git, tree, [head, tip], message)
            await keep_under(
                git, self.shelves.set_aside if is_work else self.shelves.leftovers, kept, message
            )
            await staged.run("read-tree", "--reset", "-u", commit)
        if await git.under_way() == "a rebase":
            await git.run("rebase", "--quit")
        await self._put_branch_at(commit)
        await git.run("reset", "--quiet")
        return is_work

    async def bring_in(self, commit: str) -> list[str]:
        """Begins a merge, which the next commit ends. Returns the files that conflict."""
        git = await self._git.with_identity()
        if not (await git.commit("MERGE_HEAD") or await git.contains("HEAD", commit)):
            await git.await_unlocked("index")
            options = ("-c", f"branch.{self.branch}.mergeOptions=")
            await git.run(*options, "merge", "--quiet", "--no-ff", "--no-commit", commit, fine=(0, 1))
        return await git.conflicts()

    async def _require_committable(self, conflicted: Sequence[str]) -> None:
        git = self._git
        if (what := await git.under_way()) not in (None, "a merge"):
            raise CommitRefused(f"There is {what} under way. Finish it or abort it.")
        conflicts = await git.conflicts()
        if marked := await trio.to_thread.run_sync(
            _with_markers, git.directory, sorted({*conflicts, *conflicted})
        ):
            raise CommitRefused(f"There are still conflict markers in {some_of(marked)}.")
        if untouched := await _untouched(git, conflicts):
            raise CommitRefused(
                f"The conflict in {some_of(untouched)} has no markers, and nobody has settled it. Write or"
                " delete the file, or `git add` it as it is."
            )
        if nested := [path for path in await self.files.untracked() if path.endswith("/")]:
            raise CommitRefused(
                f"{some_of(nested)} is a git repository of its own, whose files a commit would leave out."
                " Remove its .git, or name it in .gitignore."
            )
        if changed := await self.files.repositories_with_work():
            raise CommitRefused(
                f"The submodule or inner repository {some_of(changed)} has files or commits that a commit of"
                " this repository cannot hold. Move them out of it, or undo them and say what is needed."
            )

    async def _return_to_branch(self) -> None:
        """The agent may have made a branch of its own. The work is where HEAD is."""
        if await self._git.branch() != self.branch:
            head, tip = await self._git.run("rev-parse", "HEAD"), await self._git.tip(self.branch)
            if tip and not await self._git.contains(head, tip):
                await keep_under(self._git, self.shelves.set_aside, tip, "Commits that the agent left behind")
            await self._put_branch_at(head)

    async def _put_branch_at(self, commit: str) -> None:
        await self._git.run("update-ref", "-m", "hydra: the work", f"refs/heads/{self.branch}", commit)
        await self._git.run("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")


async def _untouched(git: Git, conflicts: list[str]) -> list[str]:
    """Since the merge. git leaves one side in such a file, and to commit that would be to pick it."""
    found, merged_at = [], math.inf
    with suppress(OSError):
        merged_at = (await (await git.file("MERGE_HEAD")).stat()).st_mtime if conflicts else 0
    for path in conflicts:
        with suppress(OSError):
            if (await trio.Path(git.directory, path).lstat()).st_mtime <= merged_at:
                found.append(path)
    return found


def _with_markers(root: str, paths: list[str]) -> list[str]:
    def has_markers(path: str) -> bool:
        try:
            with open_regular(Path(root, path)) as file:
                return any(map(_MARKER.match, file))
        except OSError:
            return False

    return [path for path in paths if has_markers(path)]
