"""What Hydra knows of the worktrees that it made: a file beside each, since one can outlive its sessions."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError


class Worktree(msgspec.Struct, frozen=True):
    path: str
    git_dir: str
    branch: str
    session: str
    """The name of the session that it was made for, or kept from."""
    ready: bool = False
    v: Literal[1] = 1

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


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
        Path(f"{worktree.path}.json").unlink(missing_ok=True)

    def _read(self, file: Path) -> Worktree | None:
        """A record that is damaged, newer, or copied from elsewhere leaves its worktree alone."""
        with suppress(OSError, ValueError, msgspec.ValidationError):
            worktree = msgspec.convert(json.loads(file.read_bytes()), Worktree)
            return worktree if f"{worktree.path}.json" == str(file) else None
        return None
