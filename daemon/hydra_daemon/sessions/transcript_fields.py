"""Works out the fields of a session's row that come from its transcript: its spending and last answer."""

from typing import Any

from hydra_daemon.agents.reports import Spending
from hydra_daemon.agents.transcript import Transcript
from hydra_daemon.base.text import well_formed
from hydra_daemon.store.sessions import SessionRow

_ANSWER_KEPT = 500


def changed_fields(row: SessionRow, transcript: Transcript | None, spending: Spending) -> dict[str, Any]:
    """Returns the new value of each field in which the transcript or the spending differs from the row."""
    found: dict[str, Any] = {"partial": spending.partial, "context_percent": spending.context_percent}
    if spending.cost_usd is not None:
        found["cost_usd"] = round(spending.cost_usd, 6)
    if transcript:
        found["transcript"] = str(transcript.path)
        if transcript.last_answer:
            found["last_answer"] = well_formed(transcript.last_answer[:_ANSWER_KEPT])
        if transcript.tokens:
            # Version 0.1 counted under the conversation's id. That entry is dropped, or it would count twice.
            others = {key: used for key, used in row.tokens.items() if key != transcript.conversation}
            used = max(transcript.tokens, row.tokens.get(transcript.identity, 0))
            found["tokens"] = others | {transcript.identity: used}
    return {name: value for name, value in found.items() if value != getattr(row, name)}
