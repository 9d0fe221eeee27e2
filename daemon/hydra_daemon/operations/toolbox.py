"""Offers operations to agents as tools, and carries out their calls.

A bridge relays any name and any arguments, so both are checked here. A bridge may also send a call twice, as
after a lost connection. So a call's result is stored with what the call did, and a repeat gets that result.
"""

import json
import logging
from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from typing import Any

import msgspec

from hydra_daemon.api.operation import R
from hydra_daemon.api.table import OPERATIONS, offered_to
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import HydraError
from hydra_daemon.host.peers import Peer
from hydra_daemon.operations.dispatch import Caller, Dispatcher, rank_of
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)


class _AlreadyDone(Exception):
    """The call was carried out before. The exception's text is the result that it had then."""


class _ToolCall(Caller):
    """An agent, as the caller of one tool call. `identity` tells this call from every other."""

    def __init__(self, store: Store, session: TrackedSession, *identity: object) -> None:
        super().__init__(store, Peer(), session)
        self._key = sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def refuse_if_done(self) -> None:
        if (result := self._store.idempotency.result_of(self.agent.id, self._key)) is not None:
            raise _AlreadyDone(result)

    def accept(self, act: Callable[[], R]) -> R:
        with self._store.transaction():
            self.refuse_if_done()  # A repeat of this call may have overtaken it while it was being prepared.
            result = act()
            self._store.idempotency.keep_result(self.agent.id, self._key, _as_text(result))
        return result


class Toolbox:
    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store = store
        self._dispatcher = dispatcher

    def listing(self, session: TrackedSession) -> list[Frame]:
        return [_described(name) for name in offered_to(rank_of(session))]

    def takes_time(self, name: str) -> bool:
        return self._dispatcher.takes_time(name)

    async def call(self, session: TrackedSession, call_id: str, name: str, arguments: object) -> Frame:
        """Carries out the call, and returns its `tool_result` frame. A failure is reported in that frame."""
        failure: Frame = {}
        try:
            text = _as_text(await self._run(session, call_id, name, arguments))
        except _AlreadyDone as earlier:
            text = str(earlier)
        except (HydraError, msgspec.ValidationError, UnicodeError) as error:
            text, failure = f"{name} failed: {error}", {"isError": True}
        except Exception:
            log.exception("A fault in the tool %s", name)
            text, failure = f"{name} failed: a fault in the daemon; see its log.", {"isError": True}
        return {"type": "tool_result", "id": call_id, "content": [{"type": "text", "text": text}], **failure}

    async def _run(self, session: TrackedSession, call_id: str, name: str, arguments: object) -> Any:
        """Runs the handler.

        A plain one runs wholly inside `accept`, and an async one calls `accept` itself.
        """
        if (operation := offered_to(rank_of(session)).get(name)) is None:
            raise HydraError("this session has no such tool.")
        params = msgspec.convert(arguments, operation.params, strict=False)
        # An id alone would not do: a bridge may number its calls from 1 in each life.
        call = _ToolCall(self._store, session, call_id, name, arguments)
        begin = partial(self._dispatcher.begin, operation, call, params)
        if self.takes_time(name):
            call.refuse_if_done()
            return await begin()
        return begin() if operation.repeatable else call.accept(begin)


def _as_text(result: object) -> str:
    return result if isinstance(result, str) else json.dumps(msgspec.to_builtins(result))


@cache
def _described(name: str) -> Frame:
    operation = OPERATIONS[name]
    schema = msgspec.json.schema(operation.params)["$defs"][operation.params.__name__]
    return {"name": name, "description": operation.summary, "inputSchema": _without_nulls(schema)}


def _without_nulls(schema: Frame) -> Frame:
    """Returns the schema with no null among its types and defaults.

    An optional argument is one that may be left out, so that the Node bridge is never sent a null.
    """
    properties = {}
    for name, described in schema.get("properties", {}).items():
        plain = {key: value for key, value in described.items() if value is not None and key != "anyOf"}
        choices = [choice for choice in described.get("anyOf", ()) if choice != {"type": "null"}]
        properties[name] = plain | ({"anyOf": choices} if len(choices) > 1 else choices[0] if choices else {})
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}
