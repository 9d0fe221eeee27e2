"""Rewrites what earlier releases stored in the present formats, when the daemon starts.

Earlier releases kept what they knew of git in four places. All of it now goes into one kind of record, the
`Change` of store/changes.py, whose id sessions, runs and tasks hold.

    what was stored                          what it becomes
    the file beside a worktree, version 1    a Change for that worktree
    a run's record, version 1 or 2           version 3, which holds the id of its Change
    a plan's branch, in the table `trunks`   a Change for that branch
    a task, version 1                        version 2, which holds that id and the commits that it landed
    an unfinished landing, in `landings`     a note in its Change, so that the daemon asks git how it ended
    a session's launch settings, version 1   version 2, which holds the text of every file of settings

Before this runs, store/migrations.py has brought the schema up to date, and sessions that the database had
lost have been rebuilt. This also restores a lost Change, from the file beside its worktree.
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
            if outdated := store.changes.containing(change.worktree):
                store.changes.update(outdated, worktree=None)
            store.changes.save(change)
        # Only the first release's worktrees, which had no ids, come with `branch_existed` set.
        link_sessions(store, [each for each in found if each.branch_existed])
        for stored in store.runs.unfinished():
            upgrade_run(store, load(stored, dict[str, Any]))
        upgrade_tasks(store)
        upgrade_landings(store)
