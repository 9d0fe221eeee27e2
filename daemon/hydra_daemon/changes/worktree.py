"""Changing a worktree of Hydra's: committing its work, holding it to a commit, and bringing it up to date.

Each step may be cut off and done again. Whatever one takes out of the worktree is first kept under a ref.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from hydra_daemon.base.config import Config
from hydra_daemon.base.text import some_of
from hydra_daemon.changes import spans
from hydra_daemon.changes.environment import isolated
from hydra_daemon.changes.files import Files, keep_under, spare_index
from hydra_daemon.changes.git import GITLINK, Git, GitError
from hydra_daemon.changes.hooks import CommitRefused, Hooks, MessageRefused
from hydra_daemon.changes.preparing import copy_hooks, copy_submodules, secrets_in
from hydra_daemon.changes.repository import require_branch
from hydra_daemon.changes.surroundings import Surroundings
from hydra_daemon.host.checks import marked
from hydra_daemon.store.changes import Change, ChangeStore, Span
from hydra_shell.files import open_regular

_MARKER = re.compile(rb"(<{7}|>{7}) ")


def ref_of(owner: str, what: str) -> str:
    """`what` is `work`, `set-aside` or `leftovers`."""
    return f"refs/hydra/{owner}/{what}"


def inventory_of(worktree: str) -> Path:
    return Path(f"{worktree}.litter")


class Worktree:
    def __init__(
        self,
        change: Change,
        changes: ChangeStore,
        env: Mapping[str, str],
        config: Config,
        run: str | None = None,
    ) -> None:
        """Its refs and its processes are those of the `run` that works in it, if one does."""
        assert change.worktree and change.branch
        self.change, self._changes, self._env, self._config = change, changes, env, config
        self._branch, self._mark, self._owner = change.branch, run or change.id, run or change.worktree_name
        self.git = Git.at_root(change.worktree, marked(env, run) if run else env)
        self.files = Files(self.git, inventory_of(change.worktree), change.repository.root)
        self.surroundings = Surroundings(change, changes, self.files)

    async def hooks(self) -> Hooks:
        if users := await self.surroundings.users():  # An agent's `git clean` must not switch them off.
            await copy_hooks(users, self.files.root)
        env = await isolated(self._env, self.change.repository, self.files.root, self.change.setup)
        secrets = await secrets_in(self.files.root, self.files.inventory.private)
        return Hooks(self.git, env, self._mark, self._config, secrets)

    async def tree(self) -> str:
        """Returns the work as it stands."""
        return await self.files.tree(await self.base())

    async def way_to(self, directory: str) -> str:
        return f"{await trio.Path(directory).resolve()}/".removeprefix(f"{self.files.root}/")

    async def is_changed_since(self, commit: str) -> bool:
        return await self.tree() != await self.git.tree(commit)

    # Committing

    async def commit(
        self, messages: Sequence[str], conflicted: Sequence[str] = (), *, is_guarded: bool = True
    ) -> str:
        """Commits on the branch, after the agent's own commits, with the first acceptable message.

        `conflicted` are files that must hold no markers, even if the agent has committed them.
        """
        git, head = self.git, await self._return_to_branch()
        await self.surroundings.guard_plan_branch(head, ref_of(self._owner, "set-aside"))
        if is_guarded:
            await self.surroundings.guard_stash(self._work)
        await self._require_committable(conflicted)
        await git.await_unlocked("index")
        await self._note_new_base(head)
        base, merging = await self.base(), await git.commit("MERGE_HEAD")
        tree, parents = await self.files.stage(git, base), [head, merging]
        if head != self.change.head:
            by_setup = self.files.inventory.files.keys() | self.files.inventory.rewritten
            undone = (await git.differences(base, head)).keys() - await git.differences(base, tree)
            self.files.note_taken_out(undone & by_setup)
        if (merging and not await git.contains(head, merging)) or tree != await git.tree(head):
            hooks = await self.hooks()
            present = await hooks.among("pre-commit", "post-commit")
            if "pre-commit" in present:
                if refusal := await hooks.run("pre-commit"):
                    raise CommitRefused(refusal)
                tree = await self.files.stage(git, base)  # A hook may format the files, or stage too much.
            head = await (await git.with_identity()).commit_tree(
                tree, parents, await hooks.accepted(messages)
            )
            await git.run("update-ref", "-m", "hydra: the work", "HEAD", head)
            if "post-commit" in present:
                await hooks.run("post-commit")
        if merging:
            await git.run("merge", "--quit")
        return self._taken(head)

    async def keep_unfinished(self, messages: Sequence[str]) -> tuple[str, bool]:
        """Commits past only the message hook, since nobody is left to satisfy another.

        Half of a merge is set aside. Work for which no message is accepted is kept under a ref. Returns the
        commit, and whether it is a new one.
        """
        with suppress(CommitRefused):
            await self.surroundings.guard_stash(self._work)
        git, tree = await self.git.with_identity(), await self.tree()
        if await git.under_way():
            kept = await git.commit_tree(tree, [await self.head()], messages[0])
            await keep_under(git, ref_of(self._owner, "set-aside"), kept)
            return await git.run("rev-parse", f"refs/heads/{self._branch}"), False
        if tree == await git.tree(head := await self._return_to_branch()):
            return self._taken(head), False
        try:
            commit = await git.commit_tree(tree, [head], await (await self.hooks()).accepted(messages))
        except MessageRefused:
            commit = await git.commit_tree(tree, [head], messages[0])
            await git.run("update-ref", ref_of(self._owner, "work"), commit)
            return commit, True
        await git.run("update-ref", "-m", "hydra: unfinished", "HEAD", commit)
        await git.run("reset", "--quiet", fine=(0, 128))  # A stale lock must not lose the commit.
        return self._taken(commit), True

    async def reopen(self, unfinished: str) -> None:
        """Takes that commit back and leaves its files, so that they have to pass the hooks after all."""
        if await self.git.commit("HEAD") == unfinished and not await self.git.under_way():
            await self.git.run("reset", "--quiet", "--soft", "HEAD^")
            self._taken(await self.git.run("rev-parse", "HEAD"))

    async def hold_to(self, commit: str, *, new_files_are_work: bool) -> None:
        """Makes the files and the branch those of `commit`, and sets aside whatever differed."""
        git = self.git
        head, tip = await git.commit("HEAD"), await git.tip(self._branch)
        async with spare_index(git, copy=True) as staged:
            tree = await self.files.stage(staged, await self.base())
            undoing, moved = await git.differences(tree, commit), head != commit or tip != commit
            if not (undoing or moved or await git.branch() != self._branch):
                return
            is_work = moved or any(new_files_are_work or each.kind != "D" for each in undoing.values())
            await git.await_unlocked("index")
            parents = [kept := await self.head(), None if tip == head else tip]
            if parents[1] or tree != await git.tree(kept):
                kept = await git.as_hydra().commit_tree(
                    tree, parents, "Changes that were not checked and approved"
                )
            await keep_under(git, ref_of(self._owner, "set-aside" if is_work else "leftovers"), kept)
            await self.files.write(staged, undoing)
        if await git.under_way() == "a rebase":
            await git.run("rebase", "--quit")
        await self._put_branch_at(commit)
        await git.run("reset", "--quiet")

    async def catch_up(self, into: str) -> tuple[str, list[str]]:
        """Begins a merge, which the next commit ends. Returns the new base, and the files that conflict."""
        git, tip = self.git, await require_branch(self.git, into)
        if merging := await git.commit("MERGE_HEAD"):
            return merging, await git.conflicts()
        head = await self._return_to_branch()
        await git.await_unlocked("index")
        tree = await self.files.stage(git, await self.base())
        work = await git.as_hydra().commit_tree(tree, [head], "The work before it was brought up to date")
        whole = await spans.span_of(git, self.change, work)
        [span, *_] = await spans.pending(git, self.change, [whole], into, tip)
        if span.base == tip:
            return tip, []
        await git.run("update-ref", ref := ref_of(self._owner, "work"), work)
        merged = await spans.apply(git, Span(span.base, work), tip, as_ours=True)
        self.change = self._changes.update(self.change, updates=(*self.change.updates, tip))
        await self.files.write(git, differences := await git.differences(tree, merged.tree))
        removals = (f"0 {'0' * len(tip)}\t{path}" for path in merged.conflicts)
        await git.paths("update-index", "-z", "--index-info", given=[*removals, *merged.entries])
        has_new_submodule = any(each.new.startswith(GITLINK) for each in differences.values())
        if has_new_submodule and (users := await self.surroundings.users()):
            await copy_submodules(users, git)
        await self._begin_merge(tip)
        await git.run("update-ref", "-d", ref)
        return tip, merged.conflicts

    # Its branch

    async def _require_committable(self, conflicted: Sequence[str]) -> None:
        git = self.git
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

    async def _note_new_base(self, head: str) -> None:
        """If the agent has merged its target or rebased onto it, what it took in is a base from now on."""
        taken, target = self.change.head, self.change.target
        if not (taken and target) or head == taken or (tip := await self.git.tip(target)) is None:
            return
        shared = await self.git.run("merge-base", tip, head, fine=(0, 1))
        if shared and not await self.git.contains(taken, shared):
            self.change = self._changes.update(self.change, updates=(*self.change.updates, shared))

    async def _work(self) -> Span:
        return Span(await self.base(), await self.tree())

    async def base(self) -> str:
        merging = await self.git.commit("MERGE_HEAD") if self.change.updates else None
        return merging or (await spans.span_of(self.git, self.change, "HEAD")).base

    async def head(self) -> str:
        """Returns HEAD or, if an agent has committed a private file, the last commit that Hydra took."""
        head, taken = await self.git.run("rev-parse", "HEAD"), self.change.head or self.change.base
        files = self.files
        if taken in (head, None) or not files.inventory.private:
            return head
        commits = await self.git.output("rev-list", head, "--not", str(taken), *self.change.updates, "--")
        listing = (
            "diff-tree",
            "--stdin",
            "-r",
            "-c",
            "-z",
            "--name-only",
            "--no-commit-id",
            "--diff-filter=A",
        )
        added = (await self.git.output(*listing, stdin=commits)).split("\0")
        return (
            str(taken)
            if any(
                files.inventory.is_private(e) or files.inventory.is_duplicate(files.root, e) for e in added
            )
            else head
        )

    async def _return_to_branch(self) -> str:
        """The agent may have made a branch of its own. The work is where HEAD is, which is returned."""
        git = self.git
        if (what := await git.under_way()) not in (None, "a merge"):
            raise CommitRefused(f"There is {what} under way. Finish it or abort it.")
        head, clean = await git.run("rev-parse", "HEAD"), await self.head()
        if clean != head and (base := await self.base()) in self.change.updates:
            await self._begin_merge(base)
        if (
            await git.branch() != self._branch
            and (tip := await git.tip(self._branch))
            and not await git.contains(head, tip)
        ):
            await keep_under(git, ref_of(self._owner, "set-aside"), tip)
        if clean != head or await git.branch() != self._branch:
            await self._put_branch_at(clean)
        return clean

    async def _put_branch_at(self, commit: str) -> None:
        await self.git.run("update-ref", "-m", "hydra: the work", f"refs/heads/{self._branch}", commit)
        await self.git.run("symbolic-ref", "HEAD", f"refs/heads/{self._branch}")

    async def _begin_merge(self, commit: str) -> None:
        """git keeps this in a file even beside a reftable, and `update-ref` refuses to write it."""
        try:
            await (await self.git.file("MERGE_HEAD")).write_text(f"{commit}\n")
        except OSError as error:
            raise GitError(f"Cannot begin a merge in {self.git.directory}: {error.strerror}.") from None

    def _taken(self, commit: str) -> str:
        self.change = self._changes.update(self.change, head=commit)
        return commit


async def _untouched(git: Git, conflicts: list[str]) -> list[str]:
    """git leaves one side in a file that it cannot mark, and to commit that unchanged would be to pick it."""
    found = []
    for path in conflicts:
        with suppress(OSError):
            merged_at = (await (await git.file("MERGE_HEAD")).stat()).st_mtime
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
