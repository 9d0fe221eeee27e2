"""Finds the handler of an operation, and represents whoever called it.

People's commands and agents' tools both come through here. A handler is a method marked
`@handles(table.NAME)`, which takes a Caller and the operation's params. A handler that changes something does
any slow work inside `caller.preparing()`, and then stores the change with `caller.accept()`.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio

from hydra_daemon.api.operation import Operation, P, R, Rank
from hydra_daemon.api.table import OPERATIONS
from hydra_daemon.errors import HydraError
from hydra_daemon.host.peers import Peer
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.store import Store

Group = TypeVar("Group")


class Caller:
    """A person, or their program, on one connection. toolbox.py has the subclass for an agent's call."""

    def __init__(self, store: Store, peer: Peer, session: TrackedSession | None = None) -> None:
        self.peer = peer
        self._store = store
        self._session = session
        self._order = trio.Lock()
        self._slow_preparations: set[trio.CancelScope] = set()

    @property
    def rank(self) -> Rank:
        return rank_of(self._session)

    @property
    def agent(self) -> TrackedSession:
        """The session of the agent that is calling."""
        assert self._session, "only for an operation that people are not offered"
        return self._session

    def accept(self, act: Callable[[], R]) -> R:
        """Runs `act` in the one transaction that stores the request. Its effects follow the commit."""
        with self._store.transaction():
            return act()

    @asynccontextmanager
    async def preparing(self, *, slow: bool = False) -> AsyncIterator[None]:
        """Wraps the work that leads up to `accept`.

        The caller's later requests wait for this work, so that all are accepted in their order. Work that is
        `slow`, such as a set-up, holds up no other request, and is cancelled if the caller goes away.
        """
        if not slow:
            async with self._order:
                yield
            return
        with trio.CancelScope() as scope:
            self._slow_preparations.add(scope)
            try:
                yield
            finally:
                self._slow_preparations.discard(scope)
        if scope.cancelled_caught:
            raise HydraError("Called off, since nobody is waiting for the answer. Nothing was started.")

    async def await_earlier_requests(self) -> None:
        """Waits until the caller's earlier requests have been accepted, apart from the slow ones."""
        async with self._order:
            pass

    def leave(self) -> None:
        """Cancels the caller's slow requests, since nobody is waiting for their answers any more."""
        for scope in self._slow_preparations:
            scope.cancel()


def rank_of(session: TrackedSession | None) -> Rank:
    return "person" if session is None else "guest" if session.row.guest else "agent"


Handler = Callable[[Group, Caller, P], R | Awaitable[R]]


def handles(operation: Operation[P, R]) -> Callable[[Handler[Group, P, R]], Handler[Group, P, R]]:
    """Marks a method as the operation's handler. Plain handlers run in order, and async ones side by side."""

    def mark(method: Handler[Group, P, R]) -> Handler[Group, P, R]:
        vars(method)["operation"] = operation
        return method

    return mark


class Dispatcher:
    def __init__(self, *groups: object) -> None:
        """Collects the marked methods of `groups`, which must handle each operation exactly once."""
        marked = [
            (method.operation.name, getattr(group, name))
            for group in groups
            for name, method in vars(type(group)).items()
            if hasattr(method, "operation")
        ]
        self._handlers: dict[str, Callable[[Caller, Any], Any]] = dict(marked)
        unmatched = OPERATIONS.keys() ^ self._handlers.keys()
        assert not unmatched, f"Each needs a place in OPERATIONS and a handler: {unmatched}"
        assert len(marked) == len(self._handlers), "An operation has two handlers."

    def takes_time(self, name: str) -> bool:
        return inspect.iscoroutinefunction(self._handlers.get(name))

    def begin(self, operation: Operation[P, R], caller: Caller, params: P) -> Any:
        """Calls the handler. Returns its result or, if the operation `takes_time`, an awaitable of it."""
        assert caller.rank in operation.callers
        return self._handlers[operation.name](caller, params)
