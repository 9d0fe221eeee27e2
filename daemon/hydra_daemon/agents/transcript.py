"""Reads a transcript as it grows. That is the file in which an agent keeps a conversation, an entry a line.

A subclass parses one vendor's lines. This base class keeps the place in the file, and collects what Hydra
wants from any transcript: which messages arrived, the turns' final answers, tokens, and tool calls that were
denied.
"""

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


class TranscriptCall(NamedTuple):
    """A tool call, as a transcript shows it."""

    id: str
    tool: str
    input: str


class FinalAnswer(NamedTuple):
    """The last words of one turn."""

    key: str
    """A later answer with the same key is the same answer, with more of its text."""
    text: str
    """The text is empty for a turn that was interrupted, or that ended without words."""
    at: str
    messages: tuple[str, ...]
    """These are the ids of the messages that the turn took in."""
    follows_on: bool
    """This is True if nobody prompted the agent between its previous answer and this one."""


class Transcript(ABC):
    def __init__(self, path: Path, conversation: str) -> None:
        self.path = path
        self.conversation = conversation
        self.identity = conversation
        """Tokens are stored under this key. It differs for a file that was lost and begun again, so that the
        new file's tokens add to the old one's.
        """
        self.size = 0
        """This many bytes have been read."""
        self.receipts: set[str] = set()
        """These are the ids of the messages that the model has been given."""
        self.tokens: int | None = None
        self.last_answer: str | None = None
        self.denials: list[TranscriptCall] = []
        self.answers = deque[FinalAnswer]()
        """These answers have yet to be stored. The thread that reads the file appends to them."""
        self.is_prompted = False
        """This is True if the agent has been prompted since its last answer."""
        self._unanswered: set[str] = set()
        self._latest: FinalAnswer | None = None

    def note_prompt(self, messages: set[str], text: str = "") -> None:
        """Records a prompt that held those messages. Hydra's prompt to carry on a turn is not a new one."""
        self.receipts |= messages
        self._unanswered |= messages
        self.is_prompted = self.is_prompted or bool(messages) or CARRY_ON not in text

    def note_answer(self, key: str, text: str, at: str) -> None:
        """Records a turn's final answer, or more text for the latest one if the key is the same."""
        if self._latest and self._latest.key == key:
            self._latest = self._latest._replace(text=text)
        else:
            self._latest = FinalAnswer(key, text, at, tuple(sorted(self._unanswered)), not self.is_prompted)
        self.answers.append(self._latest)
        self._unanswered, self.is_prompted, self.last_answer = set(), False, text or self.last_answer

    def exists(self) -> bool:
        """Returns whether the file is still there. A shorter one does not count: a move may leave a stub."""
        with suppress(OSError):
            return self.path.stat().st_size >= self.size
        return False

    def has_grown(self) -> bool:
        with suppress(OSError):
            return self.path.stat().st_size > self.size
        return False

    def read_new_lines(self) -> None:
        """Reads the whole lines that have been added. This blocks, for seconds if there are many."""
        with suppress(OSError), open_regular(self.path) as file:
            file.seek(self.size)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.size += len(line)
                # Another version of the agent may write entries of another shape.
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    self.parse_line(line)

    @abstractmethod
    def parse_line(self, line: bytes) -> None: ...


def delivered_in(text: str) -> set[str]:
    """Returns the ids of the Hydra messages that the text holds whole, from header to end mark.

    An id alone proves nothing, since the agent may have read it in `hydra events`.
    """
    return {found for found in _HEADER.findall(text) if f"\n[end of {found}]" in text}


def note_denials(files: SessionFiles, life: int, transcript: Transcript) -> None:
    """Moves the denied calls that the transcript has collected to the session's file of denials."""
    if transcript.denials:
        with suppress(OSError):
            denials = [
                Denial(1, life, one_line(call.tool, 80), one_line(call.input, 2000), call.id)
                for call in transcript.denials
            ]
            add_denials(files, denials)
            transcript.denials.clear()
