"""Finds the route by which messages reach a session, from what its bridge and its kind of agent offer."""

from functools import partial

from hydra_daemon.messages.connections import Bridge, Connections
from hydra_daemon.messages.delivery import Route, Way
from hydra_daemon.sessions.session import TrackedSession


def route_to(session: TrackedSession, connections: Connections) -> Route | None:
    """Returns the session's present route, or None if no agent is listening.

    The first proof of arrival that is available is used: the bridge's acks, or else the agent's transcript,
    or else none.
    """
    if (bridge := connections.listener(session)) is None:
        return None
    message_input, carrier = session.message_input, carrier_of(session, connections)
    route = partial(Route, bridge.id, nudges=message_input.nudges)
    way: Way | None = None
    if carrier is not None:
        way = "inbox" if carrier.registration.inbox else "channel"
    if bridge.registration.acks:
        return route(way, "acks", bridge.id)
    if queue := message_input.queue():
        return route("queue", "transcript", queue)
    if session.observer.gives_receipts():
        return route(way, "transcript", life_epoch(session))
    return route(way, None, bridge.id)


def carrier_of(session: TrackedSession, connections: Connections) -> Bridge | None:
    """Returns the connection that carries the session's messages: its bridge, or else a courier.

    A courier is a second connection, which writes to the agent's inbox for a bridge that can neither do that
    nor acknowledge messages.
    """
    bridge = connections.holder(session)
    if bridge is None or bridge.registration.acks or bridge.registration.inbox:
        return bridge
    return connections.holder(session, "courier") if session.message_input.has_courier() else bridge


def life_epoch(session: TrackedSession) -> str:
    """Returns a name for the agent's present life. When it changes, unreceived messages are sent again."""
    external_process = None if session.launch else session.agent
    return f"process {external_process.pid}" if external_process else f"life {session.life}"
