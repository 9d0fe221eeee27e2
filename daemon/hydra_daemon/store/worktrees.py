"""What Hydra knows of the worktrees that it made: a file beside each, since one can outlive its sessions."""

import hashlib
import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.times import from_iso
from hydra_daemon.errors import HydraError

_ROUNDING = 0.002


class Worktree(msgspec.Struct, frozen=True):
    path: str
    git_dir: str
    branch: str
    session: str
    """The name of the session that it was made for, or kept from."""
    ready: bool = False
    v: Literal[1] = 1
    id: str | None = None
    """By which sessions and runs own it. Version 0.1 gave none, and gave a path and a branch again."""
    base: str | None = None
    into: str | None = None
    """The branch that it began from."""
    source: str | None = None
    """The checkout that it was made from."""
    inner: str = ""
    """The way from there to the directory that was asked for."""
    setup: str | None = None
    run: str | None = None
    """The run that it was made for."""
    landed: str | None = None
    """The commit that was last landed, which a squash leaves on no branch."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def mark(self) -> str:
        """For its processes, and unlike any of another state directory."""
        return f"w-{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:12]}"

    @property
    def litter(self) -> Path:
        return Path(f"{self.path}.litter")


class WorktreeStore:
    def __init__(self, state: StateDir) -> None:
        self.root = state.root.resolve() / "worktrees"  # as git spells it

    def all(self) -> list[Worktree]:
        return [found for file in sorted(self.root.glob("*.json")) if (found := self._read(file))]

    def holding(self, directory: str | None) -> Worktree | None:
        with suppress(ValueError, IndexError):
            name = Path(os.path.realpath(directory or "/")).relative_to(self.root).parts[0]
            return self._read(self.root / f"{name}.json")
        return None

    def owned(self, directory: str | None, worktree_id: str | None, since: str) -> Worktree | None:
        """That of a session or a run which began at `since`, and never a later one in the same place."""
        if (found := self.holding(directory)) is None or found.id != worktree_id:
            return None
        return found if found.id or _made_at(found) <= from_iso(since) + _ROUNDING else None

    def is_free(self, name: str) -> bool:
        return not any(os.path.lexists(self.root / each) for each in (name, f"{name}.json"))

    def save(self, worktree: Worktree) -> None:
        draft = Path(f"{worktree.path}.draft")
        try:
            self.root.mkdir(exist_ok=True)
            draft.write_text(json.dumps(msgspec.to_builtins(worktree)))
            draft.replace(f"{worktree.path}.json")
        except OSError as error:
            raise HydraError(f"Cannot write in {self.root}: {error.strerror}.") from None

    def delete(self, worktree: Worktree) -> None:
        worktree.litter.unlink(missing_ok=True)
        Path(f"{worktree.path}.json").unlink(missing_ok=True)

    def _read(self, file: Path) -> Worktree | None:
        """A record that is damaged, newer, or copied from elsewhere leaves its worktree alone."""
        with suppress(OSError, ValueError, msgspec.ValidationError):
            worktree = msgspec.convert(json.loads(file.read_bytes()), Worktree)
            return worktree if f"{worktree.path}.json" == str(file) else None
        return None


def _made_at(worktree: Worktree) -> float:
    """git writes the first two as it adds a worktree. The record may have been written again since."""
    path = worktree.path
    for file in (f"{path}/.git", f"{worktree.git_dir}/worktrees/{worktree.name}/commondir", f"{path}.json"):
        with suppress(OSError):
            return os.stat(file).st_mtime
    return math.inf
