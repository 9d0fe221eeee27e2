"""Gets messages into a Claude Code that Hydra started.

The bridge normally does that, through the agent's inbox or a channel. This module says when the agent is
ready, and as a last resort types one line into its pane, which asks it to fetch its messages.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from hydra_daemon.agents.claude.state import claude_home, read_status
from hydra_daemon.agents.kind import MessageInput
from hydra_daemon.agents.launch import full_environment
from hydra_daemon.base.text import last_lines
from hydra_daemon.host.tmux import Pane, Tmux, Unanswered

NUDGE = "Hydra has messages for you. Call the hydra tool fetch_messages, then answer with its tool reply."

_PROMPT = "❯"  # noqa: RUF001
_BORDER = "─"


class ClaudeMessageInput(MessageInput):
    nudges = True

    def is_starting(self) -> bool:
        """Returns True until the life has started and taken in its first prompt.

        A message that overtook that prompt would be taken for it, and the prompt would be lost.
        """
        return not self._has_marker("ready") or self._has_marker("asked")

    def has_courier(self) -> bool:
        return self._has_marker("inbox")

    def awaits_tools(self) -> bool:
        return True

    async def nudge(self, tmux: Tmux, pane: Pane, is_idle: Callable[[], bool]) -> bool:
        """Types the NUDGE line, unless it could join a person's draft or answer a dialog."""
        with suppress(Unanswered):
            if has_empty_input(await tmux.capture(pane)):
                line = await tmux.cursor_line(pane)
                if line and line.strip() == _PROMPT and is_idle():
                    await tmux.submit_line(pane, NUDGE)
                    return True
        return False

    async def close_limit_menu(self, tmux: Tmux, pane: Pane) -> bool:
        """Presses Esc if the usage limit's menu is open, since the agent takes in no message meanwhile.

        Both the status and the screen must show the menu, because Esc would interrupt or decline anything
        else.
        """
        agent, launch = self.session.agent, self.session.launch
        assert launch
        status = read_status(claude_home(full_environment(launch), launch.cwd), agent.pid) if agent else None
        with suppress(Unanswered):
            if status and status.status == "waiting" and is_limit_menu(await tmux.capture(pane)):
                await tmux.press_escape(pane)
                return True
        return False

    def _has_marker(self, marker: str) -> bool:
        return self.session.files.of_life(self.session.life, marker).exists()


def is_limit_menu(screen: str) -> bool:
    footer = " ".join(last_lines(screen, 12).split())
    return "Stop and wait for limit to reset" in footer and footer.lower().endswith("esc to cancel")


def has_empty_input(screen: str) -> bool:
    """Returns whether the input box is empty.

    The box's border must come right below the prompt, since a draft can begin with an empty line.
    """
    lines = (line.strip() for line in screen.split("\n"))
    return any(line == _PROMPT and below.startswith(_BORDER) for line, below in pairwise(lines))
