"""Asks git for the facts about a worktree that an earlier release did not record."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from hydra_daemon.changes.git import Git
from hydra_daemon.changes.inventory import Inventory
from hydra_daemon.changes.preparing import included_in
from hydra_daemon.changes.repository import git_of
from hydra_daemon.changes.worktree import inventory_of
from hydra_daemon.errors import HydraError
from hydra_daemon.store.changes import Change


async def with_facts_from_git(change: Change, env: Mapping[str, str], *, is_for_task: bool) -> Change:
    """Returns the change with its gaps filled in, as far as git answers.

    The first release recorded no base, target or user's checkout, so those are looked up. The files that were
    copied into the worktree are written to its inventory, so that they are never committed.
    """
    with suppress(HydraError):
        git = await git_of(change, env)
        if change.base is None:
            repository = replace(change.repository, root=next(iter(await git.checkouts()), None))
            base = await git.run("merge-base", "HEAD", f"refs/heads/{change.branch}", ok_codes=(0, 1, 128))
            change = replace(
                change, repository=repository, target=await git.branch(), base=base or None, head=base or None
            )
        elif is_for_task:
            # The recorded base may include an earlier attempt or a dependency, which has yet to land.
            merge_base = await git.run(
                "merge-base", change.base, f"refs/heads/{change.target}", ok_codes=(0, 1, 128)
            )
            change = replace(change, base=merge_base or change.base)
        if change.repository.root:
            inventory = Inventory.read(file := inventory_of(change.worktree or ""))
            inventory.private |= dict.fromkeys(
                await included_in(Git.at_root(change.repository.root, env)), ""
            )
            inventory.setup = change.setup
            inventory.write(file)
    return change
