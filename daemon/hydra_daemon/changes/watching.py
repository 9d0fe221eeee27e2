"""Noticing what an agent does outside its worktree: to the stash, a plan's branch or the user's checkout."""

import re

import trio

from hydra_daemon.base.text import some_of
from hydra_daemon.changes.git import Git
from hydra_daemon.changes.inventory import Inventory, stamp
from hydra_daemon.store.changes import Change, ChangeStore

_ENTRIES_WATCHED = 10
_PATCH = ("-p", "-U0", "--binary", "--no-renames")

Edits = set[tuple[str, str]]
"""Each line that a patch adds or removes, with the heading of its file."""


# The stash, which all worktrees of a repository share


async def stash_of(git: Git) -> dict[str, str]:
    """Returns the message of each entry by its commit, newest first."""
    if not await git.commit("refs/stash"):
        return {}
    entries = await git.lines("log", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--")
    return dict(each.partition(" ")[::2] for each in entries)


def branch_of(entry_message: str) -> str | None:
    found = re.match(r"(?:WIP on|On) ([^:]+):", entry_message)
    return found[1] if found else None


async def guard_stash(
    git: Git, users: Git | None, known: dict[str, str], base: str, tree: str
) -> tuple[list[str], list[str]]:
    """Sees that none of the user's `known` entries is lost, and forgets those that have gone.

    Returns a sentence for each that the work has taken in, and one for each that has merely gone.
    """
    present, taken, gone = await stash_of(git), [], []
    watched = [*list(present)[:_ENTRIES_WATCHED], *(known.keys() - present.keys())]
    entries = [each for each in watched if each in known and await git.commit(each)]
    work = await _edits(git, "diff-tree", "-r", base, tree) if entries else set()
    for entry in entries:
        edits, name = await _edits(git, "diff-tree", "-r", f"{entry}^", entry), repr(known[entry])
        if untracked := await git.commit(f"{entry}^3"):
            edits |= await _edits(git, "diff-tree", "-r", "--root", "--no-commit-id", untracked)
        if _is_mostly_in(edits, work):
            if entry not in present:
                await git.as_hydra().run("stash", "store", "--message", known[entry], entry)
            files = some_of(sorted({heading.rpartition(" b/")[2] for heading, _ in edits}))
            taken.append(
                f"The changes of the user's stash entry {name} are in {files}. It is still in their stash."
            )
        elif entry not in present:
            del known[entry]
            if users and _is_mostly_in(edits, await _edits(users, "diff-index", f"{entry}^")):
                continue  # The user has taken it back.
            await git.run("update-ref", ref := f"refs/hydra/stash/{entry[:12]}", entry)
            gone.append(
                f"The stash entry {name} went during the run. If not by your hand: `git stash apply {ref}`."
            )
    return taken, gone


async def _edits(git: Git, *command: str) -> Edits:
    found, heading = set(), ""
    for line in await git.lines(*command, *_PATCH, "--"):
        if line.startswith("diff --git "):
            heading = line
        elif not line.startswith(("index ", "@@ ", "--- ", "+++ ", "\\ ")):
            found.add((heading, line))
    return found


def _is_mostly_in(edits: Edits, others: Edits) -> bool:
    """An agent may have edited some of those lines since. Two edits of one line share only its removal."""
    added = {each for each in edits if not each[1].startswith("-")} or edits
    return 2 * len(added & others) > len(added)


# A plan's branch


def plan_on(changes: ChangeStore, change: Change, branch: str | None) -> Change | None:
    """Returns the change of the plan whose branch that is, in the repository of `change`."""
    plans = (each for each in changes.plan_branches() if each.ready and each.branch == branch)
    alike = (each for each in plans if each.repository.git_dir == change.repository.git_dir)
    return min(
        alike, key=lambda each: each.branch_existed, default=None
    )  # Others may name the maker's branch.


async def on_foreign_commits(git: Git, plan: Change, tip: str) -> str | None:
    """Says what has happened to a branch that only Hydra is meant to move."""
    if plan.branch_existed or tip == plan.head or not (plan.head and await git.commit(plan.head)):
        return None
    if commits := await git.subjects(tip, f"^{plan.head}"):
        return f"{plan.branch} has commits that Hydra neither made nor checked: {some_of(commits, 5)}."
    return f"{plan.branch} was moved back, from {plan.head[:12]} to {tip[:12]}."


async def commits_made_in(git: Git) -> set[str]:
    """Returns those that the reflog of that worktree knows as its own."""
    entries = (
        each.split(" ", 1)
        for each in await git.lines("log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--")
    )
    return {commit for commit, what in entries if what.startswith(("commit", "cherry-pick", "revert"))}


# The user's checkout


async def uncommitted_stamps(users: Git) -> dict[str, str]:
    paths = await users.uncommitted()
    return await trio.to_thread.run_sync(lambda: {each: stamp(users.directory, each) for each in paths})


async def changed_in(users: Git, worktree: Git, inventory: Inventory, *, is_empty: bool) -> list[str]:
    """Returns the files of the user's checkout that an agent may have changed in place of its own.

    Users commit all the time, so a commit counts only beside empty work, or if the worktree made it.
    """
    changed = {
        path
        for path, now in (await uncommitted_stamps(users)).items()
        if inventory.users_files.get(path) != now
    }
    before, head = inventory.users_head, await users.commit("HEAD")
    if before and head and head != before and await users.branch() == inventory.users_branch:
        moved_by = await users.run(
            "log", "--walk-reflogs", "-n1", "--format=%gs", "HEAD", "--", fine=(0, 128)
        )
        if (is_empty and moved_by.startswith("commit")) or head in await commits_made_in(worktree):
            changed |= (await users.differences(before, head)).keys()
    return sorted(changed)
