"""The control commands for the daemon itself."""

import os
from collections.abc import Sequence

from hydra_daemon import __version__, model
from hydra_daemon.base.wire import Frame
from hydra_daemon.operations.dispatch import Limit, Params, Seq
from hydra_daemon.server.daemon import Daemon
from hydra_daemon.sessions.session import TrackedSession

_EVENTS_A_PAGE = 1000


class Events(Params):
    after: Seq = 0
    since: Seq = 0
    limit: Limit = _EVENTS_A_PAGE


class Down(Params):
    all: bool = False


def add_daemon_commands(daemon: Daemon) -> None:
    fleet = daemon.fleet

    async def health(_: Params) -> model.Health:
        live = [session for session in fleet if not session.ended]
        roles = sorted({session.row.role for session in live})
        return model.Health(
            pid=os.getpid(),
            version=__version__,
            socket=str(daemon.state.socket),
            ws_url=daemon.ws_url,
            tmux_socket=str(daemon.state.tmux_socket),
            sessions=_count(live),
            roles={role: _count([each for each in live if each.row.role == role]) for role in roles},
            tmux=await fleet.tmux.status(),
        )

    def events(params: Events) -> list[model.Event]:
        return daemon.store.journal.after(max(params.after, params.since), min(params.limit, _EVENTS_A_PAGE))

    async def down(params: Down) -> Frame:
        reason, stopped = "stopped by `hydra down --all`", 0
        for wind_up in daemon.before_down_all if params.all else ():
            await wind_up(reason)
        while params.all and (live := [each for each in fleet if each.launch and not each.ended]):
            stopped += len(live)
            for session in live:
                fleet.stop(session, reason)
            for session in live:
                await session.stopped()
        if params.all:
            await fleet.tmux.stop_server()
        daemon.stopping.set()
        return {"stopped": stopped}

    daemon.commands.add("ping", Params, lambda _: {"pid": os.getpid()})
    daemon.commands.add("health", Params, health)
    daemon.commands.add("events", Events, events)
    daemon.commands.add("down", Down, down)


def _count(sessions: Sequence[TrackedSession]) -> model.Counts:
    connected = sum(session.connected for session in sessions)
    return model.Counts(len(sessions), connected, len(sessions) - connected)
