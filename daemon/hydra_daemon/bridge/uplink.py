"""The bridge's connection to the daemon: kept up, with tool calls held across a short outage."""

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
_LONGEST_CALL = 80.0  # Claude Code is told to give up at 90 s


class _PendingCall(NamedTuple):
    frame: Frame
    answer: Callable[[Frame], None]
    timer: threading.Timer


class _Refused(HydraError):
    pass


class _NameRefused(HydraError):
    pass


class Uplink:
    def __init__(self, connect: Callable[[], Transport], registration: Frame, hold: float) -> None:
        self._connect = connect
        self._registration = registration
        self._hold = hold
        self._calls: dict[str, _PendingCall] = {}
        self._transport: Transport | None = None
        self._sending = threading.Lock()
        self._lost_at = time.monotonic()
        self._trouble = ""
        self.tried = threading.Event()
        """Set once the first attempt to register has ended, either way."""

    def run(self, take: Callable[[Frame], None]) -> NoReturn:
        """Hands `take` every frame but the results of calls."""
        wish, namesakes = self._registration["sessionId"], 1
        while True:
            try:
                self._converse(take)
            except _NameRefused:
                namesakes += 1
                self._registration["sessionId"] = f"{wish}-{namesakes}"
            except HydraError as error:
                self._sit_out(error)

    def call(self, name: str, arguments: object, answer: Callable[[Frame], None]) -> str:
        """`answer` is called once, with an MCP result, unless the returned id is forgotten first."""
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

    def _converse(self, take: Callable[[Frame], None]) -> NoReturn:
        transport = self._connect()
        try:
            transport.send(self._registration)
            while True:
                frame = transport.receive()
                match frame.get("type"):
                    case "error":
                        raise (_NameRefused if frame.get("nameTaken") else _Refused)(frame.get("error"))
                    case "tool_result":
                        if call := self.forget(frame["id"]):
                            call.answer({"content": frame["content"], "isError": bool(frame.get("isError"))})
                    case "registered":
                        take(frame)
                        self._resume(transport)
                    case _:
                        take(frame)
        finally:
            transport.close()
            with self._sending:
                if self._transport:
                    self._transport, self._lost_at = None, time.monotonic()

    def _resume(self, transport: Transport) -> None:
        """The daemon keeps each call's result by its id, so one that is sent again is not done twice."""
        self.tried.set()
        with self._sending:
            if self._transport is None:
                self._transport, self._trouble = transport, ""
                for call in list(self._calls.values()):
                    self._send(call.frame)

    def _send(self, frame: Frame) -> None:
        try:
            with suppress(DaemonUnavailable):
                if self._transport:
                    self._transport.send(frame)
        except HydraError as error:
            self._fail(frame["id"], str(error), in_doubt=False)

    def _sit_out(self, error: HydraError) -> None:
        self.tried.set()
        if str(error) != self._trouble:
            self._trouble = str(error)
            complain(self._trouble)
        outage = isinstance(error, DaemonUnavailable)
        for _ in range(1 if outage else round(_RETRY_WHEN_REFUSED / _RETRY)):
            if not outage or time.monotonic() - self._lost_at > self._hold:
                for call_id in list(self._calls):
                    self._fail(call_id, self._trouble)
            time.sleep(_RETRY)

    def _fail(self, call_id: str, reason: str, *, in_doubt: bool = True) -> None:
        if call := self.forget(call_id):
            doubt = " If the call had reached it, it may have taken effect." if in_doubt else ""
            text = f"{call.frame['name']} failed: {reason}{doubt}"
            call.answer({"content": [{"type": "text", "text": text}], "isError": True})


def complain(text: str) -> None:
    with suppress(OSError):  # nobody may be reading
        print(f"hydra bridge: {text}", file=sys.stderr, flush=True)
