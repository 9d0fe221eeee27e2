"""Brings a run's record from version 1 or 2 to version 3, which holds the id of its change."""

import json
from typing import Any

from msgspec.structs import replace

from hydra_daemon.base.names import as_a_name
from hydra_daemon.runs.record import Record
from hydra_daemon.runs.views import brief
from hydra_daemon.store.changes import Change, Landing, Repository, Span, new_id
from hydra_daemon.store.database import dump, load
from hydra_daemon.store.store import Store
from hydra_daemon.upgrading.worktrees import was_there


def upgrade_run(store: Store, old: dict[str, Any]) -> None:
    if (version := old.get("version", 1)) < 3:
        place, assignment = old.get("place") or {}, old.get("assignment") or {}
        holder = store.changes.holding(old["cwd"])
        if (
            holder
            and holder.id != old.get("worktree_id")
            and not (holder.branch_existed and was_there(holder, old["started_at"]))
        ):
            holder = None
        old |= {"version": 3, "task": assignment.get("task"), "workspace": assignment.get("workspace")}
        if not old.get("name"):  # The first release gave runs none.
            protocol = as_a_name(old["state"]["plan"]["protocol"]["name"])
            old["name"] = f"{protocol[:50]}-{old['id'].removeprefix('r-')}"
            store.runs.hold_name(old["name"], old["id"])
        old["baseline"] = old.get("baseline") and old["baseline"] | {"tree": place.get("first_tree", "")}
        record = load(dump(old), Record)
        record = (
            _first_release(store, record, holder)
            if version == 1
            else _second_release(store, record, holder, place, assignment)
        )
        store.runs.save(record.id, record.seq, record)
    else:
        record = load(dump(old), Record)
    if record.ended_at:
        store.runs.mark_ended(brief(record))


def _first_release(store: Store, record: Record, holder: Change | None) -> Record:
    """Such a run knew nothing of commits.

    One in a worktree that is under way gains them with its turn's end.
    """
    name = (record.branch or "").removeprefix("hydra/")
    if name and record.cwd.startswith(f"{store.changes.folder}/"):
        store.runs.hold_name(name, record.id)
    sessions = {row.id: launch for row, launch in store.sessions.all()} if not record.ended_at else {}
    launches = (sessions.get(each.session_id) for each in record.members.values())
    record = replace(
        record, check_env=record.check_env or next((json.loads(e)["env"] for e in launches if e), {})
    )
    if holder is None:
        return replace(record, no_commit="an older Hydra began it")
    is_own = holder.branch == record.branch and not record.given_owner
    store.changes.update(
        holder, run=record.id if is_own else holder.run, holders=(*holder.holders, record.id)
    )
    record, state = replace(record, change=holder.id), record.state
    if record.ended_at or not state.plan.protocol.working_phase:
        return record
    untaken = state.actor is not None and state.plan.protocol.edits(state.phase)
    return replace(record, worktree=holder.worktree, state=replace(state, tracks_work=True, untaken=untaken))


def _second_release(
    store: Store, record: Record, holder: Change | None, place: dict[str, Any], assignment: dict[str, Any]
) -> Record:
    if holder and holder.run == record.id:
        holder = store.changes.update(holder, workspace=record.workspace, check=record.state.plan.check)
    if not place:
        return record
    branch, commit = place["own_branch"], record.state.commit
    change = (holder if branch else None) or Change(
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
        change = replace(change, updates=(record.base,))  # It was brought up to date.
    elif change.run == record.id and record.baseline and not record.ended_at:
        record = replace(record, baseline=replace(record.baseline, commit=change.base))
    change = replace(change, holders=(*change.holders, record.id), head=commit or change.head)
    if (landed := record.landed) and commit and record.base:
        landing = Landing(
            (Span(record.base, commit),), landed.into, record.base, landed.commit, landed.at, record.id
        )
        change = replace(change, landings=(*change.landings, landing))
    return replace(record, change=store.changes.save(change).id, worktree=place["root"] if branch else None)
