"""Finds Claude Code's own files, its status and its transcript, and names those that Hydra keeps about it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hydra_daemon.agents.launch import agent_folder
from hydra_shell.files import tail

WAITS_AT_A_LIMIT = "waits-at-a-limit"
"""This file exists if the user has turned off Claude Code's own timer for the end of a usage limit."""
SHOWN_SETTING_FILES = {
    "model": "left-model",
    "effort": "left-effort",
    "permission_mode": "left-permission-mode",
}
"""These files in a session's directory hold each setting as the agent last showed it."""


def claude_home(environment: Mapping[str, str], cwd: str) -> Path:
    return agent_folder(environment, cwd, "CLAUDE_CONFIG_DIR", ".claude")


def find_transcript(home: Path, conversation: str) -> Path | None:
    if not re.fullmatch(r"[\w-]{1,64}", conversation, re.ASCII):
        return None
    # Entering a worktree moves the transcript to another folder, and may leave a stub behind.
    return max(home.glob(f"projects/*/{conversation}.jsonl"), key=_size, default=None)


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return -1


@dataclass(frozen=True, slots=True)
class Status:
    """What Claude Code writes about itself in its file sessions/PID.json."""

    status: str
    """This is idle, shell (idle, with a job in the background), busy or waiting."""
    waiting_for: str
    conversation: str
    directory: str = ""
    written_at: float = 0

    @property
    def is_at_rest(self) -> bool:
        return self.status in ("idle", "shell")


def read_status(home: Path, pid: int) -> Status | None:
    """Returns that process's status. The file is not a documented interface, so None proves nothing."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = home / "sessions" / f"{pid}.json"
        # The time is read first, so that old content is never paired with a newer time.
        written_at = path.stat().st_mtime
        data = json.loads(tail(path, 65536))
        waiting_for, conversation, cwd = (
            str(data.get(key) or "") for key in ("waitingFor", "sessionId", "cwd")
        )
        return Status(str(data["status"]), waiting_for, conversation, cwd, written_at)
    return None
