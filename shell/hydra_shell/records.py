"""Reads what the loop and the hooks wrote. A torn, foreign or later-format line is passed over."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from hydra_shell.files import SessionFiles, tail

Cause = Literal["stopped", "launch_failed", "lost", "signalled", "quit", "self_exit", "finished", "crashed"]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Pid = Annotated[int, msgspec.Meta(gt=1, lt=2**31)]
Milliseconds = Annotated[int, msgspec.Meta(ge=0, lt=2**46)]


class _Record(msgspec.Struct, frozen=True, rename="camel", tag_field="record"):
    v: Literal[1]


class LoopRecord(_Record, frozen=True, tag="loop"):
    launch: str
    pid: Pid
    born: str
    at: Milliseconds


class StartRecord(_Record, frozen=True, tag="start"):
    life: Count
    pid: Pid
    born: str
    at: Milliseconds
    spent: Count


class ExitRecord(_Record, frozen=True, tag="exit"):
    life: Count
    cause: Cause
    code: int | None
    told: str
    """The signal that the loop itself was sent, if any."""
    in_flight: bool
    started_at: Milliseconds
    at: Milliseconds
    spent: Count
    """Restarts used, after any refill that this life earned."""
    next: Literal["restart", "end", "leave"]


class HookRecord(msgspec.Struct, frozen=True):
    """The latest hook event. `id` tells two alike apart."""

    v: Literal[1]
    life: Count
    event: str
    error: str
    detail: str
    id: int


class Denial(msgspec.Struct, frozen=True):
    v: Literal[1]
    life: Count
    tool: str
    input: str


@dataclass(slots=True)
class Ledger:
    """The loop's append-only record of a session, read as it grows."""

    path: Path
    loops: dict[str, LoopRecord] = field(default_factory=dict)
    starts: dict[int, StartRecord] = field(default_factory=dict)
    exits: dict[int, ExitRecord] = field(default_factory=dict)
    latest_life: int = -1
    _offset: int = 0

    def refresh(self) -> None:
        try:
            with self.path.open("rb") as file:
                if file.seek(0, os.SEEK_END) < self._offset:  # someone deleted it, and it was begun again
                    self._offset = 0
                file.seek(self._offset)
                added = file.read()
        except FileNotFoundError:
            return
        whole_lines = added[: added.rfind(b"\n") + 1]
        self._offset += len(whole_lines)
        for line in whole_lines.split(b"\n"):
            if record := _parse(line, LoopRecord | StartRecord | ExitRecord):
                self.take(record)

    def take(self, record: LoopRecord | StartRecord | ExitRecord) -> None:
        """The first record of a life counts: a write that seemed to fail may have been repeated."""
        if isinstance(record, LoopRecord):
            self.loops.setdefault(record.launch, record)
            return
        self.latest_life = max(self.latest_life, record.life)
        if isinstance(record, StartRecord):
            self.starts.setdefault(record.life, record)
        else:
            self.exits.setdefault(record.life, record)

    def restarts_left(self, budget: int, since: int) -> int:
        """What was spent before the life `since` no longer counts."""
        latest = self.exits.get(self.latest_life) or self.starts.get(self.latest_life)
        return max(0, budget - latest.spent) if latest and latest.life >= since else budget

    def append(self, record: ExitRecord) -> None:
        """Only for when the loop is confirmed dead: while it lives, it is the one writer."""
        self.take(record)
        with open(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(b"\n" + msgspec.json.encode(record) + b"\n")


def latest_hook(files: SessionFiles, life: int) -> HookRecord | None:
    record: HookRecord | None = _parse(
        tail(files.of_life(life, "hook"), 65536).partition("\n")[0], HookRecord
    )
    return record


def denials(files: SessionFiles) -> list[Denial]:
    lines = tail(files / "denials", 1 << 20).split("\n")
    return [denial for line in lines if (denial := _parse(line, Denial))]


def _parse(line: bytes | str, kind: Any) -> Any:
    if not line:
        return None
    try:
        return msgspec.convert(json.loads(line), kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
