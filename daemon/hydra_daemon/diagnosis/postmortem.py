"""Assembles the report that `hydra why` and the page show.

The daemon calls this. While the daemon is down, the command calls it itself.
"""

from hydra_daemon.api.results import Postmortem
from hydra_daemon.diagnosis.advice import advise, budget, standing
from hydra_daemon.diagnosis.history import SessionHistory
from hydra_daemon.model import Session

_EXCERPT_LINES = {"screen": 40, "stderr": 20}


def postmortem(
    history: SessionHistory, session: Session | None, life: int | None = None, screen: str = ""
) -> Postmortem:
    """Returns the report on one life, by default the latest that has ended.

    `session` is the daemon's view, or None while the daemon is down. `screen` is what the pane shows now.
    """
    exit = next((each for each in reversed(history.exits) if life in (None, each.life)), None)
    excerpts = {kind: history.excerpt(exit, kind, lines) for kind, lines in _EXCERPT_LINES.items() if exit}
    return Postmortem(
        standing=standing(history, session),
        advice=advise(history, session),
        exit=exit,
        occupation=history.work_in_progress(exit) if exit else "",
        excerpts=excerpts | ({"debug": history.relevant_debug_lines(exit, 12)} if exit else {}),
        denials=history.denials(20),
        swept=[
            name
            for each in history.ledger.sweeps
            if exit and each.life == exit.life
            for name in each.processes
        ],
        budget=budget(history),
        screen=history.without_secrets(screen, _EXCERPT_LINES["screen"]),
    )
