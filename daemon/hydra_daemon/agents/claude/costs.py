"""Adds up what a session has cost, from the readings that its status line appends to the file `costs`.

A line is the format's version, the life, the conversation, Claude Code's total in dollars, and the context's
percentage. That total starts afresh after a kill and is restored after a clean exit, so only its rises count.

With `final` in place of the percentage, the total is the last one in the transcript when the agent left the
conversation. After a kill that is an earlier life's, so such a line can raise the total but not lower it.
"""

from contextlib import suppress
from pathlib import Path

from hydra_daemon.agents.transcript import Transcript


class Costs(Transcript):
    """Reads the file `costs`. That is no transcript, but it is read in the same way as it grows."""

    def __init__(self, path: Path, fresh_conversation: str) -> None:
        """`fresh_conversation` is known to have begun at no cost, so its first reading counts in full."""
        super().__init__(path, fresh_conversation)
        self.usd: float | None = None
        self.context_percent: float | None = None
        self.lives: set[int] = set()
        """The status line has given a reading in each of these lives."""
        self._totals = {fresh_conversation: 0.0}

    def parse_line(self, line: bytes) -> None:
        version, life, conversation, dollars, percent = line.decode().split()
        if version != "1":
            return
        total = float(dollars)
        before = self._totals.get(conversation, total)
        self.usd = (self.usd or 0) + max(0, total - before)
        if percent == "final":
            self._totals[conversation] = max(before, total)
            return
        self._totals[conversation] = total
        self.lives.add(int(life))
        self.context_percent = None
        with suppress(ValueError):
            self.context_percent = float(percent)
