"""What Claude Code's own files say: its status, and what its transcript holds."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_USAGE = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def claude_home(environment: Mapping[str, str], cwd: str) -> Path:
    home = environment.get("HOME") or os.path.expanduser("~")
    return Path(cwd, environment.get("CLAUDE_CONFIG_DIR") or f"{home}/.claude")


def find_transcript(home: Path, conversation: str) -> Path | None:
    if not re.fullmatch(r"[\w-]{1,64}", conversation, re.ASCII):
        return None
    return next(home.glob(f"projects/*/{conversation}.jsonl"), None)


@dataclass(frozen=True, slots=True)
class Status:
    status: str
    """idle, busy or waiting."""
    waiting_for: str
    conversation: str


def read_status(home: Path, pid: int) -> Status | None:
    """Not a documented interface, so its absence means nothing."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        data = json.loads((home / "sessions" / f"{pid}.json").read_bytes())
        return Status(
            str(data["status"]), str(data.get("waitingFor") or ""), str(data.get("sessionId") or "")
        )
    return None


@dataclass(slots=True)
class Transcript:
    """Read as it grows."""

    path: Path
    id_pattern: re.Pattern[bytes]
    since: str
    """Entries before this time were another session's, whose conversation this one resumed or forked."""
    ids: set[str] = field(default_factory=set)
    """The matches of `id_pattern` in what the model was given."""
    tokens: int = 0
    size: int = 0
    _last_reply: tuple[object, int] = (None, 0)

    def read_on(self) -> None:
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self.size)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.size += len(line)
                if b'"usage"' in line or self.id_pattern.search(line):
                    with suppress(ValueError, KeyError, TypeError, AttributeError):
                        self._take(json.loads(line), line)

    def _take(self, entry: dict[str, Any], line: bytes) -> None:
        # A `queue-operation` entry holds a message's text too, but only means that it was queued.
        if entry["type"] in ("user", "attachment"):
            self.ids.update(found.decode() for found in self.id_pattern.findall(line))
        elif entry["type"] == "assistant" and entry["timestamp"] >= self.since:
            reply = entry["message"]
            used = sum(reply["usage"].get(kind) or 0 for kind in _USAGE)
            # Each block of one reply is an entry of its own, and repeats the reply's usage.
            last_id, last_used = self._last_reply
            self.tokens += used - (last_used if reply["id"] == last_id else 0)
            self._last_reply = (reply["id"], used)
