"""Rewrites what earlier releases stored, before anything else reads it.

    what was stored                  what it becomes
    launch settings, version 1       version 2, which holds the text of every file of settings
    a worktree's file, version 1     a change with that worktree
    a run's record, version 1 or 2   version 3, which holds its change's id
    a row of `trunks`                a change for that plan's branch
    a task, version 1                version 2, which holds that id and the span that it landed
    a row of `landings`              a checkout for the gate to clear away, and a candidate

The schema itself is brought up to date before this, by store/migrations.py. A worktree's file in the present
version brings back a change that the database has lost. The `trunks` table held plans' branches, and the
`landings` table held the landings that were under way.
"""

from pathlib import Path
from typing import Any

from hydra_daemon.store.database import load
from hydra_daemon.store.store import Store
from hydra_daemon.upgrading.runs import upgrade_run
from hydra_daemon.upgrading.sessions import upgrade_sessions
from hydra_daemon.upgrading.tasks import upgrade_tasks
from hydra_daemon.upgrading.worktrees import link_sessions, unstored_changes, upgrade_landings


async def upgrade(store: Store, sessions: Path) -> None:
    """Rewrites every old record, in one transaction. `sessions` holds the sessions' directories.

    It writes nothing if there is nothing to rewrite, so that a daemon can start on a full disk.
    """
    found = [change async for change in unstored_changes(store)]
    with store.transaction():
        upgrade_sessions(store, sessions)
        for change in found:
            # A path has one change, and the file beside the worktree says which.
            if outdated := store.changes.holding(change.worktree):
                store.changes.update(outdated, worktree=None)
            store.changes.save(change)
        link_sessions(store, [each for each in found if each.branch_existed])
        for stored in store.runs.unfinished():
            upgrade_run(store, load(stored, dict[str, Any]))
        upgrade_tasks(store)
        upgrade_landings(store)
