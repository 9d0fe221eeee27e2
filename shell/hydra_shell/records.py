"""Reads what the loop and the hooks wrote, which is one JSON record to a line.

The loop appends to a session's ledger. The hooks keep each life's latest event, and a list of denied tool
calls. A line that is torn, foreign or of a later format is passed over.
"""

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
    """A loop has started, for the launch with that id."""

    launch: str
    pid: Pid
    born: str
    """The boot's id and the process's start time tell it from a later one with its pid. This needs /proc."""
    at: Milliseconds


class StartRecord(_Record, frozen=True, tag="start"):
    """A life has started. `pid` and `born` identify the agent's process, as in LoopRecord."""

    life: Count
    pid: Pid
    born: str
    at: Milliseconds
    spent: Count
    """This many restarts of the budget have been used."""
    keeper: Count = 0
    """This is the pid of the loop's helper in the agent's process group, which undoes Ctrl-Z."""


class ExitRecord(_Record, frozen=True, tag="exit"):
    """A life has ended."""

    life: Count
    cause: Cause
    code: int | None
    told: str
    """This names the signal that the loop itself was sent, if any."""
    in_flight: bool
    """This is True if the life ended in the middle of a turn."""
    started_at: Milliseconds
    at: Milliseconds
    spent: Count
    """This many restarts have been used. A life that lasted long enough resets the count."""
    next: Literal["restart", "end", "leave"]
    """This is what the loop does next. With `leave` it exits, and the daemon decides."""
    has_run: bool = False
    """This is True if the agent has started under these settings, so a failure to start may be temporary."""


class SweptRecord(_Record, frozen=True, tag="swept"):
    """A life left processes running, and they were ended."""

    life: Count
    processes: tuple[str, ...]
    """Each process is written as `name (pid)`."""


Record = LoopRecord | StartRecord | ExitRecord | SweptRecord


class HookRecord(msgspec.Struct, frozen=True):
    """A life's latest hook event. `id` tells apart two events that are otherwise alike."""

    v: Literal[1]
    life: Count
    event: str
    error: str
    detail: str
    id: int


class Denial(msgspec.Struct, frozen=True):
    """Something that an agent was denied because nobody was there to approve it."""

    v: Literal[1]
    life: Count
    tool: str
    input: str
    id: str = ""
    """A denial that no hook saw has an id, so that it is recorded only once."""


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
        """Reads the whole lines that have been added since the last call."""
        try:
            with open_regular(self.path) as file:
                if file.seek(0, os.SEEK_END) < self._offset:  # The file was deleted and begun again.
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
        """Adds a record in memory. The first of its kind counts, since a write may have been repeated."""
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
        """Returns how much of the budget is left. What was spent before the life `since` does not count."""
        latest = self.exits.get(self.latest_life) or self.starts.get(self.latest_life)
        return max(0, budget - latest.spent) if latest and latest.life >= since else budget

    def has_run(self, since: int) -> bool:
        """Returns whether the latest life is `since` or later, has ended, and had really started."""
        latest = self.exits.get(self.latest_life) if self.latest_life >= since else None
        return latest is not None and (latest.has_run or latest.cause != "launch_failed")

    def append(self, record: ExitRecord | SweptRecord) -> None:
        """Writes a record. The loop must be confirmed dead, because while it lives it is the only writer."""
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
    """Appends the denials whose ids are not in the file yet."""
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
