"""The tools that agents may call. A bridge relays any name and any arguments, so both are checked here."""

import inspect
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypeVar, cast

import msgspec

from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import HydraError
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

A = TypeVar("A", bound=msgspec.Struct)


@dataclass(frozen=True, slots=True)
class _Tool:
    listing: Frame
    arguments: type[msgspec.Struct]
    handler: Callable[[TrackedSession, Any], str | Awaitable[str]]
    offered: Callable[[TrackedSession], bool]
    repeatable: bool


class Toolbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tools: dict[str, _Tool] = {}

    def add(
        self,
        name: str,
        description: str,
        arguments: type[A],
        handler: Callable[[TrackedSession, A], str | Awaitable[str]],
        *,
        offered: Callable[[TrackedSession], bool] = lambda _: True,
        repeatable: bool = False,
    ) -> None:
        """A plain handler runs in one transaction with its stored result, so a call that is sent again
        is not carried out again. An async one, and one that is `repeatable`, must be safe to repeat.
        """
        schema = msgspec.json.schema(arguments)["$defs"][arguments.__name__]
        listing = {"name": name, "description": description, "inputSchema": _without_nulls(schema)}
        repeatable = repeatable or inspect.iscoroutinefunction(handler)
        self._tools[name] = _Tool(listing, arguments, handler, offered, repeatable)

    def listing(self, session: TrackedSession) -> list[Frame]:
        return [tool.listing for tool in self._tools.values() if tool.offered(session)]

    def takes_time(self, name: str) -> bool:
        return name in self._tools and inspect.iscoroutinefunction(self._tools[name].handler)

    async def call(self, session: TrackedSession, call_id: str, name: str, arguments: object) -> Frame:
        """The `tool_result` frame."""
        try:
            text, failure = await self._run(session, call_id, name, arguments), {}
        except (HydraError, msgspec.ValidationError, UnicodeError) as error:
            text, failure = f"{name} failed: {error}", {"isError": True}
        except Exception:
            log.exception("A fault in the tool %s", name)
            text, failure = f"{name} failed: a fault in the daemon; see its log.", {"isError": True}
        return {"type": "tool_result", "id": call_id, "content": [{"type": "text", "text": text}], **failure}

    async def _run(self, session: TrackedSession, call_id: str, name: str, arguments: object) -> str:
        tool = self._tools.get(name)
        if tool is None or not tool.offered(session):
            raise HydraError("this session has no such tool.")
        checked = msgspec.convert(arguments, tool.arguments, strict=False)
        if tool.repeatable:
            outcome = tool.handler(session, checked)
            return outcome if isinstance(outcome, str) else await outcome
        # An id alone would not do: a bridge may number its calls from 1 in each life.
        key = sha256(json.dumps([call_id, name, arguments], sort_keys=True).encode()).hexdigest()
        with self._store.transaction():
            if (result := self._store.repeats.result_of(session.id, key)) is None:
                result = cast(str, tool.handler(session, checked))
                self._store.repeats.keep_result(session.id, key, result)
        return result


def _without_nulls(schema: Frame) -> Frame:
    """An optional argument is one that may be left out: the Node bridge is never sent a null."""
    properties = {}
    for name, described in schema.get("properties", {}).items():
        plain = {key: value for key, value in described.items() if value is not None and key != "anyOf"}
        choices = [choice for choice in described.get("anyOf", ()) if choice != {"type": "null"}]
        properties[name] = plain | ({"anyOf": choices} if len(choices) > 1 else choices[0] if choices else {})
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}
