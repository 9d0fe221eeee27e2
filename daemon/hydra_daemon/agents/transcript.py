"""The file in which an agent keeps a conversation, a line for each entry, read as it grows."""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from hydra_shell.files import open_regular


class Transcript(ABC):
    def __init__(self, path: Path, conversation: str) -> None:
        self.path = path
        self.conversation = conversation
        self.size = 0
        """Of what has been read."""
        self.receipts: set[str] = set()
        """The ids of the messages that the model has been given."""
        self.tokens: int | None = None

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def has_grown(self) -> bool:
        with suppress(OSError):
            return self.path.stat().st_size > self.size
        return False

    def read_on(self) -> None:
        """Blocks, for seconds if the conversation is long."""
        with suppress(OSError), open_regular(self.path) as file:
            file.seek(self.size)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.size += len(line)
                self.take(line)

    @abstractmethod
    def take(self, line: bytes) -> None: ...
