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
    """A lone caller is served at once. Those who come meanwhile are served together, by the next run."""

    def __init__(self, work: Callable[[list[Item]], Awaitable[Result]], most: int | None = None) -> None:
        self._work = work
        self._most = most
        self._waiting: list[_BatchedCall[Item, Result]] = []
        self._run_ended: trio.Event | None = None

    async def join(self, item: Item) -> Result:
        """The result of a run that began after this call, so it is never stale."""
        request = _BatchedCall[Item, Result](item)
        self._waiting.append(request)
        try:
            while request.result is None:
                if request.error:
                    raise request.error
                await (self._run() if self._run_ended is None else self._run_ended.wait())
        finally:
            if request in self._waiting:  # cancelled
                self._waiting.remove(request)
        return request.result

    async def _run(self) -> None:
        """If its caller is cancelled, the others are still waiting, and one of them runs it again."""
        self._run_ended = ended = trio.Event()
        try:
            await trio.lowlevel.checkpoint()  # for those that are ready in this same instant
            batch = self._waiting[: self._most]
            result = await self._work([request.item for request in batch])
            for request in batch:
                request.result = result
        except HydraError as error:
            for request in self._waiting:  # or a hung server would hold the last in line for minutes
                request.error = error
        finally:
            self._waiting = [each for each in self._waiting if each.result is None and not each.error]
            self._run_ended = None
            ended.set()
