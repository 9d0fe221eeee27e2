"""Handles the operations on the daemon itself: ping, health, the journal's events, and `down`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import trio

from hydra_daemon import __version__
from hydra_daemon.api import table
from hydra_daemon.api.operation import Params
from hydra_daemon.api.params import Down, Events, Subscribe
from hydra_daemon.api.results import DownResult, Pong, Subscribed
from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError
from hydra_daemon.host.tmux import Tmux
from hydra_daemon.model import Counts, Event, Health
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.runs.runs import Runs
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.journal import Journal
from hydra_daemon.tasks.driver import Driver

_EVENTS_PER_PAGE = 1000


@dataclass(frozen=True, slots=True)
class DaemonOperations:
    state: StateDir
    ws_url: str
    journal: Journal
    fleet: Fleet
    runs: Runs
    tasks: Driver
    tmux: Tmux
    stopping: trio.Event

    @handles(table.PING)
    def ping(self, _: Caller, __: Params) -> Pong:
        return Pong(os.getpid())

    @handles(table.HEALTH)
    async def health(self, _: Caller, __: Params) -> Health:
        live = [session for session in self.fleet if not session.ended]
        roles = sorted({session.row.role for session in live})
        return Health(
            pid=os.getpid(),
            version=__version__,
            socket=str(self.state.socket),
            ws_url=self.ws_url,
            tmux_socket=str(self.state.tmux_socket),
            sessions=_count(live),
            roles={role: _count([each for each in live if each.row.role == role]) for role in roles},
            tmux=await self.tmux.status(),
        )

    @handles(table.EVENTS)
    def events(self, _: Caller, params: Events) -> list[Event]:
        limit = min(params.limit or _EVENTS_PER_PAGE, _EVENTS_PER_PAGE)
        return self.journal.after(max(params.after, params.since), limit)

    @handles(table.SUBSCRIBE)
    def subscribe(self, _: Caller, params: Subscribe) -> Subscribed:
        """Refuses a subscription that would miss pruned events. The connection itself sends the events."""
        since = params.since
        if since and (following := self.journal.after(since, limit=1)) and following[0].seq > since + 1:
            raise HydraError(
                f"The events from {since + 1} to {following[0].seq - 1} are no longer kept."
                " Subscribe with `since` 0 for all that are."
            )
        return Subscribed(self.journal.latest())

    @handles(table.DOWN)
    async def down(self, _: Caller, params: Down) -> DownResult:
        stopped = await self._stop_everything("stopped by `hydra down --all`") if params.all else 0
        self.stopping.set()
        return DownResult(stopped)

    async def _stop_everything(self, reason: str) -> int:
        """Stops tasks, runs, supervised sessions and tmux. Returns how many sessions were left to stop."""
        await self.tasks.stop_all(reason)
        await self.runs.cancel_all(reason)
        stopped = 0
        while live := [each for each in self.fleet if each.launch and not each.ended]:
            stopped += len(live)
            for session in live:
                self.fleet.stop(session, reason)
            for session in live:
                await session.stopped()
        await self.tmux.stop_server()
        return stopped


def _count(sessions: Sequence[TrackedSession]) -> Counts:
    connected = sum(session.connected for session in sessions)
    return Counts(len(sessions), connected, len(sessions) - connected)
