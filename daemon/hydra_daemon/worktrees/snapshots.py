"""The files of a checkout as git objects. Nothing here touches its index, its files or its branches."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import trio

from hydra_daemon.base.text import some_of
from hydra_daemon.host.git import Git, GitError
from hydra_daemon.worktrees.litter import Litter

_MOST_NEW_FILES = 20_000


@dataclass(frozen=True, slots=True)
class Files:
    git: Git
    """At the root of the checkout."""
    litter: Litter

    async def untracked(self) -> list[str]:
        """Without litter and what git ignores. A repository inside this one ends in a slash."""
        return await self._untracked_in("")

    async def call_litter(self, beyond: str | None, but_for: Iterable[str] = ()) -> None:
        """Every untracked file that the commit `beyond` does not have."""
        listing = ("ls-tree", "-r", "-z", "--name-only", await self.git.tree(beyond))
        held = {*await self.git.paths(*listing), *but_for}
        for folder in ("", *await self._inner("")):
            await self.litter.add([path for path in await self._untracked_in(folder) if path not in held])

    async def repositories_with_work(self) -> list[str]:
        """Those inside this one that hold what no commit of this one can, or that nobody could fetch."""
        found = []
        for path in await self._inner(""):
            git = self._at(path)
            if (
                await git.run("status", "--porcelain", "--untracked-files=no")
                or await git.run("rev-list", "-n", "1", "HEAD", "--branches", "--not", "--remotes", "--")
                or await self._untracked_in(path)
                or (
                    await trio.Path(git.directory, ".git").is_dir()
                    and path not in await self.git.submodules()
                )
            ):
                found.append(path)
        return found

    def _at(self, path: str) -> Git:
        return Git.at_root(os.path.join(self.git.directory, path), self.git.env) if path else self.git

    async def _inner(self, folder: str) -> list[str]:
        paths = [os.path.join(folder, link) for link in await self._at(folder).gitlinks()]
        present = [path for path in paths if await self._at(path).is_there()]
        for path in list(present):
            present += await self._inner(path)
        return present

    async def _untracked_in(self, folder: str) -> list[str]:
        paths = await self._at(folder).paths("ls-files", "-z", "--others", "--exclude-standard")
        return await self.litter.sift([os.path.join(folder, path) for path in paths])

    async def stage(self, git: Git) -> None:
        """All of the work, into the index of `git`."""
        new = [path for path in await self.untracked() if not path.endswith("/")]
        if len(new) > _MOST_NEW_FILES:
            folders = some_of(sorted({path.partition("/")[0] for path in new}), 5)
            raise GitError(
                f"There are {len(new):,} new files, in {folders}. Name what is not work in .gitignore."
            )
        await git.run("add", "--update")
        await git.paths("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=new)

    @asynccontextmanager
    async def staged(self) -> AsyncIterator[Git]:
        """With an index of its own, which holds the files as they stand."""
        async with spare_index(self.git, copy=True) as git:
            await self.stage(git)
            yield git

    async def tree(self) -> str:
        async with self.staged() as git:
            return await git.run("write-tree")

    async def snapshot(self, message: str, earlier: str | None = None) -> str:
        """A commit of the files as they stand: `earlier` or HEAD if one will do, else one on top of HEAD."""
        tree, head = await self.tree(), await self.git.commit("HEAD")
        for commit in (earlier, head):
            if commit and await self.git.tree(commit) == tree:
                return commit
        return await commit_tree(self.git, tree, [head], message)


@asynccontextmanager
async def spare_index(git: Git, *, copy: bool) -> AsyncIterator[Git]:
    """A copy knows which files are unchanged, and which ignored ones were added by force."""
    try:
        with tempfile.TemporaryDirectory(prefix="hydra-index-") as folder:
            index = os.path.join(folder, "index")
            if copy:
                with suppress(FileNotFoundError):  # git goes by the index's own time, which copy2 keeps
                    await trio.to_thread.run_sync(shutil.copy2, await git.file("index"), index)
            yield git.with_env(GIT_INDEX_FILE=index)
    except OSError as error:
        raise GitError(f"Cannot write in {tempfile.gettempdir()}: {error.strerror}.") from None


async def commit_tree(git: Git, tree: str, parents: Iterable[str | None], message: str) -> str:
    """On no branch, and past no hook."""
    options = (word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent))
    return await (await git.with_identity()).run("commit-tree", *options, tree, stdin=f"{message}\n")


async def keep_under(git: Git, ref: str, commit: str, message: str) -> None:
    """What the ref held before stays within its reach."""
    before = await git.commit(ref)
    if before and not await git.contains(commit, before):
        commit = await commit_tree(git, await git.tree(commit), [commit, before], message)
    await git.run("update-ref", ref, commit)
