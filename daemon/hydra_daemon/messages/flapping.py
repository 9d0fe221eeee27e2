"""Stops two bridges that claim one session's id from displacing each other for ever.

A bridge that registers normally replaces the one that holds the id. After SWAPS_ALLOWED such swaps within
WINDOW seconds, the holder stays and newcomers are refused, until a whole window passes with no newcomer.
"""

from collections import deque
from typing import Literal

SWAPS_ALLOWED = 5
WINDOW = 60.0


class FlapGuard:
    def __init__(self) -> None:
        self._challenges: deque[float] = deque(maxlen=SWAPS_ALLOWED)
        self._damped = False

    def challenge(self, now: float) -> Literal["replace", "refuse and report", "refuse"]:
        """Decides what to do with a bridge that registers while another holds the id."""
        was_damped, earlier = self._damped, self._challenges
        if was_damped:
            self._damped = now - earlier[-1] < WINDOW
        else:
            self._damped = len(earlier) == SWAPS_ALLOWED and now - earlier[0] < WINDOW
        earlier.append(now)
        if not self._damped:
            return "replace"
        return "refuse" if was_damped else "refuse and report"
