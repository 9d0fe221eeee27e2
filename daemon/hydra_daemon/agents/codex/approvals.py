"""Codex's approvals, as questions that only the pane can answer.

Its hook for them hides the dialog and has to be trusted by hand, and its app server would do the work outside
the pane. So all that is known is that the title says that one is open, and which calls have no result yet.
"""

import json
import time
from contextlib import suppress
from typing import Any

from hydra_daemon.agents.asking import AgentQuestion, Questions
from hydra_daemon.agents.kind import Subject
from hydra_daemon.agents.transcript import DeniedCall


class Approvals(Questions):
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._open: dict[str, AgentQuestion] | None = None

    def see(self, calls: list[DeniedCall]) -> None:
        """Their number is in the key: of several calls, a later one may need an approval of its own."""
        keyed = {f"{self._subject.life}-{each.call}-{len(calls)}": each for each in calls}
        self._open = {key: (self._open or {}).get(key) or _asked(key, each) for key, each in keyed.items()}

    def look(self) -> list[AgentQuestion] | None:
        if self._subject.agent is None:
            return []
        life = f"{self._subject.life}-"
        return (
            None if self._open is None else [each for key, each in self._open.items() if key.startswith(life)]
        )


def _asked(key: str, call: DeniedCall) -> AgentQuestion:
    given: dict[str, Any] = {"input": call.input}
    with suppress(ValueError, TypeError):
        given = dict(json.loads(call.input))
    main = next((name for name in ("cmd", "input") if isinstance(given.get(name), str)), None)
    details = {name: value for name, value in given.items() if name != main}
    text = given[main] if main else ""
    return AgentQuestion(key, "permission", call.tool, given, text, time.time(), details, is_answerable=False)
