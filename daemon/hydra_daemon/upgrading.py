"""Rewrites what earlier releases stored about work in git as changes. It runs before anything else reads it.

    a worktree's file, version 1     a change with that worktree
    a run's record, version 1 or 2   version 3, which holds its change's id
    a row of `trunks`                a change for that plan's branch
    a task, version 1                version 2, which holds that id and the span that it landed
    a row of `landings`              a checkout for the gate to clear away, and a candidate

A worktree's file in the present version brings back a change that the database has lost.
"""

import json
import math
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from hydra_daemon.base.times import from_iso, iso
from hydra_daemon.changes.upgrading import with_facts_from_git
from hydra_daemon.runs.record import Record
from hydra_daemon.runs.views import brief
from hydra_daemon.store.changes import Change, Landing, Repository, Span, new_id, read_copies
from hydra_daemon.store.database import dump, load
from hydra_daemon.store.store import Store

Stored = dict[str, Any]

_ROUNDING = 0.002


async def upgrade(store: Store) -> None:
    """With nothing to rewrite it writes nothing, so that a daemon can start on a full disk."""
    found = [change async for change in _unknown_worktrees(store)]
    with store.transaction():
        for change in found:
            if outdated := store.changes.holding(change.worktree):
                store.changes.update(outdated, worktree=None)
            store.changes.save(change)
        _link_sessions(store, [each for each in found if each.branch_existed])
        for stored in store.runs.unfinished():
            _upgrade_run(store, load(stored, Stored))
        _upgrade_tasks(store)
        _upgrade_landings(store)


async def _unknown_worktrees(store: Store) -> AsyncIterator[Change]:
    for path, stored in read_copies(store.changes.folder):
        with suppress(LookupError, msgspec.ValidationError):
            change = (
                msgspec.convert(stored["change"], Change) if stored.get("v") == 2 else _from_worktree(stored)
            )
            # A file that was copied from elsewhere describes another worktree.
            if change.worktree != path or store.changes.get(change.id):
                continue
            if stored.get("v") != 2:
                run = load(store.runs.get(change.run or "") or "{}", Stored)
                change = await with_facts_from_git(change, os.environ, is_a_tasks=bool(run.get("assignment")))
            yield change


def _from_worktree(old: Stored) -> Change:
    """The first release gave a worktree no id, and noted neither its base nor its branch's origin."""
    if old.get("v", 1) != 1:
        raise LookupError
    base, into, landed = old.get("base"), old.get("into"), old.get("landed")
    change = Change(
        version=1,
        id=old.get("id") or new_id(),
        name=old["session"],
        repository=Repository(old["git_dir"], old.get("source"), old.get("inner", "")),
        base=base,
        head=base,
        branch=old["branch"],
        target=into,
        worktree=old["path"],
        ready=old.get("ready", False),
        setup=old.get("setup"),
        landings=(Landing((Span(base, landed),), into or "", base, landed, iso()),)
        if base and landed
        else (),
        run=old.get("run"),
        branch_existed=not old.get("id"),
    )
    return load(dump(change), Change)


def _link_sessions(store: Store, without_ids: list[Change]) -> None:
    for change in without_ids:
        for row, _ in store.sessions.all():
            if store.changes.holding(row.worktree or row.cwd) == change and _was_there(
                change, row.created_at
            ):
                store.sessions.save(replace(row, worktree=change.worktree, worktree_id=change.id))


def _was_there(change: Change, since: str) -> bool:
    """The first release gave a path again, so a later worktree may stand where an earlier one stood."""
    made_at = math.inf
    for file in (
        f"{change.repository.git_dir}/worktrees/{change.worktree_name}/commondir",
        f"{change.worktree}/.git",
    ):
        with suppress(OSError):
            made_at = os.stat(file).st_mtime
    return made_at <= from_iso(since) + _ROUNDING


def _upgrade_run(store: Store, old: Stored) -> None:
    if (version := old.get("version", 1)) < 3:
        place, assignment = old.get("place") or {}, old.get("assignment") or {}
        holder = store.changes.holding(old["cwd"])
        if (
            holder
            and holder.id != old.get("worktree_id")
            and not (holder.branch_existed and _was_there(holder, old["started_at"]))
        ):
            holder = None
        old |= {"version": 3, "task": assignment.get("task"), "workspace": assignment.get("workspace")}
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
    store: Store, record: Record, holder: Change | None, place: Stored, assignment: Stored
) -> Record:
    if holder and holder.run == record.id:
        holder = store.changes.update(holder, workspace=record.workspace, check=record.state.plan.check)
    if not place:
        return record
    branch, commit = place["own_branch"], record.state.commit
    change = (holder if branch else None) or Change(
        version=1,
        id=new_id(),
        name=record.name or record.id,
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


def _upgrade_tasks(store: Store) -> None:
    old_tasks = store.rows("""SELECT seq, data FROM tasks WHERE data LIKE '{"version":1,%'""")
    tasks = {seq: load(data, Stored) for seq, data in old_tasks}
    by_id = {each["id"]: each for each in tasks.values()}
    for (data,) in store.rows("SELECT data FROM trunks"):
        trunk = load(data, Stored)
        place = (trunk["top"], trunk["git_dir"], trunk["branch"])
        own = [
            e
            for e in by_id.values()
            if "site" in e and (_top_of(e, by_id), e["site"]["git_dir"], e["site"]["into"]) == place
        ]
        store.changes.save(_from_trunk(trunk, by_id.get(trunk["top"], {}).get("name", ""), own))
        store.execute("DELETE FROM trunks WHERE data = ?", data)
    for seq, task in tasks.items():
        site = task.pop("site", {})
        task["failed_landings"] = task.pop("returns", 0)
        task |= {"version": 2, "branch": site.get("branch"), "target": site.get("into")}
        store.execute("UPDATE tasks SET data = ? WHERE seq = ?", dump(task), seq)


def _top_of(task: Stored, by_id: dict[str, Stored]) -> str:
    return _top_of(by_id[task["parent"]], by_id) if task.get("parent") else str(task["id"])


def _from_trunk(trunk: Stored, name: str, tasks: list[Stored]) -> Change:
    """Each task's span is taken to begin where the one before it landed. This adds it to the task."""
    plan_id, base, landings = new_id(), trunk["base"] or trunk["start"], dict[str, Landing]()
    head = base
    for task in sorted(tasks, key=lambda each: each.get("landed", {}).get("at", "")):
        task["plan_branch"] = plan_id
        if landed := task.get("landed"):
            task["landed_from"] = before = head
            head = landed["commit"] if landed["into"] == trunk["branch"] else head
            if merged := task.get("merged"):
                earlier = landings.get(merged["commit"])
                span = Span(earlier.spans[0].base if earlier else before, landed["commit"])
                landings[merged["commit"]] = Landing(
                    (span,), merged["into"], base, merged["commit"], merged["at"]
                )
    return Change(
        version=1,
        id=plan_id,
        name=name,
        repository=Repository(trunk["git_dir"], trunk["source"], trunk["inner"]),
        base=base,
        head=head,
        branch=trunk["branch"],
        target=trunk["origin"],
        ready=trunk["base"] is not None,
        landings=tuple(landings.values()),
        plan=trunk["top"],
        named_by_user=not trunk["is_own"],
        branch_existed=not trunk["is_new"],
    )


def _upgrade_landings(store: Store) -> None:
    for (data,) in store.rows("SELECT data FROM landings"):
        old = load(data, Stored)
        store.execute("DELETE FROM landings WHERE data = ?", data)
        store.gate.add_checkout(old["id"], old["worktree"]["git_dir"])
        change = store.changes.get(old["worktree"].get("id"))
        if change and change.base and old["candidate"]:
            spans = (Span(change.base, old["commit"]),)
            store.changes.update(
                change,
                candidate=Landing(spans, old["into"], change.base, old["candidate"], iso(), old["run"]),
            )
