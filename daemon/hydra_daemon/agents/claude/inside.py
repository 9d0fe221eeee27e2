"""Claude Code's inbox: a socket to which the agent's own children may post messages."""

import socket
from collections.abc import Mapping
from typing import Self

from hydra_daemon.base import wire
from hydra_daemon.base.text import well_formed

_PATIENCE = 10.0


class Inbox:
    def __init__(self, path: str, token: str) -> None:
        self._path = path
        self._token = token

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> Self | None:
        path = environment.get("CLAUDE_CODE_MESSAGING_SOCKET")
        return cls(path, environment.get("CLAUDE_CODE_MESSAGING_TOKEN", "")) if path else None

    def post(self, text: str) -> None:
        """Raises OSError if it was not written. Only the transcript can prove that it arrived."""
        lines = (
            {"type": "auth", "token": self._token},
            {"type": "user", "message": {"role": "user", "content": well_formed(text)}},
        )
        with socket.socket(socket.AF_UNIX) as inbox:
            inbox.settimeout(_PATIENCE)
            inbox.connect(self._path)
            inbox.sendall(b"".join(wire.encode(line) + b"\n" for line in lines))
