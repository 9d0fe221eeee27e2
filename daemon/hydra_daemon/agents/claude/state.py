"""What Claude Code's own files say: its status, and what its transcript holds."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra_daemon.agents.launch import own_folder
from hydra_daemon.agents.transcript import Transcript
from hydra_daemon.store.messages import ID_PATTERN
from hydra_shell.files import tail

_MESSAGE_ID = re.compile(ID_PATTERN.encode())
_USAGE = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def claude_home(environment: Mapping[str, str], cwd: str) -> Path:
    return own_folder(environment, cwd, "CLAUDE_CONFIG_DIR", ".claude")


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
    with suppress(ValueError, KeyError, TypeError):
        data = json.loads(tail(home / "sessions" / f"{pid}.json", 65536))
        return Status(
            str(data["status"]), str(data.get("waitingFor") or ""), str(data.get("sessionId") or "")
        )
    return None


class ClaudeTranscript(Transcript):
    def __init__(self, path: Path, conversation: str, since: str) -> None:
        """Entries before `since` were another session's, whose conversation this one resumed or forked."""
        super().__init__(path, conversation)
        self.tokens: int = 0
        self._since = since
        self._last_reply: tuple[object, int] = (None, 0)

    def take(self, line: bytes) -> None:
        if b'"usage"' in line or _MESSAGE_ID.search(line):
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                self._take_entry(json.loads(line), line)

    def _take_entry(self, entry: dict[str, Any], line: bytes) -> None:
        # A `queue-operation` entry holds a message's text too, but only means that it was queued.
        if entry["type"] in ("user", "attachment"):
            self.receipts.update(found.decode() for found in _MESSAGE_ID.findall(line))
        elif entry["type"] == "assistant" and entry["timestamp"] >= self._since:
            reply = entry["message"]
            used = sum(reply["usage"].get(kind) or 0 for kind in _USAGE)
            # Each block of one reply is an entry of its own, and repeats the reply's usage.
            last_id, last_used = self._last_reply
            self.tokens += used - (last_used if reply["id"] == last_id else 0)
            self._last_reply = (reply["id"], used)
