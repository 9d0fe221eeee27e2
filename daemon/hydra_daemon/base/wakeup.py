"""Lets a trio task wait for something to change, without polling."""

import math
from collections.abc import Callable

import trio


def at_most(seconds: float | None) -> trio.CancelScope:
    """Returns a scope that is cancelled after `seconds`, or never if that is None."""
    return trio.move_on_after(math.inf if seconds is None else seconds)


async def any_of(events: list[trio.Event]) -> None:
    """Waits until any one of the events is set."""

    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in events:
            nursery.start_soon(wait, event)


class Wakeup:
    """A signal that something has changed. It can be given again and again, and wakes every waiter."""

    def __init__(self) -> None:
        self._event = trio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event = trio.Event()

    def upcoming(self) -> trio.Event:
        """Returns the event that the next `announce` sets.

        Take it before reading the state, so that no change can slip between the reading and the wait.
        """
        return self._event

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits until the condition holds. It is tested now, and again after each `announce`."""
        while not condition():
            await self._event.wait()
