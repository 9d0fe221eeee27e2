"""Reads what the loop and the hooks wrote. A torn, foreign or later-format line is passed over."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from hydra_shell.files import SessionFiles, open_regular, tail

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
    keeper: Count = 0
    """The pid of the loop's own helper in the agent's process group."""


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
    has_run: bool = False
    """The agent has started under these settings, so a failure to start may be passing."""


class SweptRecord(_Record, frozen=True, tag="swept"):
    life: Count
    processes: tuple[str, ...]
    """What the life left running, and was ended: each as `name (pid)`."""


Record = LoopRecord | StartRecord | ExitRecord | SweptRecord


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
    id: str = ""
    """Of one that no hook saw, so that it is noted once."""


@dataclass(slots=True)
class Ledger:
    """The loop's append-only record of a session, read as it grows."""

    path: Path
    loops: dict[str, LoopRecord] = field(default_factory=dict)
    starts: dict[int, StartRecord] = field(default_factory=dict)
    exits: dict[int, ExitRecord] = field(default_factory=dict)
    sweeps: list[SweptRecord] = field(default_factory=list)
    latest_life: int = -1
    _offset: int = 0

    def refresh(self) -> None:
        try:
            with open_regular(self.path) as file:
                if file.seek(0, os.SEEK_END) < self._offset:  # someone deleted it, and it was begun again
                    self._offset = 0
                file.seek(self._offset)
                added = file.read()
        except FileNotFoundError:
            return
        whole_lines = added[: added.rfind(b"\n") + 1]
        self._offset += len(whole_lines)
        for line in whole_lines.split(b"\n"):
            if record := _parse(line, Record):
                self.take(record)

    def take(self, record: Record) -> None:
        """The first record of a life counts: a write that seemed to fail may have been repeated."""
        if isinstance(record, LoopRecord):
            self.loops.setdefault(record.launch, record)
            return
        if isinstance(record, SweptRecord):
            known = {name for sweep in self.sweeps if sweep.life == record.life for name in sweep.processes}
            if more := tuple(name for name in record.processes if name not in known):
                self.sweeps.append(SweptRecord(1, record.life, more))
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

    def has_run(self, since: int) -> bool:
        """Whether the agent has started in the life `since` or a later one that has ended."""
        latest = self.exits.get(self.latest_life) if self.latest_life >= since else None
        return latest is not None and (latest.has_run or latest.cause != "launch_failed")

    def append(self, record: ExitRecord | SweptRecord) -> None:
        """Only for when the loop is confirmed dead: while it lives, it is the one writer."""
        self.take(record)
        with open_regular(self.path, "ab") as file:
            file.write(b"\n" + msgspec.json.encode(record) + b"\n")


def latest_hook(files: SessionFiles, life: int) -> HookRecord | None:
    record: HookRecord | None = _parse(
        tail(files.of_life(life, "hook"), 65536).partition("\n")[0], HookRecord
    )
    return record


def denials(files: SessionFiles) -> list[Denial]:
    lines = tail(files / "denials", 1 << 20).split("\n")
    return [denial for line in lines if (denial := _parse(line, Denial))]


def add_denials(files: SessionFiles, found: Iterable[Denial]) -> None:
    known = {denial.id for denial in denials(files)}
    if new := [msgspec.json.encode(denial) for denial in found if denial.id not in known]:
        with open_regular(files / "denials", "ab") as file:
            file.write(b"\n" + b"\n".join(new) + b"\n")


def _parse(line: bytes | str, kind: Any) -> Any:
    if not line:
        return None
    try:
        return msgspec.convert(json.loads(line), kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
