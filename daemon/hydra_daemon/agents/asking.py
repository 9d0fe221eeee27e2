"""Questions in the neutral words of every kind: what an agent waits on, and what a person replies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from hydra_daemon.model import QuestionKind, QuestionPart


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    verb: Literal["approve", "always", "deny", "answer"]
    message: str = ""
    """With a denial."""
    values: dict[str, Any] = {}
    """With an answer, by the names of the question's parts."""

    def __str__(self) -> str:
        if self.verb == "answer":
            return "; ".join(f"{name} = {value}" for name, value in self.values.items())
        return f"{self.verb}: {self.message}" if self.message else self.verb


class Settlement(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either `by` and `answer`, or why it was `withdrawn`."""

    v: Literal[1]
    by: str | None = None
    answer: str | None = None
    withdrawn: str | None = None


@dataclass(frozen=True, slots=True)
class AgentQuestion:
    key: str
    """The same under every daemon, and never that of another question of the session."""
    kind: QuestionKind
    tool: str
    input: Mapping[str, Any]
    text: str
    at: float
    details: Mapping[str, Any] = field(default_factory=dict)
    """Whatever of the input is not in `text`, and bears on the answer."""
    parts: tuple[QuestionPart, ...] = ()
    always: str | None = None
    subagent: str | None = None
    is_answerable: bool = True
    hides_dialog: bool = False
    settlement: Settlement | None = None


class Questions:
    """Those of one session. This one is for an agent that tells of none."""

    def look(self) -> list[AgentQuestion] | None:
        """The open ones, and the settled ones that have not been forgotten. None if that is not known yet."""
        return []

    def answer(self, key: str, reply: Reply, by: str) -> bool:
        """False if it was settled first."""
        return False

    def granted(self) -> tuple[str, ...]:
        """What replies of `always` have allowed for the session."""
        return ()

    def forget(self, key: str) -> None:
        """Its settlement has been stored."""
