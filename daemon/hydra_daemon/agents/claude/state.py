"""What Claude Code's own files say: its status, and where its transcript is."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hydra_daemon.agents.launch import own_folder
from hydra_shell.files import tail

WAITS_AT_A_LIMIT = "waits-at-a-limit"
"""A marker: the user has turned off its own timer for the end of a usage limit."""
LEFT_FILES = {"model": "left-model", "effort": "left-effort", "permission_mode": "left-permission-mode"}
"""In a session's directory, each setting as the agent last showed it."""


def claude_home(environment: Mapping[str, str], cwd: str) -> Path:
    return own_folder(environment, cwd, "CLAUDE_CONFIG_DIR", ".claude")


def find_transcript(home: Path, conversation: str) -> Path | None:
    if not re.fullmatch(r"[\w-]{1,64}", conversation, re.ASCII):
        return None
    # Entering a worktree moves it to another folder, and may leave a stub behind.
    return max(home.glob(f"projects/*/{conversation}.jsonl"), key=_size, default=None)


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return -1


@dataclass(frozen=True, slots=True)
class Status:
    status: str
    """idle, shell (idle, with a job in the background), busy or waiting."""
    waiting_for: str
    conversation: str
    directory: str = ""
    written_at: float = 0

    @property
    def is_at_rest(self) -> bool:
        return self.status in ("idle", "shell")


def read_status(home: Path, pid: int) -> Status | None:
    """Not a documented interface, so its absence means nothing."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = home / "sessions" / f"{pid}.json"
        written_at, data = path.stat().st_mtime, json.loads(tail(path, 65536))  # so it is never too late
        waiting_for, conversation, cwd = (
            str(data.get(key) or "") for key in ("waitingFor", "sessionId", "cwd")
        )
        return Status(str(data["status"]), waiting_for, conversation, cwd, written_at)
    return None
