"""The file in which an agent keeps a conversation, a line for each entry, read as it grows."""

import re
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hydra_daemon.agents.prompts import CARRY_ON
from hydra_daemon.base.text import one_line
from hydra_daemon.store.messages import ID_PATTERN
from hydra_shell.files import SessionFiles, open_regular
from hydra_shell.records import Denial, add_denials

_HEADER = re.compile(rf"\[Hydra message ({ID_PATTERN}) from ")


class DeniedCall(NamedTuple):
    call: str
    tool: str
    input: str


class FinalAnswer(NamedTuple):
    key: str
    """A later one with the same key is the same answer, with more of its text."""
    text: str
    """Empty for a turn that was interrupted, or that ended without words."""
    at: str
    messages: tuple[str, ...]
    """The ids of those that its turn took in."""
    follows_on: bool
    """Nobody has prompted the agent since its last answer."""


class Transcript(ABC):
    def __init__(self, path: Path, conversation: str) -> None:
        self.path = path
        self.conversation = conversation
        self.identity = conversation
        """Differs for a file that was lost and begun again, whose tokens then add to the old one's."""
        self.size = 0
        """Of what has been read."""
        self.receipts: set[str] = set()
        """The ids of the messages that the model has been given."""
        self.tokens: int | None = None
        self.last_answer: str | None = None
        self.denials: list[DeniedCall] = []
        self.answers = deque[FinalAnswer]()
        """Those that have yet to be stored. A thread adds to it."""
        self.is_prompted = False
        """Since its last answer."""
        self._unanswered: set[str] = set()
        self._latest: FinalAnswer | None = None

    def note_prompt(self, messages: set[str], text: str = "") -> None:
        """The one with which a new life takes up a turn begins nothing new."""
        self.receipts |= messages
        self._unanswered |= messages
        self.is_prompted = self.is_prompted or bool(messages) or CARRY_ON not in text

    def note_answer(self, key: str, text: str, at: str) -> None:
        if self._latest and self._latest.key == key:
            self._latest = self._latest._replace(text=text)
        else:
            self._latest = FinalAnswer(key, text, at, tuple(sorted(self._unanswered)), not self.is_prompted)
        self.answers.append(self._latest)
        self._unanswered, self.is_prompted, self.last_answer = set(), False, text or self.last_answer

    def exists(self) -> bool:
        """A shorter file in its place is not it: an agent that moves its transcript may leave a stub."""
        with suppress(OSError):
            return self.path.stat().st_size >= self.size
        return False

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
                with suppress(ValueError, LookupError, TypeError, AttributeError):  # another version's entry
                    self.take(line)

    @abstractmethod
    def take(self, line: bytes) -> None: ...


def delivered_in(text: str) -> set[str]:
    """An id alone proves nothing: the agent may have read it in `hydra events`."""
    return {found for found in _HEADER.findall(text) if f"\n[end of {found}]" in text}


def note_denials(files: SessionFiles, life: int, transcript: Transcript) -> None:
    if transcript.denials:
        with suppress(OSError):
            texts = (
                (one_line(tool, 80), one_line(given, 2000), call) for call, tool, given in transcript.denials
            )
            add_denials(files, [Denial(1, life, *each) for each in texts])
            transcript.denials.clear()
