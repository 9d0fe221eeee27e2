"""Handles the loss of many sessions at once, as when tmux or the machine goes down.

Their relaunches are spaced out, after a short burst, and the journal gets one line about the common cause.
"""

import math

import trio

from hydra_daemon.store.journal import Journal

_SPACING = {True: 0.5, False: 0.02}
"""The seconds between two relaunches, by `heavy`.

An agent is heavy, since it takes a core for about a second to start. A plain command is not.
"""
_BURST = 3
_TOGETHER = 1.0
"""Losses that follow each other within this many seconds are reported together."""


class Pacing:
    def __init__(self, journal: Journal, nursery: trio.Nursery) -> None:
        self._journal = journal
        self._nursery = nursery
        self._free_at = dict.fromkeys(_SPACING, -math.inf)
        self._queues = {heavy: trio.Lock() for heavy in _SPACING}
        self._lost: list[str] = []

    async def wait_turn(self, *, heavy: bool) -> None:
        """Returns when a relaunch may go ahead. One that is cancelled gives up its place."""
        spacing = _SPACING[heavy]
        async with self._queues[heavy]:
            turn = max(self._free_at[heavy], trio.current_time() - spacing * (_BURST - 1))
            await trio.sleep_until(turn)
            self._free_at[heavy] = turn + spacing

    def count_loss(self, name: str) -> None:
        """Notes that the session of this name has vanished from tmux."""
        if not self._lost:
            self._nursery.start_soon(self._report_losses)
        self._lost.append(name)

    async def _report_losses(self) -> None:
        counted = 0
        while counted < len(self._lost):
            counted = len(self._lost)
            await trio.sleep(_TOGETHER)
        names, self._lost = sorted(set(self._lost)), []
        if len(names) > 1:
            text = f"{len(names)} sessions vanished at once, which points to the tmux server or the machine"
            self._journal.note("host.sessions_lost", text, data={"sessions": names})
