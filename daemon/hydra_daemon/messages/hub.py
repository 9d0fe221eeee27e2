"""Bridges: who may register as a session, and what a registered connection may do."""

import hmac
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Protocol, TypeGuard

import msgspec
import trio

from hydra_daemon.agents.kind import Introduction
from hydra_daemon.agents.kinds import recognise
from hydra_daemon.base.names import check_name
from hydra_daemon.base.text import one_line
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import HydraError
from hydra_daemon.host import descriptors
from hydra_daemon.host.processes import Process, directory_of
from hydra_daemon.messages.connections import Bridge, Connections, Registration, Sender, refusal
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.sessions import outsiders
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.lifecycle import BridgeChanged
from hydra_daemon.sessions.session import Outsider, TrackedSession
from hydra_daemon.store.database import StoreError, to_blob
from hydra_daemon.store.messages import ID_PATTERN

_CALLS_AT_ONCE = 64


class _NameTaken(HydraError):
    pass


class Tools(Protocol):
    def listing(self, session: TrackedSession) -> list[Frame]: ...

    def takes_time(self, name: str) -> bool: ...

    async def call(self, session: TrackedSession, call_id: str, name: str, arguments: object) -> Frame:
        """The `tool_result` frame."""


class Hub:
    """Once `daemon` is cancelled, a connection that ends says nothing of its session."""

    def __init__(
        self, fleet: Fleet, connections: Connections, mailbox: Mailbox, tools: Tools, daemon: trio.CancelScope
    ) -> None:
        self._fleet = fleet
        self._connections = connections
        self._mailbox = mailbox
        self._tools = tools
        self._daemon_scope = daemon
        self._turned_away: set[str] = set()

    async def serve(self, link: Sender, register: Frame, frames: AsyncIterator[Frame]) -> None:
        """Follows a connection from its `register` to its end."""
        try:
            said, introduction = _read_registration(register)
            self._check_room_for_a_bridge(said)
            said.cwd = said.cwd or directory_of(link.peer_pid)  # the Node bridge sends none
            session = self._identify(said, link)
            bridge = self._admit(session, said, introduction, link)
        except HydraError as error:
            name_taken = {"nameTaken": True} if isinstance(error, _NameTaken) else {}
            return link.finish(refusal(str(error)) | name_taken)
        try:
            async with trio.open_nursery() as slow_calls:
                slots = trio.Semaphore(_CALLS_AT_ONCE)
                async for frame in frames:
                    if bridge.open:
                        await self._take(session, bridge, frame, slow_calls, slots)
                    await trio.lowlevel.checkpoint()
                slow_calls.cancel_scope.cancel()
        finally:
            self._part(session, bridge)

    def _check_room_for_a_bridge(self, said: Registration) -> None:
        """After a restart under a lower limit, there can be more sessions than it allows."""
        if not descriptors.fit_a_bridge():
            if (session := self._fleet.get(said.session_id)) and session.id not in self._turned_away:
                self._turned_away.add(session.id)
                session.note("bridge.refused", descriptors.shortage())
            raise HydraError(descriptors.shortage())

    def _identify(self, said: Registration, link: Sender) -> TrackedSession:
        fleet = self._fleet
        session = fleet.get(said.session_id)
        if session and session.launch:
            _check_token(session, said, link)
            if session.ended:
                raise HydraError(f"{session.name} has ended.")
            session.ledger.refresh()  # the bridge can be quicker than the news of its life
            return session
        if said.connection_role == "courier":
            raise HydraError("Only a supervised session has a courier.")
        if session and not session.ended:
            return session
        # An id outranks a name, so this one would hide the other session from every command.
        if any(other.name == said.session_id and not other.ended for other in fleet):
            raise (_NameTaken if said.self_named else HydraError)(
                f"{said.session_id!r} is the name of another session. Register with its id, or another name."
            )
        if session is None:
            return fleet.join(said.session_id, said.cwd)
        fleet.rejoin(session)
        return session

    def _admit(
        self, session: TrackedSession, said: Registration, introduction: Introduction, link: Sender
    ) -> Bridge:
        role = said.connection_role
        holder = None if role == "control" else self._connections.holder(session, role)
        if holder:
            self._settle_rivalry(session, holder, said)
            self._connections.remove(session, holder)
            holder.dismiss("Another bridge has registered as this session.")
        bridge = Bridge(link, said, session.life)
        self._connections.add(session, bridge)
        self._welcome(session, bridge)
        if role == "session":
            if session.launch is None:
                process = Process.find(said.agent_pid) if said.agent_pid else None
                outsiders.learn(session, Outsider(process, introduction), said.cwd)
            self._bridge_changed(session, connected=True)
            if said.pid is None and session.inlet.awaits_tools():
                # The older Node bridge never asks for its tools, and tells the agent only of a second list.
                self._welcome(session, bridge)
                _note_tools_known(session)
        session.wakeup.announce()
        return bridge

    def _settle_rivalry(self, session: TrackedSession, holder: Bridge, said: Registration) -> None:
        if holder.life < session.life:
            return
        if said.self_named and holder.said.pid != said.pid:
            raise _NameTaken(f"The name {said.session_id!r} is taken.")
        verdict = self._connections.rivalry(session).challenge(trio.current_time())
        if verdict == "refuse and report":
            session.note(
                "bridge.flapping",
                "two bridges keep replacing each other; keeping the present one, and leaving the agent alone",
                holder=holder.said.pid,
                rival=said.pid,
            )
        if verdict != "replace":
            raise HydraError("Two bridges claim this session, and the other one is being kept.")

    def _welcome(self, session: TrackedSession, bridge: Bridge) -> None:
        tools = self._tools.listing(session)
        about = {
            "role": session.row.role,
            "name": session.name,
            "threadId": session.row.thread_id,
            "tools": [tool["name"] for tool in tools],
            "model": (session.launch and session.launch.model) or "",
            "cwd": session.row.cwd or "",
            "platform": "hydra",
        }
        welcome = {"sessionId": session.id, "tools": tools, "platform": "hydra"}
        bridge.link.send({"type": "registered", **welcome, "sessionMetadata": about})

    async def _take(
        self,
        session: TrackedSession,
        bridge: Bridge,
        frame: Frame,
        slow_calls: trio.Nursery,
        slots: trio.Semaphore,
    ) -> None:
        async def call(
            call_id: str, name: str, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
        ) -> None:
            task_status.started()  # so that calls begin in their order, whenever they end
            arguments = {} if frame.get("args") is None else frame["args"]
            bridge.link.send(await self._tools.call(session, call_id, name, arguments))
            slots.release()

        match frame:
            case {"type": "tool_call", "id": str(call_id)} if call_id:
                await slots.acquire()
                name = one_line(str(frame.get("name")), 80)
                if self._tools.takes_time(name):
                    await slow_calls.start(call, call_id, name)
                else:
                    await call(call_id, name)
            case {"type": "tool_call"}:
                bridge.link.send(refusal("A tool_call needs an `id`, which is a string."))
            case {"type": "ack", "messageId": message_id} if _is_message_id(message_id):
                with suppress(StoreError):  # then it is sent again
                    self._mailbox.mark(session, [message_id], "received")
            case {"type": "request_tools"}:
                bridge.link.send({"type": "tools_update", "tools": self._tools.listing(session)})
                _note_tools_known(session)
            case {"type": "tools_request", "id": str(request_id)}:
                tools = self._tools.listing(session)
                bridge.link.send({"type": "tools_result", "id": request_id, "tools": tools})
            case {"type": "register"} if frame.get("sessionId") == session.id:
                self._welcome(session, bridge)
            case {"type": "register"}:
                bridge.link.send(refusal(f"This connection is already registered as {session.id}."))

    def _part(self, session: TrackedSession, bridge: Bridge) -> None:
        if self._connections.remove(session, bridge) and not self._daemon_scope.cancel_called:
            if bridge.said.connection_role == "session":
                self._bridge_changed(session, connected=False)
            session.wakeup.announce()

    def _bridge_changed(self, session: TrackedSession, *, connected: bool) -> None:
        if not session.ended:
            self._fleet.tell(session, BridgeChanged(connected))
        session.show_bridge(connected=connected)


def _read_registration(frame: Frame) -> tuple[Registration, Introduction]:
    given = {key: value for key, value in frame.items() if value is not None}
    try:
        said, introduction = msgspec.convert(given, Registration), recognise(given)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HydraError(f"Bad `register`: {one_line(str(error))}.") from None
    check_name(said.session_id, "session id")
    return said, introduction


def _check_token(session: TrackedSession, said: Registration, link: Sender) -> None:
    if said.session_token is None:
        if not link.trusted:  # the older Node bridges send none, but they only use the Unix socket
            raise HydraError("Over the WebSocket a supervised session needs its sessionToken.")
    elif not hmac.compare_digest(to_blob(said.session_token), to_blob(session.row.token)):
        raise HydraError("The sessionToken is wrong.")


def _is_message_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and re.fullmatch(ID_PATTERN, value) is not None


def _note_tools_known(session: TrackedSession) -> None:
    """The bundled bridge makes this marker itself."""
    if session.inlet.awaits_tools():
        with suppress(OSError):
            session.files.of_life(session.life, "tools").touch(0o600)
