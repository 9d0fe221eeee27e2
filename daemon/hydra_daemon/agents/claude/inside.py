"""What the bridge needs to know of Claude Code. Like the bridge, this keeps to the standard library."""

import os
import socket
from collections.abc import Mapping

from hydra_daemon.base import wire
from hydra_daemon.base.text import well_formed

CHANNEL = "claude/channel"
"""This MCP capability lets a server send the agent messages."""

_TIMEOUT = 10.0


def introduce(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the fields of `register` by which the daemon recognises a Claude Code."""
    if not (conversation := environment.get("CLAUDE_CODE_SESSION_ID")):
        return {}
    home = environment.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    return {"claudeSessionId": conversation, "claudeHome": os.path.abspath(home)}


def find_inbox(environment: Mapping[str, str]) -> "MessagingSocket | None":
    path = environment.get("CLAUDE_CODE_MESSAGING_SOCKET")
    return MessagingSocket(path, environment.get("CLAUDE_CODE_MESSAGING_TOKEN", "")) if path else None


class MessagingSocket:
    """Claude Code's inbox, to which its own child processes may post messages."""

    def __init__(self, path: str, token: str) -> None:
        self._path = path
        self._token = token

    def post(self, text: str) -> None:
        """Posts the text, or raises OSError. Only the transcript can prove that the text arrived."""
        lines = (
            {"type": "auth", "token": self._token},
            {"type": "user", "message": {"role": "user", "content": well_formed(text)}},
        )
        with socket.socket(socket.AF_UNIX) as inbox:
            inbox.settimeout(_TIMEOUT)
            inbox.connect(self._path)
            inbox.sendall(b"".join(wire.encode(line) + b"\n" for line in lines))
