"""Stored changes, the results of the gate, and the fresh checkouts that are in use."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from hydra_daemon.run_model import Landed
from hydra_daemon.store.database import Database, dump, load

_RESULTS_KEPT = 20_000


class Repository(msgspec.Struct, frozen=True):
    git_dir: str
    """The folder that all of its worktrees share."""
    root: str | None
    """The user's checkout. A bare repository may have none."""
    inner: str = ""
    """The way from a checkout's root to the directory in which the work is done."""


class Span(msgspec.Struct, frozen=True):
    """The difference from one commit to another."""

    base: str
    head: str


class Landing(msgspec.Struct, frozen=True):
    """Some spans of a change took the branch `into` from `before` to `commit`."""

    spans: tuple[Span, ...]
    into: str
    before: str
    commit: str
    at: str
    run: str | None = None

    @property
    def landed(self) -> Landed:
        return Landed(self.into, self.commit, self.at)


class Change(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Work in git: that in a worktree of Hydra's, that of a run in any other checkout, or a plan's branch."""

    version: Literal[1]
    id: str
    name: str
    """That of the session, run or plan that it was opened for, or kept from."""
    repository: Repository
    base: str | None
    """The commit that it began from. A repository may have none yet."""
    updates: tuple[str, ...] = ()
    """The commits that it was brought up to date with. Each is its base from the merge onwards."""
    head: str | None = None
    """The latest commit that Hydra took of it, or put on a plan's branch."""
    branch: str | None = None
    target: str | None = None
    """The branch that it lands on by default."""
    worktree: str | None = None
    ready: bool = False
    """Whether its worktree is set up, or a plan's branch has been made."""
    setup: str | None = None
    check: str | None = None
    landings: tuple[Landing, ...] = ()
    candidate: Landing | None = None
    """A landing is stored here before the branch moves, so that a new daemon can ask git if it happened."""
    run: str | None = None
    """The run that it was opened for."""
    holders: tuple[str, ...] = ()
    """The runs that have its id. It is forgotten once it has neither these nor a worktree."""
    plan: str | None = None
    """The top-level task whose branch it is."""
    workspace: str | None = None
    named_by_user: bool = False
    """Hydra never removes a plan's branch that the user named."""
    branch_existed: bool = False
    """Hydra did not make its branch, or left no mark in that branch's reflog."""
    notes: tuple[str, ...] = ()
    """What a person should know of it, in sentences."""

    @property
    def worktree_name(self) -> str:
        return os.path.basename(self.worktree or "")


class ChangeStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.folder = database.path.parent.resolve() / "worktrees"  # git spells it without links

    def get(self, change_id: str | None) -> Change | None:
        return next(iter(self._where("id = ?", change_id)), None)

    def all(self) -> list[Change]:
        return self._where("1")

    def with_worktrees(self) -> list[Change]:
        return self._where("worktree IS NOT NULL ORDER BY worktree")

    def with_candidates(self) -> list[Change]:
        return self._where("data LIKE '%\"candidate\":{%'")

    def plan_branches(self, plan: str | None = None) -> list[Change]:
        return self._where("plan = ?", plan) if plan else self._where("plan IS NOT NULL")

    def plan_on(self, change: Change, branch: str | None) -> Change | None:
        """Returns the change of the plan that made, or else uses, that branch of the same repository."""
        plans = (each for each in self.plan_branches() if each.ready and each.branch == branch)
        alike = (each for each in plans if each.repository.git_dir == change.repository.git_dir)
        return min(alike, key=lambda each: each.branch_existed, default=None)

    def holding(self, directory: str | None) -> Change | None:
        """Returns the change whose worktree that directory is in."""
        with suppress(ValueError, IndexError):
            name = Path(os.path.realpath(directory or "/")).relative_to(self.folder).parts[0]
            return next(iter(self._where("worktree = ?", ascii(name))), None)
        return None

    def save(self, change: Change) -> Change:
        worktree = change.worktree and ascii(change.worktree_name)
        with self._database.transaction():
            row = (change.id, worktree, change.plan, dump(change))
            self._database.execute("REPLACE INTO changes VALUES (?, ?, ?, ?)", *row)
            self._database.on_commit(lambda: _keep_copy(change))
        return change

    def update(self, change: Change, **fields: Any) -> Change:
        """Sets those fields on the latest version, which another task may have stored meanwhile."""
        if (latest := self.get(change.id)) is None:
            return replace(change, **fields)
        updated = replace(latest, **fields)
        return latest if updated == latest else self.save(updated)

    def add_note(self, change: Change, note: str) -> None:
        if (latest := self.get(change.id)) and note not in latest.notes:
            self.save(replace(latest, notes=(*latest.notes, note)))

    def let_go(self, change_id: str | None, run_id: str | None = None) -> None:
        """Takes the run from its holders, and forgets the change if nothing else needs it."""
        if change := self.get(change_id):
            change = self.update(change, holders=tuple(each for each in change.holders if each != run_id))
            if not (change.holders or change.worktree):
                self.delete(change)

    def delete(self, change: Change) -> None:
        self._database.execute("DELETE FROM changes WHERE id = ?", change.id)

    def _where(self, condition: str, *values: object) -> list[Change]:
        rows = self._database.rows(f"SELECT data FROM changes WHERE {condition}", *values)
        return [load(data, Change) for (data,) in rows]


class GateStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def has_passed(self, key: str) -> bool:
        """Whether the latest result under that key is a pass."""
        return bool(self._database.value("SELECT passed FROM gate_results WHERE key = ?", key))

    def record(self, key: str, passed: bool) -> bool:
        """Returns whether there have been both a pass and a failure under that key."""
        with self._database.transaction(durable=False):
            earlier = self._database.rows("SELECT passed, flaky FROM gate_results WHERE key = ?", key)
            flaky = any(was_flaky or had_passed != passed for had_passed, was_flaky in earlier)
            row = self._database.execute("REPLACE INTO gate_results VALUES (?, ?, ?)", key, passed, flaky)
            self._database.execute(
                "DELETE FROM gate_results WHERE rowid <= ?", (row.lastrowid or 0) - _RESULTS_KEPT
            )
        return flaky

    def checkouts(self) -> dict[str, str]:
        """Returns the git directory of each, by its name."""
        return {name: load(data, str) for name, data in self._database.rows("SELECT * FROM gate_checkouts")}

    def add_checkout(self, name: str, git_dir: str) -> None:
        with self._database.transaction(durable=False):
            self._database.execute("REPLACE INTO gate_checkouts VALUES (?, ?)", name, dump(git_dir))

    def drop_checkout(self, name: str) -> None:
        with self._database.transaction(durable=False):
            self._database.execute("DELETE FROM gate_checkouts WHERE name = ?", name)


def new_id() -> str:
    return f"w-{secrets.token_hex(6)}"


def copy_of(worktree: str) -> Path:
    return Path(f"{worktree}.json")


def read_copies(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each worktree's path and the file beside it. A damaged file leaves its worktree alone."""
    for file in sorted(folder.glob("*.json")):
        with suppress(OSError, ValueError, TypeError):
            yield str(file.with_suffix("")), dict(json.loads(file.read_bytes()))


def _keep_copy(change: Change) -> None:
    """A worktree can hold the only copy of some work, so its record has to outlive a lost database."""
    if change.worktree:
        with suppress(OSError):
            (draft := Path(f"{change.worktree}.draft")).parent.mkdir(exist_ok=True)
            draft.write_text(dump({"v": 2, "change": change}))
            draft.replace(copy_of(change.worktree))
