"""Serves the connections of bridges. A bridge is the MCP server that runs inside an agent.

A connection begins with a `register` frame. The hub finds the session that the frame names, or adds an
external one, and checks a supervised session's token. If another bridge holds that session, it decides which
one stays. It then handles tool calls and acknowledgements until the connection ends.
"""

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
from hydra_daemon.sessions import external_agents
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.lifecycle import BridgeChanged
from hydra_daemon.sessions.session import ExternalAgent, TrackedSession
from hydra_daemon.store.database import StoreError, to_blob
from hydra_daemon.store.messages import ID_PATTERN

_CALLS_AT_ONCE = 64


class _NameTaken(HydraError):
    pass


class Tools(Protocol):
    """What the hub needs of the agents' tools. operations/toolbox.py provides it."""

    def listing(self, session: TrackedSession) -> list[Frame]: ...

    def takes_time(self, name: str) -> bool: ...

    async def call(self, session: TrackedSession, call_id: str, name: str, arguments: object) -> Frame:
        """Carries out a tool call, and returns its `tool_result` frame."""


class Hub:
    """Registers bridges and handles their frames.

    `daemon` is the daemon's cancel scope. Once that is cancelled, a connection that ends is not reported as a
    lost bridge.
    """

    def __init__(
        self, fleet: Fleet, connections: Connections, mailbox: Mailbox, tools: Tools, daemon: trio.CancelScope
    ) -> None:
        self._fleet = fleet
        self._connections = connections
        self._mailbox = mailbox
        self._tools = tools
        self._daemon_scope = daemon
        self._refusal_noted: set[str] = set()

    async def serve(self, link: Sender, register: Frame, frames: AsyncIterator[Frame]) -> None:
        """Follows a connection from its `register` to its end."""
        try:
            registration, introduction = _read_registration(register)
            self._check_room_for_a_bridge(registration)
            # The Node bridge does not send its directory.
            registration.cwd = registration.cwd or directory_of(link.peer_pid)
            session = self._identify(registration, link)
            bridge = self._admit(session, registration, introduction, link)
        except HydraError as error:
            name_taken = {"nameTaken": True} if isinstance(error, _NameTaken) else {}
            return link.finish(refusal(str(error)) | name_taken)
        try:
            async with trio.open_nursery() as slow_calls:
                slots = trio.Semaphore(_CALLS_AT_ONCE)
                async for frame in frames:
                    if bridge.open:
                        await self._handle_frame(session, bridge, frame, slow_calls, slots)
                    await trio.lowlevel.checkpoint()
                slow_calls.cancel_scope.cancel()
        finally:
            self._disconnect(session, bridge)

    def _check_room_for_a_bridge(self, registration: Registration) -> None:
        """Refuses a bridge if file descriptors are short, and notes that once for each session.

        After a restart under a lower limit, there can be more sessions than the limit allows.
        """
        if not descriptors.have_room_for_a_bridge():
            if (
                session := self._fleet.get(registration.session_id)
            ) and session.id not in self._refusal_noted:
                self._refusal_noted.add(session.id)
                session.note("bridge.refused", descriptors.shortage_message())
            raise HydraError(descriptors.shortage_message())

    def _identify(self, registration: Registration, link: Sender) -> TrackedSession:
        """Returns the session that the bridge may register as. An external session is added or revived."""
        fleet = self._fleet
        session = fleet.get(registration.session_id)
        if session and session.launch:
            _check_token(session, registration, link)
            if session.ended:
                raise HydraError(f"{session.name} has ended.")
            session.ledger.refresh()  # A bridge can connect before the daemon has read its life's start.
            return session
        if registration.connection_role == "courier":
            raise HydraError("Only a supervised session has a courier.")
        if session and not session.ended:
            return session
        # An id outranks a name, so an id that is another session's name would hide it from every command.
        if any(other.name == registration.session_id and not other.ended for other in fleet):
            raise (_NameTaken if registration.self_named else HydraError)(
                f"{registration.session_id!r} is the name of another session."
                " Register with its id, or another name."
            )
        if session is None:
            return fleet.join(registration.session_id, registration.cwd)
        fleet.rejoin(session)
        return session

    def _admit(
        self, session: TrackedSession, registration: Registration, introduction: Introduction, link: Sender
    ) -> Bridge:
        """Adds the connection to the session, in place of any with its role. Control connections coexist."""
        role = registration.connection_role
        holder = None if role == "control" else self._connections.holder(session, role)
        if holder:
            self._require_replaceable(session, holder, registration)
            self._connections.remove(session, holder)
            holder.dismiss("Another bridge has registered as this session.")
        bridge = Bridge(link, registration, session.life)
        self._connections.add(session, bridge)
        self._send_registered(session, bridge)
        if role == "session":
            if session.launch is None:
                process = Process.find(registration.agent_pid) if registration.agent_pid else None
                external_agents.record(session, ExternalAgent(process, introduction), registration.cwd)
            self._bridge_changed(session, connected=True)
            if registration.pid is None and session.message_input.awaits_tools():
                # The older Node bridge never asks for its tools, and tells the agent only of a second list.
                self._send_registered(session, bridge)
                _mark_tools_known(session)
        session.wakeup.announce()
        return bridge

    def _require_replaceable(
        self, session: TrackedSession, holder: Bridge, registration: Registration
    ) -> None:
        """Raises HydraError unless the new bridge may replace `holder`, as it may one of an earlier life."""
        if holder.life < session.life:
            return
        if registration.self_named and holder.registration.pid != registration.pid:
            raise _NameTaken(f"The name {registration.session_id!r} is taken.")
        verdict = self._connections.flap_guard(session).challenge(trio.current_time())
        if verdict == "refuse and report":
            session.note(
                "bridge.flapping",
                "two bridges keep replacing each other; keeping the present one, and leaving the agent alone",
                holder=holder.registration.pid,
                rival=registration.pid,
            )
        if verdict != "replace":
            raise HydraError("Two bridges claim this session, and the other one is being kept.")

    def _send_registered(self, session: TrackedSession, bridge: Bridge) -> None:
        tools = self._tools.listing(session)
        metadata = {
            "role": session.row.role,
            "name": session.name,
            "threadId": session.row.thread_id,
            "tools": [tool["name"] for tool in tools],
            "model": (session.launch and session.launch.model) or "",
            "cwd": session.row.cwd or "",
            "platform": "hydra",
        }
        welcome = {"sessionId": session.id, "tools": tools, "platform": "hydra"}
        bridge.link.send({"type": "registered", **welcome, "sessionMetadata": metadata})

    async def _handle_frame(
        self,
        session: TrackedSession,
        bridge: Bridge,
        frame: Frame,
        slow_calls: trio.Nursery,
        slots: trio.Semaphore,
    ) -> None:
        """Handles one frame. A slow tool call runs in `slow_calls`, so that it holds up no later frame."""

        async def call(
            call_id: str, name: str, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
        ) -> None:
            task_status.started()  # The caller waits for this, so that calls begin in their order.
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
                with suppress(StoreError):  # A message whose receipt is not stored is sent again.
                    self._mailbox.mark(session, [message_id], "received")
            case {"type": "request_tools"}:
                bridge.link.send({"type": "tools_update", "tools": self._tools.listing(session)})
                _mark_tools_known(session)
            case {"type": "tools_request", "id": str(request_id)}:
                tools = self._tools.listing(session)
                bridge.link.send({"type": "tools_result", "id": request_id, "tools": tools})
            case {"type": "register"} if frame.get("sessionId") == session.id:
                self._send_registered(session, bridge)
            case {"type": "register"}:
                bridge.link.send(refusal(f"This connection is already registered as {session.id}."))

    def _disconnect(self, session: TrackedSession, bridge: Bridge) -> None:
        if self._connections.remove(session, bridge) and not self._daemon_scope.cancel_called:
            if bridge.registration.connection_role == "session":
                self._bridge_changed(session, connected=False)
            session.wakeup.announce()

    def _bridge_changed(self, session: TrackedSession, *, connected: bool) -> None:
        if not session.ended:
            self._fleet.tell(session, BridgeChanged(connected))
        session.set_bridge(connected=connected)


def _read_registration(frame: Frame) -> tuple[Registration, Introduction]:
    given = {key: value for key, value in frame.items() if value is not None}
    try:
        registration, introduction = msgspec.convert(given, Registration), recognise(given)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HydraError(f"Bad `register`: {one_line(str(error))}.") from None
    check_name(registration.session_id, "session id")
    return registration, introduction


def _check_token(session: TrackedSession, registration: Registration, link: Sender) -> None:
    if registration.session_token is None:
        if not link.trusted:  # Older Node bridges send no token, but they only use the Unix socket.
            raise HydraError("Over the WebSocket a supervised session needs its sessionToken.")
    elif not hmac.compare_digest(to_blob(registration.session_token), to_blob(session.row.token)):
        raise HydraError("The sessionToken is wrong.")


def _is_message_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and re.fullmatch(ID_PATTERN, value) is not None


def _mark_tools_known(session: TrackedSession) -> None:
    """Makes the marker file that a life awaits before its first prompt, which says that it has its tools.

    Hydra's own bridge makes the marker itself, so this is for other bridges.
    """
    if session.message_input.awaits_tools():
        with suppress(OSError):
            session.files.of_life(session.life, "tools").touch(0o600)
