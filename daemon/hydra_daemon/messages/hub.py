"""Bridges: who may register as a session, and what a registered connection may do."""

import hmac
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TypeGuard

import msgspec
import trio

from hydra_daemon.base.text import one_line
from hydra_daemon.base.wire import KEEPALIVE, Frame
from hydra_daemon.errors import HydraError
from hydra_daemon.messages import externals
from hydra_daemon.messages.connections import Bridge, Connections, Link, Registration, refusal
from hydra_daemon.messages.delivery import Deliveries
from hydra_daemon.messages.flapping import Rivalry
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.messages.routes import route_to
from hydra_daemon.operations.toolbox import Toolbox
from hydra_daemon.sessions.fleet import Fleet, check_name
from hydra_daemon.sessions.lifecycle import BridgeChanged
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.database import StoreError, to_blob
from hydra_daemon.store.messages import ID_PATTERN

_CALLS_AT_ONCE = 64


class _NameTaken(HydraError):
    pass


class Hub:
    def __init__(self, fleet: Fleet, toolbox: Toolbox, mailbox: Mailbox, nursery: trio.Nursery) -> None:
        self._fleet = fleet
        self._toolbox = toolbox
        self._daemon_scope = nursery.cancel_scope
        self._connections = Connections()
        self._deliveries = Deliveries(fleet, self._connections, nursery)
        self._rivalries: defaultdict[str, Rivalry] = defaultdict(Rivalry)
        mailbox.on_post.append(self._deliveries.wake)
        fleet.on_life.append(self._begun)
        fleet.on_end.append(lambda session: fleet.store.on_commit(lambda: self._ended(session)))

    async def serve(self, link: Link, register: Frame, frames: AsyncIterator[Frame]) -> None:
        """Follows a connection from its `register` to its end."""
        try:
            said = _read_registration(register)
            session = self._identify(said, link)
            bridge = self._admit(session, said, link)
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

    def keep_alive(self, session: TrackedSession) -> None:
        """It is for the connection's sake, so never by the courier: in the inbox it would start a turn."""
        if route := route_to(session, self._connections):
            route.bridge.notify(KEEPALIVE, {"user": "system"})

    def connection_of(self, session: TrackedSession) -> str | None:
        """Differs each time that the session's bridge registers."""
        holder = self._connections.holder(session)
        return holder.id if holder else None

    def _identify(self, said: Registration, link: Link) -> TrackedSession:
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

    def _admit(self, session: TrackedSession, said: Registration, link: Link) -> Bridge:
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
                externals.learn(session, said)
            self._bridge_changed(session, connected=True)
            if said.pid is None and session.runs_claude:
                # The older Node bridge never asks for its tools, and tells the agent only of a second list.
                self._welcome(session, bridge)
                _note_tools_known(session)
        self._deliveries.wake(session)
        return bridge

    def _settle_rivalry(self, session: TrackedSession, holder: Bridge, said: Registration) -> None:
        if holder.life < session.life:
            return
        if said.self_named and holder.said.pid != said.pid:
            raise _NameTaken(f"The name {said.session_id!r} is taken.")
        verdict = self._rivalries[session.id].challenge(trio.current_time())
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
        tools = self._toolbox.listing(session)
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
        async def call(call_id: str, name: str) -> None:
            arguments = {} if frame.get("args") is None else frame["args"]
            bridge.link.send(await self._toolbox.call(session, call_id, name, arguments))
            slots.release()

        match frame:
            case {"type": "tool_call", "id": str(call_id)} if call_id:
                await slots.acquire()
                name = one_line(str(frame.get("name")), 80)
                if self._toolbox.takes_time(name):
                    slow_calls.start_soon(call, call_id, name)
                else:
                    await call(call_id, name)
            case {"type": "tool_call"}:
                bridge.link.send(refusal("A tool_call needs an `id`, which is a string."))
            case {"type": "ack", "messageId": message_id} if _is_message_id(message_id):
                with suppress(StoreError):  # then it is sent again
                    self._fleet.store.messages.mark(session.id, [message_id], "received")
                session.changes.announce()
            case {"type": "request_tools"}:
                bridge.link.send({"type": "tools_update", "tools": self._toolbox.listing(session)})
                _note_tools_known(session)
            case {"type": "tools_request", "id": str(request_id)}:
                tools = self._toolbox.listing(session)
                bridge.link.send({"type": "tools_result", "id": request_id, "tools": tools})
            case {"type": "register"} if frame.get("sessionId") == session.id:
                self._welcome(session, bridge)
            case {"type": "register"}:
                bridge.link.send(refusal(f"This connection is already registered as {session.id}."))

    def _part(self, session: TrackedSession, bridge: Bridge) -> None:
        if self._connections.remove(session, bridge) and not self._daemon_scope.cancel_called:
            if bridge.said.connection_role == "session":
                self._bridge_changed(session, connected=False)
            session.changes.announce()

    def _bridge_changed(self, session: TrackedSession, *, connected: bool) -> None:
        session.connected = connected
        if session.ended:
            return
        must_be_stored = session.launch is None or not session.row.had_bridge
        session.row.had_bridge = True
        if session.launch:
            self._fleet.tell(session, BridgeChanged(connected))
        else:
            session.row.generation += 1
            session.show("running" if connected else "unreachable")
        if must_be_stored:
            with suppress(StoreError):  # a full disk must not cost the agent its bridge
                session.update(durable=False)
        change = "connected" if connected else "disconnected"
        session.note(f"bridge.{change}", f"its bridge {change}")

    def _begun(self, session: TrackedSession) -> None:
        if session.launch is None and not session.connected:
            externals.recall(session)
        self._deliveries.wake(session)

    def _ended(self, session: TrackedSession) -> None:
        self._rivalries.pop(session.id, None)
        for bridge in self._connections.of(session):
            self._part(session, bridge)
            bridge.dismiss(f"{session.name} has ended.")


def _read_registration(frame: Frame) -> Registration:
    try:
        said = msgspec.convert(
            {key: value for key, value in frame.items() if value is not None}, Registration
        )
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HydraError(f"Bad `register`: {one_line(str(error))}.") from None
    check_name(said.session_id, "session id")
    return said


def _check_token(session: TrackedSession, said: Registration, link: Link) -> None:
    if said.session_token is None:
        if not link.trusted:  # the older Node bridges send none, but they only use the Unix socket
            raise HydraError("Over the WebSocket a supervised session needs its sessionToken.")
    elif not hmac.compare_digest(to_blob(said.session_token), to_blob(session.row.token)):
        raise HydraError("The sessionToken is wrong.")


def _is_message_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and re.fullmatch(ID_PATTERN, value) is not None


def _note_tools_known(session: TrackedSession) -> None:
    """The agent's SessionStart hook waits for this file. The bundled bridge makes it itself."""
    if session.runs_claude:
        with suppress(OSError):
            session.files.of_life(session.life, "tools").touch(0o600)
