"""Finds a session's route: from what its bridge says that it can do, and what its kind offers."""

from functools import partial

from hydra_daemon.messages.connections import Bridge, Connections
from hydra_daemon.messages.delivery import Route, Way
from hydra_daemon.sessions.session import TrackedSession


def route_to(session: TrackedSession, connections: Connections) -> Route | None:
    if (bridge := connections.listener(session)) is None:
        return None
    inlet, carrier = session.inlet, carrier_of(session, connections)
    route = partial(Route, bridge.id, nudges=inlet.nudges)
    way: Way | None = None if carrier is None else "inbox" if carrier.said.inbox else "channel"
    if bridge.said.acks:
        return route(way, "acks", bridge.id)
    if queue := inlet.queue():
        return route("queue", "transcript", queue)
    if session.observer.gives_receipts():
        return route(way, "transcript", life_epoch(session))
    return route(way, None, bridge.id)


def carrier_of(session: TrackedSession, connections: Connections) -> Bridge | None:
    """The session's bridge, or the courier beside it."""
    bridge = connections.holder(session)
    needs_courier = bridge and not (bridge.said.acks or bridge.said.inbox) and session.inlet.has_courier()
    return connections.holder(session, "courier") if needs_courier else bridge


def life_epoch(session: TrackedSession) -> str:
    outsider = None if session.launch else session.agent
    return f"process {outsider.pid}" if outsider else f"life {session.life}"
