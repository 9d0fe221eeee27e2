"""The registered connections of each session, by role."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated, Literal, Protocol

import msgspec

from hydra_daemon.base.wire import Frame
from hydra_daemon.sessions.session import TrackedSession

_Pid = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
_Path = Annotated[str, msgspec.Meta(max_length=4096)]


class Link(Protocol):
    """One client's connection, on either transport."""

    @property
    def trusted(self) -> bool:
        """It came by the Unix socket, which only this user can open."""

    def send(self, frame: Frame) -> None: ...

    async def flush(self) -> bool:
        """Whether all that was sent has been written. False if the connection ended first."""

    def finish(self, last: Frame) -> None:
        """Closes once this frame is written."""


class Registration(msgspec.Struct, rename="camel"):
    session_id: str
    session_token: str | None = None
    connection_role: Literal["session", "control", "courier"] = "session"
    """A courier stands beside a Node bridge, and only carries messages to the agent's inbox."""
    claude_session_id: _Path | None = None
    claude_home: _Path | None = None
    cwd: _Path | None = None
    pid: _Pid | None = None
    agent_pid: _Pid | None = None
    acks: bool = False
    inbox: bool = False
    self_named: bool = False
    """It made its id up, and takes another if that one is in use."""


@dataclass(eq=False, slots=True)
class Bridge:
    link: Link
    said: Registration
    life: int
    """The session's, when it registered."""
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    open: bool = True
    past_start: bool = False
    """Its agent has finished starting, though no hook has said so."""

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

    def of(self, session: TrackedSession) -> list[Bridge]:
        return list(self._by_session.get(session.id, ()))

    def holder(self, session: TrackedSession, role: str = "session") -> Bridge | None:
        return next((each for each in self.of(session) if each.said.connection_role == role), None)

    def add(self, session: TrackedSession, bridge: Bridge) -> None:
        self._by_session.setdefault(session.id, []).append(bridge)

    def remove(self, session: TrackedSession, bridge: Bridge) -> bool:
        """False if it had been removed before."""
        bridge.open = False
        bridges = self._by_session.get(session.id, [])
        if bridge not in bridges:
            return False
        bridges.remove(bridge)
        if not bridges:
            del self._by_session[session.id]
        return True
