"""Which way a session's messages go at present, and what will prove that they arrived."""

from dataclasses import dataclass
from typing import Literal

from hydra_daemon.messages.connections import Bridge, Connections
from hydra_daemon.sessions.session import TrackedSession


@dataclass(frozen=True, slots=True)
class Route:
    bridge: Bridge
    carrier: Bridge | None
    """The bridge itself, or the courier beside it. None while that courier is missing."""
    receipts: Literal["acks", "transcript"] | None
    epoch: str
    """What was sent under another epoch, and has no receipt, went down with that life or connection."""

    @property
    def by_inbox(self) -> bool:
        return self.carrier is not None and self.carrier.said.inbox


def route_to(session: TrackedSession, connections: Connections) -> Route | None:
    bridge = connections.holder(session)
    if bridge is None or not _takes_messages(session):
        return None
    if bridge.said.acks:
        return Route(bridge, bridge, "acks", bridge.id)
    if session.runs_claude:
        has_courier = not bridge.said.inbox and _has(session, "inbox")
        carrier = connections.holder(session, "courier") if has_courier else bridge
        return Route(bridge, carrier, "transcript", life_epoch(session))
    if session.claude_status():
        return Route(bridge, bridge, "transcript", life_epoch(session))
    return Route(bridge, bridge, None, bridge.id)


def life_epoch(session: TrackedSession) -> str:
    process = session.outsider.process
    return f"process {process.pid}" if process else f"life {session.life}"


def is_starting(session: TrackedSession) -> bool:
    """A message that overtook the life's first prompt would be taken for it, and the prompt be lost."""
    return session.runs_claude and (not _has(session, "ready") or _has(session, "asked"))


def is_idle(session: TrackedSession) -> bool:
    status = session.claude_status()
    return (status.status if status else session.doing.activity) == "idle"


def _takes_messages(session: TrackedSession) -> bool:
    """A bridge outlasts its agent by a moment, and would swallow them."""
    if session.launch is None:
        return True
    agent = session.agent
    return session.row.wanted == "run" and agent is not None and agent.alive()


def _has(session: TrackedSession, marker: str) -> bool:
    return session.files.of_life(session.life, marker).exists()
