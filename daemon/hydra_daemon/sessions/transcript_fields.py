"""What a session's transcript and observer add to its row: its spending, last answer and denials."""

from typing import Any

from hydra_daemon.agents.reports import Spending
from hydra_daemon.agents.transcript import Transcript
from hydra_daemon.base.text import well_formed
from hydra_daemon.store.sessions import SessionRow

_ANSWER_KEPT = 500


def changes_to(row: SessionRow, transcript: Transcript | None, spending: Spending) -> dict[str, Any]:
    found: dict[str, Any] = {"partial": spending.partial, "context_percent": spending.context_percent}
    if spending.cost_usd is not None:
        found["cost_usd"] = round(spending.cost_usd, 6)
    if transcript:
        found["transcript"] = str(transcript.path)
        if transcript.last_answer:
            found["last_answer"] = well_formed(transcript.last_answer[:_ANSWER_KEPT])
        if transcript.tokens:
            # Version 0.1 counted under the conversation's id.
            others = {key: used for key, used in row.tokens.items() if key != transcript.conversation}
            used = max(transcript.tokens, row.tokens.get(transcript.identity, 0))
            found["tokens"] = others | {transcript.identity: used}
    return {name: value for name, value in found.items() if value != getattr(row, name)}
