"""Codex's approvals, as questions that only the pane can answer.

Its hook for them hides the dialog and has to be trusted by hand, and its app server would do the work outside
the pane. So all that is known is that the title says that one is open, and which calls have no result yet.
"""

import json
import secrets
import time
from contextlib import suppress
from typing import Any

from hydra_daemon.agents.asking import Asked, Questions
from hydra_daemon.agents.transcript import Refusal


class Approvals(Questions):
    def __init__(self) -> None:
        self._open: dict[str, Asked] = {}

    def see(self, calls: list[Refusal]) -> None:
        self._open = {each.call: self._open.get(each.call) or _asked(each) for each in calls}

    def look(self) -> list[Asked]:
        return list(self._open.values())


def _asked(call: Refusal) -> Asked:
    """With a new key each time, since a call may be seen at an approval again after it seemed past it."""
    given: dict[str, Any] = {"input": call.input}
    with suppress(ValueError, TypeError):
        given = dict(json.loads(call.input))
    main = next((name for name in ("cmd", "input") if isinstance(given.get(name), str)), None)
    details = {name: value for name, value in given.items() if name != main}
    text = given[main] if main else ""
    return Asked(
        secrets.token_hex(8), "permission", call.tool, given, text, time.time(), details, is_answerable=False
    )
