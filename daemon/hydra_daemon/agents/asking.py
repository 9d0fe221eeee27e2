"""The vendor-neutral form of a question that an agent waits on, and of a person's reply.

A question is open until it is settled, which means answered or withdrawn. The daemon copies each settlement
into its store, and then tells the agent's `Questions` to forget the question.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from hydra_daemon.model import QuestionKind, QuestionPart


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """A person's reply. The verb `always` approves, and also grants `AgentQuestion.always`."""

    verb: Literal["approve", "always", "deny", "answer"]
    message: str = ""
    """A denial may give this reason to the agent."""
    values: dict[str, Any] = {}
    """An answer has a value for each of the question's parts, by the part's name."""

    def __str__(self) -> str:
        if self.verb == "answer":
            return "; ".join(f"{name} = {value}" for name, value in self.values.items())
        return f"{self.verb}: {self.message}" if self.message else self.verb


class Settlement(msgspec.Struct, frozen=True, omit_defaults=True):
    """Says how a question was settled: who answered (`by`) and what, or else why it was `withdrawn`."""

    v: Literal[1]
    by: str | None = None
    answer: str | None = None
    withdrawn: str | None = None


@dataclass(frozen=True, slots=True)
class AgentQuestion:
    """A permission prompt, choice, plan or form that an agent waits on."""

    key: str
    """The key is unique within the session, and stays the same when the daemon restarts."""
    kind: QuestionKind
    tool: str
    input: Mapping[str, Any]
    text: str
    at: float
    details: Mapping[str, Any] = field(default_factory=dict)
    """The details are whatever of the input bears on the answer and is not in `text`."""
    parts: tuple[QuestionPart, ...] = ()
    always: str | None = None
    """This says in words what a reply of `always` would grant. It is None if that is not on offer."""
    subagent: str | None = None
    """If a subagent is asking, this is its type."""
    is_answerable: bool = True
    """This is False if the question can be answered only in the agent's pane."""
    hides_dialog: bool = False
    """This is True if the pane shows no dialog for as long as Hydra holds the question."""
    settlement: Settlement | None = None


class Questions:
    """Reads and answers one session's questions. This base class suits an agent that reports none."""

    def current(self) -> list[AgentQuestion] | None:
        """Returns the questions that are open, or settled but not forgotten. None means not known yet."""
        return []

    def answer(self, key: str, reply: Reply, by: str) -> bool:
        """Gives the reply to the agent. Returns False if the question was settled already."""
        return False

    def granted(self) -> tuple[str, ...]:
        """Returns the permission rules that replies of `always` have granted for the session."""
        return ()

    def forget(self, key: str) -> None:
        """Discards a question, once the daemon has stored its settlement."""
