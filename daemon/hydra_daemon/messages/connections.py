"""Keeps track of the connections that bridges have registered for each session.

A session has at most one connection in the role `session`, which is its bridge, and one in the role
`courier`. It may have any number in the role `control`, which only call tools. hub.py decides who may
register.
"""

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
        """Whether the client came by the Unix socket, which only this user can open."""

    @property
    def peer_pid(self) -> int | None: ...

    def send(self, frame: Frame) -> None: ...

    async def flush(self) -> bool:
        """Waits until all that was sent has been written. Returns False if the connection ended first."""

    def finish(self, last: Frame) -> None:
        """Sends a last frame, and closes the connection once that is written."""


class Registration(msgspec.Struct, rename="camel"):
    """The fields of a `register` frame. A `Kind` may read further ones, to recognise a hand-started agent."""

    session_id: str
    session_token: str | None = None
    connection_role: Literal["session", "control", "courier"] = "session"
    """A courier stands beside a Node bridge, and only carries messages to the agent's inbox."""
    cwd: _Path | None = None
    pid: _Pid | None = None
    """The pid of the bridge itself."""
    agent_pid: _Pid | None = None
    acks: bool = False
    """Whether the bridge acknowledges each message."""
    inbox: bool = False
    """Whether the bridge can write to the agent's inbox."""
    self_named: bool = False
    """Whether the bridge made its id up, and will take another if that one is in use."""


@dataclass(eq=False, slots=True)
class Bridge:
    """One registered connection, in any role."""

    link: Sender
    registration: Registration
    life: int
    """The number of the session's life when the connection registered."""
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    open: bool = True

    def notify(self, content: str, meta: dict[str, str]) -> None:
        self.link.send({"type": "notification", "content": content, "meta": meta})

    def dismiss(self, reason: str) -> None:
        self.open = False
        self.link.finish(refusal(reason))


def refusal(reason: str) -> Frame:
    """Returns an error frame. The Node bridge skips it, and sees only that the connection closes."""
    return {"type": "error", "ok": False, "error": reason}


class Connections:
    def __init__(self) -> None:
        self._by_session: dict[str, list[Bridge]] = {}
        self._flap_guards: defaultdict[str, FlapGuard] = defaultdict(FlapGuard)
        self._disconnects = Counter[str]()

    def holder(self, session: TrackedSession, role: str = "session") -> Bridge | None:
        """Returns the session's connection in that role."""
        bridges = self._by_session.get(session.id, ())
        return next((each for each in bridges if each.registration.connection_role == role), None)

    def listener(self, session: TrackedSession) -> Bridge | None:
        """Returns the session's bridge, if there is an agent for it to hand messages to.

        A bridge outlasts its agent by a moment.
        """
        agent = session.agent
        listens = session.launch is None or (session.row.wanted == "run" and agent and agent.alive())
        return self.holder(session) if listens else None

    def disconnect_count(self, session: TrackedSession) -> int:
        """Returns how many of the session's bridges have come and gone."""
        return self._disconnects[session.id]

    def flap_guard(self, session: TrackedSession) -> FlapGuard:
        return self._flap_guards[session.id]

    def keep_alive(self, session: TrackedSession) -> None:
        """Sends the session's bridge a keepalive.

        It never goes by the courier: it is only for the connection's sake, and in the inbox it would start a
        turn.
        """
        if bridge := self.listener(session):
            bridge.notify(KEEPALIVE, {"user": "system"})

    def add(self, session: TrackedSession, bridge: Bridge) -> None:
        self._by_session.setdefault(session.id, []).append(bridge)

    def remove(self, session: TrackedSession, bridge: Bridge) -> bool:
        """Forgets the connection. Returns False if it had been removed before."""
        bridge.open = False
        bridges = self._by_session.get(session.id, [])
        if bridge not in bridges:
            return False
        bridges.remove(bridge)
        self._disconnects[session.id] += bridge.registration.connection_role == "session"
        if not bridges:
            del self._by_session[session.id]
        return True

    def dismiss_all(self, session: TrackedSession) -> None:
        """Closes and forgets every connection of a session that has ended."""
        self._flap_guards.pop(session.id, None)
        self._disconnects.pop(session.id, None)
        for bridge in self._by_session.pop(session.id, ()):
            bridge.dismiss(f"{session.name} has ended.")
        session.set_bridge(connected=False)
