"""Waiting for something to change, without polling."""

import math
from collections.abc import Callable

import trio


def at_most(seconds: float | None) -> trio.CancelScope:
    return trio.move_on_after(math.inf if seconds is None else seconds)


async def any_of(events: list[trio.Event]) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in events:
            nursery.start_soon(wait, event)


class Wakeup:
    def __init__(self) -> None:
        self._event = trio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event = trio.Event()

    def upcoming(self) -> trio.Event:
        """Take this before looking at the state, and no change can slip between the look and the wait."""
        return self._event

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()
