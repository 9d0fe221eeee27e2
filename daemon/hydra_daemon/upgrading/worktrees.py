"""Turns the files that earlier releases kept beside worktrees, and their landings under way, into changes."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from hydra_daemon.base.times import from_iso, iso
from hydra_daemon.changes.upgrading import with_facts_from_git
from hydra_daemon.store.changes import Change, Landing, Repository, Span, new_id, read_copies
from hydra_daemon.store.database import dump, load
from hydra_daemon.store.store import Store

_ROUNDING = 0.002


async def unknown_worktrees(store: Store) -> AsyncIterator[Change]:
    for path, stored in read_copies(store.changes.folder):
        with suppress(LookupError, msgspec.ValidationError):
            change = (
                msgspec.convert(stored["change"], Change) if stored.get("v") == 2 else _from_worktree(stored)
            )
            # A file that was copied from elsewhere describes another worktree.
            if change.worktree != path or store.changes.get(change.id):
                continue
            if stored.get("v") != 2:
                run = load(store.runs.get(change.run or "") or "{}", dict[str, Any])
                change = await with_facts_from_git(change, os.environ, is_a_tasks=bool(run.get("assignment")))
            yield change


def _from_worktree(old: dict[str, Any]) -> Change:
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


def link_sessions(store: Store, without_ids: list[Change]) -> None:
    for change in without_ids:
        for row, _ in store.sessions.all():
            if store.changes.holding(row.worktree or row.cwd) == change and was_there(change, row.created_at):
                store.sessions.save(replace(row, worktree=change.worktree, worktree_id=change.id))


def was_there(change: Change, since: str) -> bool:
    """The first release gave a path again, so a later worktree may stand where an earlier one stood."""
    made_at = math.inf
    for file in (
        f"{change.repository.git_dir}/worktrees/{change.worktree_name}/commondir",
        f"{change.worktree}/.git",
    ):
        with suppress(OSError):
            made_at = os.stat(file).st_mtime
    return made_at <= from_iso(since) + _ROUNDING


def upgrade_landings(store: Store) -> None:
    for (data,) in store.rows("SELECT data FROM landings"):
        old = load(data, dict[str, Any])
        store.execute("DELETE FROM landings WHERE data = ?", data)
        store.gate.add_checkout(old["id"], old["worktree"]["git_dir"])
        change = store.changes.get(old["worktree"].get("id"))
        if change and change.base and old["candidate"]:
            spans = (Span(change.base, old["commit"]),)
            store.changes.update(
                change,
                candidate=Landing(spans, old["into"], change.base, old["candidate"], iso(), old["run"]),
            )
