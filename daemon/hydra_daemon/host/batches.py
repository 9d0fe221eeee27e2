"""Lets callers that want the same kind of work at the same time share one run of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import trio

from hydra_daemon.errors import HydraError

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(eq=False, slots=True)
class _BatchedCall(Generic[Item, Result]):
    item: Item
    result: Result | None = None
    error: HydraError | None = None


class Batches(Generic[Item, Result]):
    """Runs `work` on batches of at most `most` items, and gives each caller in a batch the same result.

    A lone caller is served at once. Callers that come meanwhile are served together, by the next run.
    """

    def __init__(self, work: Callable[[list[Item]], Awaitable[Result]], most: int | None = None) -> None:
        self._work = work
        self._most = most
        self._waiting: list[_BatchedCall[Item, Result]] = []
        self._run_ended: trio.Event | None = None

    async def join(self, item: Item) -> Result:
        """Adds the item to the next batch, and returns its result. That run begins after this call."""
        request = _BatchedCall[Item, Result](item)
        self._waiting.append(request)
        try:
            while request.result is None:
                if request.error:
                    raise request.error
                await (self._run() if self._run_ended is None else self._run_ended.wait())
        finally:
            if request in self._waiting:  # The caller was cancelled.
                self._waiting.remove(request)
        return request.result

    async def _run(self) -> None:
        """Runs one batch. If its caller is cancelled, one of the others that are waiting runs it again."""
        self._run_ended = ended = trio.Event()
        try:
            await trio.lowlevel.checkpoint()  # Callers that are ready in this same instant can join.
            batch = self._waiting[: self._most]
            result = await self._work([request.item for request in batch])
            for request in batch:
                request.result = result
        except HydraError as error:
            # Every waiting caller gets the error, or a hung server would hold the last in line for minutes.
            for request in self._waiting:
                request.error = error
        finally:
            self._waiting = [each for each in self._waiting if each.result is None and not each.error]
            self._run_ended = None
            ended.set()
