"""Turns the files that earlier releases kept beside worktrees into changes, and keeps their open landings."""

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

_TIME_TOLERANCE = 0.002
"""Stored times are rounded, so a file may seem this many seconds younger than it is."""


async def unstored_changes(store: Store) -> AsyncIterator[Change]:
    """Yields a change for each file beside a worktree, unless the database has that change already."""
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
                is_for_task = bool(run.get("assignment"))
                change = await with_facts_from_git(change, os.environ, is_for_task=is_for_task)
            yield change


def _from_worktree(old: dict[str, Any]) -> Change:
    """Returns the change for a worktree's file of version 1. Raises LookupError for any other version.

    The first release gave a worktree no id, and recorded neither its base nor whether Hydra made its branch.
    """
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
    return load(dump(change), Change)  # The round trip checks the types of the old values.


def link_sessions(store: Store, without_ids: list[Change]) -> None:
    """Gives the id of each of the first release's worktrees to the sessions that worked in it."""
    for change in without_ids:
        for row, _ in store.sessions.all():
            if store.changes.containing(row.worktree or row.cwd) == change and existed_at(
                change, row.created_at
            ):
                store.sessions.save(replace(row, worktree=change.worktree, worktree_id=change.id))


def existed_at(change: Change, moment: str) -> bool:
    """Returns whether the change's worktree had been made by that moment.

    The first release reused paths, so a later worktree may stand where an earlier one stood.
    """
    made_at = math.inf
    for file in (
        f"{change.repository.git_dir}/worktrees/{change.worktree_name}/commondir",
        f"{change.worktree}/.git",
    ):
        with suppress(OSError):
            made_at = os.stat(file).st_mtime
    return made_at <= from_iso(moment) + _TIME_TOLERANCE


def upgrade_landings(store: Store) -> None:
    """Empties the `landings` table, which held the landings that were under way.

    Each one's temporary checkout goes to the gate, to be cleared away. Its commit becomes the change's
    `candidate`, so that the daemon asks git whether the landing happened.
    """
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
