"""The bridge's connection to the daemon.

One thread connects, registers and reads frames, and connects again whenever that fails. A tool call is kept
until its result comes and is sent again after each reconnection, so the agent does not notice a short outage.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from hydra_daemon.base.connection import Transport
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import DaemonUnavailable, HydraError

_RETRY = 0.25
_RETRY_WHEN_REFUSED = 5.0
_LONGEST_CALL = 80.0  # Claude Code is told to give up at 90 s.


class _PendingCall(NamedTuple):
    frame: Frame
    answer: Callable[[Frame], None]
    timer: threading.Timer


class _Refused(HydraError):
    """The daemon answered with an error."""


class _NameRefused(HydraError):
    """Another session has the name under which the bridge tried to register."""


class Uplink:
    """Keeps the connection up. Pending calls fail once the daemon has been away for `hold` seconds."""

    def __init__(self, connect: Callable[[], Transport], registration: Frame, hold: float) -> None:
        self._connect = connect
        self._registration = registration
        self._hold = hold
        self._calls: dict[str, _PendingCall] = {}
        self._transport: Transport | None = None
        self._sending = threading.Lock()
        self._lost_at = time.monotonic()
        self._last_error = ""
        self.tried = threading.Event()
        """This is set once the first attempt to register has succeeded or failed."""

    def run(self, on_frame: Callable[[Frame], None]) -> NoReturn:
        """Stays connected for ever, and gives `on_frame` every frame but errors and the results of calls."""
        wanted_name, suffix = self._registration["sessionId"], 1
        while True:
            try:
                self._serve_connection(on_frame)
            except _NameRefused:
                suffix += 1
                self._registration["sessionId"] = f"{wanted_name}-{suffix}"
            except HydraError as error:
                self._wait_to_retry(error)

    def call(self, name: str, arguments: object, answer: Callable[[Frame], None]) -> str:
        """Sends a tool call, and returns its id.

        `answer` is called once with an MCP result, unless that id is passed to `forget` first.
        """
        call_id = os.urandom(16).hex()
        frame = {"type": "tool_call", "id": call_id, "name": name, "args": arguments}
        timer = threading.Timer(_LONGEST_CALL, self._fail, (call_id, "The daemon did not answer."))
        timer.daemon = True
        timer.start()
        with self._sending:
            self._calls[call_id] = _PendingCall(frame, answer, timer)
            self._send(frame)
        return call_id

    def forget(self, call_id: str) -> _PendingCall | None:
        if call := self._calls.pop(call_id, None):
            call.timer.cancel()
        return call

    def _serve_connection(self, on_frame: Callable[[Frame], None]) -> NoReturn:
        """Connects, registers and reads frames, until an error ends the connection."""
        transport = self._connect()
        try:
            transport.send(self._registration)
            while True:
                frame = transport.receive()
                match frame.get("type"):
                    case "error":
                        refusal = _NameRefused if frame.get("nameTaken") else _Refused
                        raise refusal(frame.get("error"))
                    case "tool_result":
                        if call := self.forget(frame["id"]):
                            call.answer({"content": frame["content"], "isError": bool(frame.get("isError"))})
                    case "registered":
                        on_frame(frame)
                        self._resume(transport)
                    case _:
                        on_frame(frame)
        finally:
            transport.close()
            with self._sending:
                if self._transport:
                    self._transport, self._lost_at = None, time.monotonic()

    def _resume(self, transport: Transport) -> None:
        """Starts to send on the newly registered connection, beginning with the pending calls.

        The daemon keeps each call's result by its id, so a call that is sent again is not carried out twice.
        """
        self.tried.set()
        with self._sending:
            if self._transport is None:
                self._transport, self._last_error = transport, ""
                for call in list(self._calls.values()):
                    self._send(call.frame)

    def _send(self, frame: Frame) -> None:
        try:
            with suppress(DaemonUnavailable):
                if self._transport:
                    self._transport.send(frame)
        except HydraError as error:
            self._fail(frame["id"], str(error), may_have_arrived=False)

    def _wait_to_retry(self, error: HydraError) -> None:
        """Waits, and fails the pending calls if the daemon has refused or has been away for too long."""
        self.tried.set()
        if str(error) != self._last_error:
            self._last_error = str(error)
            warn(self._last_error)
        outage = isinstance(error, DaemonUnavailable)
        for _ in range(1 if outage else round(_RETRY_WHEN_REFUSED / _RETRY)):
            if not outage or time.monotonic() - self._lost_at > self._hold:
                for call_id in list(self._calls):
                    self._fail(call_id, self._last_error)
            time.sleep(_RETRY)

    def _fail(self, call_id: str, reason: str, *, may_have_arrived: bool = True) -> None:
        if call := self.forget(call_id):
            caveat = " If the call had reached it, it may have taken effect." if may_have_arrived else ""
            text = f"{call.frame['name']} failed: {reason}{caveat}"
            call.answer({"content": [{"type": "text", "text": text}], "isError": True})


def warn(text: str) -> None:
    with suppress(OSError):  # Standard error may have no reader.
        print(f"hydra bridge: {text}", file=sys.stderr, flush=True)
