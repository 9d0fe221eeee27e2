"""The way into a supervised Claude Code: its inbox, a channel, and as the last resort one typed line."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from hydra_daemon.agents.claude.state import claude_home, read_status
from hydra_daemon.agents.kind import Inlet
from hydra_daemon.agents.launch import full_environment
from hydra_daemon.base.text import last_lines
from hydra_daemon.host.tmux import Pane, Tmux, Unanswered

NUDGE = "Hydra has messages for you. Call the hydra tool fetch_messages, then answer with its tool reply."

_PROMPT = "❯"  # noqa: RUF001
_BORDER = "─"


class ClaudeInlet(Inlet):
    nudges = True

    def is_starting(self) -> bool:
        """A message that overtook the life's first prompt would be taken for it, and the prompt be lost."""
        return not self._has("ready") or self._has("asked")

    def has_courier(self) -> bool:
        return self._has("inbox")

    def awaits_tools(self) -> bool:
        return True

    async def nudge(self, tmux: Tmux, pane: Pane, is_idle: Callable[[], bool]) -> bool:
        """Nothing is typed if the line could join a person's draft or answer a dialog."""
        with suppress(Unanswered):
            if has_empty_input(await tmux.capture(pane)):
                line = await tmux.cursor_line(pane)
                if line and line.strip() == _PROMPT and is_idle():
                    await tmux.submit_line(pane, NUDGE)
                    return True
        return False

    async def close_limit_menu(self, tmux: Tmux, pane: Pane) -> bool:
        """It takes in no message while that is open. Esc would interrupt or decline anything else."""
        agent, launch = self.subject.agent, self.subject.launch
        assert launch
        status = read_status(claude_home(full_environment(launch), launch.cwd), agent.pid) if agent else None
        with suppress(Unanswered):
            if status and status.status == "waiting" and is_limit_menu(await tmux.capture(pane)):
                await tmux.press_escape(pane)
                return True
        return False

    def _has(self, marker: str) -> bool:
        return self.subject.files.of_life(self.subject.life, marker).exists()


def is_limit_menu(screen: str) -> bool:
    foot = " ".join(last_lines(screen, 12).split())
    return "Stop and wait for limit to reset" in foot and foot.lower().endswith("esc to cancel")


def has_empty_input(screen: str) -> bool:
    """The box must close at once, since a draft can begin with an empty line."""
    lines = (line.strip() for line in screen.split("\n"))
    return any(line == _PROMPT and below.startswith(_BORDER) for line, below in pairwise(lines))
