"""Noticing what an agent does outside its worktree: to the stash, a plan's branch or the user's checkout."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from hydra_daemon.base.text import some_of
from hydra_daemon.changes import stash
from hydra_daemon.changes.files import Files, keep_under
from hydra_daemon.changes.git import Git
from hydra_daemon.changes.hooks import CommitRefused
from hydra_daemon.changes.inventory import stamp
from hydra_daemon.store.changes import Change, ChangeStore, Span


@dataclass(frozen=True, slots=True)
class Surroundings:
    change: Change
    changes: ChangeStore
    files: Files

    async def users(self) -> Git | None:
        """Returns the user's checkout, if it is there."""
        root = self.change.repository.root
        return git if root and await (git := Git.at_root(root, self.files.git.env)).is_there() else None

    async def record(self, *, is_first: bool = False) -> None:
        """Records the stash and the user's checkout as they stand before the agents begin."""
        inventory, present = self.files.inventory, await stash.read(self.files.git)
        # An entry that has its branch's name, and is older than the worktree, is not its agent's.
        alike = stash.made_on(self.change.branch, present if is_first else inventory.stash)
        inventory.stash = self._users_entries(present) | alike
        if users := await self.users():
            inventory.users_files = await _uncommitted_stamps(users)
            inventory.users_head, inventory.users_branch = await users.commit("HEAD"), await users.branch()
        self.files.save_inventory()
        self.changes.update(self.change, notes=())

    async def guard_stash(self, work: Callable[[], Awaitable[Span]]) -> None:
        """Raises if the work has something of the user's stash, or the stash has something of the work."""
        git, known = self.files.git, self.files.inventory.stash
        if not ((present := await stash.read(git)) or known):
            return
        known |= self._users_entries(present)
        taken, gone = await stash.guard(git, await self.users(), self.files.inventory, present, await work())
        self.files.save_inventory()
        for note in gone:
            self.changes.add_note(self.change, note)
        if taken:
            raise CommitRefused(
                f"{taken[0]} All worktrees share one stash. Undo those changes here, by editing the files."
            )
        if own := [each for each in stash.made_on(self.change.branch, present) if each not in known]:
            raise CommitRefused(
                "Some of the work is still in the stash, where no commit has it. Take it back with"
                f" `git stash pop stash@{{{list(present).index(own[0])}}}` (the entry"
                f" {present[own[0]]!r}), or drop it."
            )

    async def guard_plan_branch(self, head: str, set_aside: str) -> None:
        """Takes the agent's own commits off its plan's branch, where they would have passed no check."""
        git, plan = self.files.git, self.changes.plan_on(self.change, self.change.target)
        if plan is None or plan.branch_existed or not (plan.branch and plan.head):
            return
        tip = await git.tip(plan.branch) or plan.head
        added = set(await git.lines("rev-list", tip, f"^{plan.head}", "--") if tip != plan.head else ())
        if not added or added - await self._own_commits() or plan.branch in (await git.checkouts()).values():
            return
        what = f"committed on {plan.branch} ({some_of(await git.subjects(tip, f'^{plan.head}'), 5)})"
        if not (is_work := await git.contains(head, tip)):
            await keep_under(git, set_aside, tip)
        self.changes.add_note(self.change, f"Its agent {what}, and Hydra moved that branch back.")
        await git.run("update-ref", "-m", "hydra: moved back", f"refs/heads/{plan.branch}", plan.head, tip)
        if not is_work:
            raise CommitRefused(
                f"You {what}, which only Hydra may do. That is undone: make those changes here."
            )

    async def changed_in_users_checkout(self, *, is_empty: bool) -> list[str]:
        """Returns the files that an agent may have changed there in place of its own.

        Users commit all the time, so a commit counts only beside empty work, or if the worktree made it.
        """
        inventory, users = self.files.inventory, await self.users()
        if users is None or (before := inventory.users_head) is None:
            return []
        stamps = await _uncommitted_stamps(users)
        changed = {path for path, now in stamps.items() if inventory.users_files.get(path) != now}
        head = await users.commit("HEAD")
        if head and head != before and await users.branch() == inventory.users_branch:
            is_committed_there = any(
                how.startswith("commit") for _, how in await users.reflog("HEAD", most=1)
            )
            if (is_empty and is_committed_there) or head in await self._own_commits():
                changed |= (await users.differences(before, head)).keys()
        return sorted(changed)

    def _users_entries(self, entries: stash.Entries) -> stash.Entries:
        """An entry that was made on one of Hydra's branches is an agent's, and comes and goes."""
        return stash.made_elsewhere({each.branch for each in self.changes.with_worktrees()}, entries)

    async def _own_commits(self) -> set[str]:
        entries = await self.files.git.reflog("HEAD")
        return {commit for commit, how in entries if how.startswith(("commit", "cherry-pick", "revert"))}


async def on_foreign_commits(git: Git, plan: Change, tip: str) -> str | None:
    """Says what has happened to a plan's branch, which only Hydra is meant to move."""
    if plan.branch_existed or tip == plan.head or not (plan.head and await git.commit(plan.head)):
        return None
    if commits := await git.subjects(tip, f"^{plan.head}"):
        return f"{plan.branch} has commits that Hydra neither made nor checked: {some_of(commits, 5)}."
    return f"{plan.branch} was moved back, from {plan.head[:12]} to {tip[:12]}."


async def _uncommitted_stamps(users: Git) -> dict[str, str]:
    paths = await users.uncommitted()
    return await trio.to_thread.run_sync(lambda: {each: stamp(users.directory, each) for each in paths})
