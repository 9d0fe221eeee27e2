"""The last resort: one fixed line, typed for an idle Claude Code that no message has reached."""

from contextlib import suppress
from itertools import pairwise

from hydra_daemon.host.tmux import Tmux, Unanswered
from hydra_daemon.messages.routes import is_idle
from hydra_daemon.sessions.session import TrackedSession

NUDGE = "Hydra has messages for you. Call the hydra tool fetch_messages, then answer with its tool reply."

_PROMPT = "❯"  # noqa: RUF001
_BORDER = "─"


async def nudge(session: TrackedSession, tmux: Tmux) -> bool:
    """False, with nothing typed, if the line could join a person's draft or answer a dialog."""
    with suppress(Unanswered):
        if (pane := session.pane) and has_empty_input(await tmux.capture(pane)):
            line = await tmux.cursor_line(pane)
            if line and line.strip() == _PROMPT and is_idle(session):
                await tmux.submit_line(pane, NUDGE)
                return True
    return False


def has_empty_input(screen: str) -> bool:
    """The box must close at once, since a draft can begin with an empty line."""
    lines = (line.strip() for line in screen.split("\n"))
    return any(line == _PROMPT and below.startswith(_BORDER) for line, below in pairwise(lines))
