"""The registered connections of each session, by role."""

import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Literal, Protocol

import msgspec

from hydra_daemon.base.wire import KEEPALIVE, Frame
from hydra_daemon.messages.flapping import FlapGuard
from hydra_daemon.sessions.session import TrackedSession

_Pid = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
_Path = Annotated[str, msgspec.Meta(max_length=4096)]


class Sender(Protocol):
    """The sending half of a client's connection, on either transport."""

    @property
    def trusted(self) -> bool:
        """It came by the Unix socket, which only this user can open."""

    @property
    def peer_pid(self) -> int | None: ...

    def send(self, frame: Frame) -> None: ...

    async def flush(self) -> bool:
        """Whether all that was sent has been written. False if the connection ended first."""

    def finish(self, last: Frame) -> None:
        """Closes once this frame is written."""


class Registration(msgspec.Struct, rename="camel"):
    """A kind may read further fields of the frame, to recognise a hand-started agent."""

    session_id: str
    session_token: str | None = None
    connection_role: Literal["session", "control", "courier"] = "session"
    """A courier stands beside a Node bridge, and only carries messages to the agent's inbox."""
    cwd: _Path | None = None
    pid: _Pid | None = None
    agent_pid: _Pid | None = None
    acks: bool = False
    inbox: bool = False
    self_named: bool = False
    """It made its id up, and takes another if that one is in use."""


@dataclass(eq=False, slots=True)
class Bridge:
    link: Sender
    said: Registration
    life: int
    """The session's, when it registered."""
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    open: bool = True

    def notify(self, content: str, meta: dict[str, str]) -> None:
        self.link.send({"type": "notification", "content": content, "meta": meta})

    def dismiss(self, reason: str) -> None:
        self.open = False
        self.link.finish(refusal(reason))


def refusal(reason: str) -> Frame:
    """The Node bridge skips this frame, and sees only that the connection closes."""
    return {"type": "error", "ok": False, "error": reason}


class Connections:
    def __init__(self) -> None:
        self._by_session: dict[str, list[Bridge]] = {}
        self._rivalries: defaultdict[str, FlapGuard] = defaultdict(FlapGuard)
        self._departures = Counter[str]()

    def holder(self, session: TrackedSession, role: str = "session") -> Bridge | None:
        bridges = self._by_session.get(session.id, ())
        return next((each for each in bridges if each.said.connection_role == role), None)

    def listener(self, session: TrackedSession) -> Bridge | None:
        """The holder, if it has an agent to hand messages to: a bridge outlasts its agent by a moment."""
        agent = session.agent
        listens = session.launch is None or (session.row.wanted == "run" and agent and agent.alive())
        return self.holder(session) if listens else None

    def departures(self, session: TrackedSession) -> int:
        """How many of the session's bridges have come and gone."""
        return self._departures[session.id]

    def rivalry(self, session: TrackedSession) -> FlapGuard:
        return self._rivalries[session.id]

    def keep_alive(self, session: TrackedSession) -> None:
        """It is for the connection's sake, so never by the courier: in the inbox it would start a turn."""
        if bridge := self.listener(session):
            bridge.notify(KEEPALIVE, {"user": "system"})

    def add(self, session: TrackedSession, bridge: Bridge) -> None:
        self._by_session.setdefault(session.id, []).append(bridge)

    def remove(self, session: TrackedSession, bridge: Bridge) -> bool:
        """False if it had been removed before."""
        bridge.open = False
        bridges = self._by_session.get(session.id, [])
        if bridge not in bridges:
            return False
        bridges.remove(bridge)
        self._departures[session.id] += bridge.said.connection_role == "session"
        if not bridges:
            del self._by_session[session.id]
        return True

    def dismiss_all(self, session: TrackedSession) -> None:
        """Of a session that has ended."""
        self._rivalries.pop(session.id, None)
        self._departures.pop(session.id, None)
        for bridge in self._by_session.pop(session.id, ()):
            bridge.dismiss(f"{session.name} has ended.")
        session.show_bridge(connected=False)
