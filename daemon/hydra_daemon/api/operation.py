"""Defines what an operation is, and reads the description of its params from their annotations.

An operation is one thing that can be asked of the daemon: a person's command or an agent's tool. table.py
lists them all. The command line's flags and the manual are made from `params_of`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, cast, get_args, get_origin

import msgspec

from hydra_daemon.base.connection import REQUEST_TIMEOUT, Connection
from hydra_daemon.base.wire import camel

P = TypeVar("P", bound=msgspec.Struct)
R = TypeVar("R")
Narrower = TypeVar("Narrower")

Rank = Literal["person", "agent", "guest"]
"""The kind of caller.

A person, or their program, sends commands. An agent calls tools. A guest is an agent that was spawned to
judge a run, and it has fewer tools.
"""


@dataclass(frozen=True, slots=True)
class Operation(Generic[P, R]):
    name: str
    params: type[P]
    result: type[R] | UnionType
    summary: str
    """The description in the manual and, for a tool, the one that the model is given."""
    callers: tuple[Rank, ...] = ("person",)
    waits: bool | str = False
    """Whether the answer may take any length of time.

    A string names the param that, when set, makes it so.
    """
    large: bool = False
    """Whether the result may hold so many items that encoding it at once would hold up the daemon."""
    repeatable: bool = False
    """Whether a tool call that is sent again may be carried out again, so that its result is not stored."""

    def ask(self, connection: Connection, /, **params: object) -> Any:
        """Sends the operation with params given in snake_case, and returns its result as plain JSON."""
        named = {camel(name): value for name, value in params.items()}
        return connection.request(self.name, named, timeout=self.timeout_for(named))

    def call(self, connection: Connection, /, **params: object) -> R:
        """Sends the operation as `ask` does, and returns its result as the model's structs."""
        return cast(R, msgspec.convert(self.ask(connection, **params), self.result))

    def returning(self, result: type[Narrower]) -> "Operation[P, Narrower]":
        """Returns the same operation with one result type, for a caller whose params decide it."""
        return replace(cast("Operation[P, Narrower]", self), result=result)

    def timeout_for(self, params: Mapping[str, object]) -> float | None:
        """Returns how many seconds a client waits for the answer, or None for no limit."""
        waits = params.get(self.waits) if isinstance(self.waits, str) else self.waits
        return None if waits else REQUEST_TIMEOUT


class Params(msgspec.Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """The base of every command's params, and the params of a command that has none.

    A misspelt param is refused, since ignoring `disallowedTool` would be worse.
    """


def about(description: str = "", placeholder: str = "") -> msgspec.Meta:
    """Describes a param for `--help` and the manual. `placeholder` names its value, as in `--base REF`."""
    return msgspec.Meta(description=description, extra={"placeholder": placeholder})


@dataclass(frozen=True, slots=True)
class Param:
    """What the annotation of one param says about it."""

    wire_name: str
    required: bool
    description: str
    placeholder: str
    choices: tuple[str, ...]
    types: frozenset[Any]
    least: Any
    most: Any


def params_of(struct: type[msgspec.Struct]) -> dict[str, Param]:
    """Describes each of the struct's params, keyed by its name in Python."""
    described = {}
    for field in msgspec.structs.fields(struct):
        parts = list(_annotation_parts(field.type))
        notes = [part for part in parts if isinstance(part, msgspec.Meta)]
        described[field.name] = Param(
            wire_name=field.encode_name,
            required=field.required,
            description="".join(note.description or "" for note in notes),
            placeholder="".join(note.extra["placeholder"] for note in notes if note.extra),
            choices=tuple(part for part in parts if isinstance(part, str)),
            types=frozenset(part for part in parts if isinstance(part, type)),
            least=next((note.ge for note in notes if note.ge is not None), None),
            most=next((note.le for note in notes if note.le is not None), None),
        )
    return described


def _annotation_parts(annotation: object) -> Iterator[object]:
    """Yields the types, literal values and `Meta` notes that an annotation is made of."""
    origin = get_origin(annotation)
    if origin in (None, list, dict):
        yield origin or annotation
    else:
        for inner in get_args(annotation):
            yield from _annotation_parts(inner)


Seq = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
"""The number by which an event, a message or a run is ordered."""
Limit = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
