"""Brings a run's record from version 1 or 2 to version 3, which holds the id of its change.

Version 1 knew nothing of commits. Version 2 kept its repository and branch under `place`, and what concerned
its task under `assignment`. Below, `worktree_change` is the change of the worktree that the run works in, if
that is one of Hydra's.
"""

import json
from typing import Any

from msgspec.structs import replace

from hydra_daemon.base.names import to_valid_name
from hydra_daemon.runs.record import Record
from hydra_daemon.runs.views import brief
from hydra_daemon.store.changes import Change, Landing, Repository, Span, new_id
from hydra_daemon.store.database import dump, load
from hydra_daemon.store.store import Store
from hydra_daemon.upgrading.worktrees import existed_at


def upgrade_run(store: Store, old: dict[str, Any]) -> None:
    """Rewrites the record if it is an old one, and stores the run's brief if the run has ended."""
    if (version := old.get("version", 1)) < 3:
        place, assignment = old.get("place") or {}, old.get("assignment") or {}
        worktree_change = store.changes.containing(old["cwd"])
        if worktree_change and not _is_worktree_of(worktree_change, old):
            worktree_change = None
        old |= {"version": 3, "task": assignment.get("task"), "workspace": assignment.get("workspace")}
        if not old.get("name"):  # The first release gave runs no names.
            protocol = to_valid_name(old["state"]["plan"]["protocol"]["name"])
            old["name"] = f"{protocol[:50]}-{old['id'].removeprefix('r-')}"
            store.runs.hold_name(old["name"], old["id"])
        old["baseline"] = old.get("baseline") and old["baseline"] | {"tree": place.get("first_tree", "")}
        record = load(dump(old), Record)
        record = (
            _from_version_1(store, record, worktree_change)
            if version == 1
            else _from_version_2(store, record, worktree_change, place, assignment)
        )
        store.runs.save(record.id, record.seq, record)
    else:
        record = load(dump(old), Record)
    if record.ended_at:
        store.runs.mark_ended(brief(record))


def _is_worktree_of(change: Change, old: dict[str, Any]) -> bool:
    """Returns whether the run worked in this change's worktree, and not in an earlier one at that path."""
    if change.id == old.get("worktree_id"):
        return True
    return change.branch_existed and existed_at(change, old["started_at"])


def _was_made_for(change: Change, record: Record) -> bool:
    """Returns whether the worktree was made for the run. The first release did not record that."""
    if not change.branch_existed:
        return change.run == record.id
    return change.branch == record.branch and not record.given_owner


def _from_version_1(store: Store, record: Record, worktree_change: Change | None) -> Record:
    """Gives the record the environment for its check, and its worktree's change.

    A run that is under way in a worktree starts to commit its work, from the end of the present turn.
    """
    name = (record.branch or "").removeprefix("hydra/")
    if name and record.cwd.startswith(f"{store.changes.folder}/"):
        store.runs.hold_name(name, record.id)
    sessions = {row.id: launch for row, launch in store.sessions.all()} if not record.ended_at else {}
    launches = (sessions.get(each.session_id) for each in record.members.values())
    record = replace(
        record,
        check_env=record.check_env or next((json.loads(launch)["env"] for launch in launches if launch), {}),
    )
    if worktree_change is None:
        return replace(record, no_commit="an older Hydra began it")
    store.changes.update(
        worktree_change,
        run=record.id if _was_made_for(worktree_change, record) else worktree_change.run,
        holders=(*worktree_change.holders, record.id),
    )
    record, state = replace(record, change=worktree_change.id), record.state
    if record.ended_at or not state.plan.protocol.working_phase:
        return record
    untaken = state.actor is not None and state.plan.protocol.edits(state.phase)
    return replace(
        record, worktree=worktree_change.worktree, state=replace(state, tracks_work=True, untaken=untaken)
    )


def _from_version_2(
    store: Store,
    record: Record,
    worktree_change: Change | None,
    place: dict[str, Any],
    assignment: dict[str, Any],
) -> Record:
    """Moves what the record knew of git into a change, which is made if the run's worktree has none."""
    if worktree_change and _was_made_for(worktree_change, record):
        worktree_change = store.changes.update(
            worktree_change, run=record.id, workspace=record.workspace, check=record.state.plan.check
        )
    if not place:
        return record
    branch, commit = place["own_branch"], record.state.commit
    change = (worktree_change if branch else None) or Change(
        version=1,
        id=new_id(),
        name=record.name,
        repository=Repository(
            place["git_dir"],
            place["git_dir"].removesuffix("/.git") if branch else place["root"],
            place["inner"],
        ),
        base=record.base,
        branch=branch,
        target=assignment.get("into") or (record.landed.into if record.landed else None),
        run=record.id,
    )
    if change.run == record.id and record.base not in (None, change.base, change.head):
        change = replace(change, updates=(record.base,))  # The run had been brought up to date.
    elif change.run == record.id and record.baseline and not record.ended_at:
        record = replace(record, baseline=replace(record.baseline, commit=change.base))
    change = replace(change, holders=(*change.holders, record.id), head=commit or change.head)
    if (landed := record.landed) and commit and record.base:
        landing = Landing(
            (Span(record.base, commit),), landed.into, record.base, landed.commit, landed.at, record.id
        )
        change = replace(change, landings=(*change.landings, landing))
    return replace(record, change=store.changes.save(change).id, worktree=place["root"] if branch else None)
