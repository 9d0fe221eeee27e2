"""What an operation is, and how its params describe themselves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, cast, get_args, get_origin

import msgspec

from hydra_daemon.base.connection import PATIENCE, Connection
from hydra_daemon.base.wire import camel

P = TypeVar("P", bound=msgspec.Struct)
R = TypeVar("R")
Narrower = TypeVar("Narrower")

Rank = Literal["person", "agent", "guest"]
"""A person, or their program, sends commands. Agents call tools; a guest is one spawned to judge a run."""


@dataclass(frozen=True, slots=True)
class Operation(Generic[P, R]):
    name: str
    params: type[P]
    result: type[R] | UnionType
    summary: str
    """For the manual, and for the model that is offered the tool."""
    callers: tuple[Rank, ...] = ("person",)
    waits: bool | str = False
    """Whether it may take any time at all; or the param that, when set, makes it so."""
    large: bool = False
    """Its result may hold so many items that to encode it at once would hold up the daemon."""
    repeatable: bool = False
    """Of a tool: a call that is sent again may be carried out again, so its result is not stored."""

    def ask(self, connection: Connection, /, **params: object) -> Any:
        """Sends it as a command, with params in snake_case, and returns its result as plain JSON."""
        named = {camel(name): value for name, value in params.items()}
        return connection.request(self.name, named, patience=self.patience(named))

    def call(self, connection: Connection, /, **params: object) -> R:
        """Sends it as `ask` does, and returns its result as the model's structs."""
        return cast(R, msgspec.convert(self.ask(connection, **params), self.result))

    def returning(self, result: type[Narrower]) -> "Operation[P, Narrower]":
        """Returns the same operation, for a caller whose params decide which of several results comes."""
        return replace(cast("Operation[P, Narrower]", self), result=result)

    def patience(self, params: Mapping[str, object]) -> float | None:
        waits = params.get(self.waits) if isinstance(self.waits, str) else self.waits
        return None if waits else PATIENCE


class Params(msgspec.Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """A misspelt param is refused: ignoring `disallowedTool` would be worse."""


def about(description: str = "", placeholder: str = "") -> msgspec.Meta:
    """For `--help` and the manual. `placeholder` stands for the value, as in `--base REF`."""
    return msgspec.Meta(description=description, extra={"placeholder": placeholder})


@dataclass(frozen=True, slots=True)
class Param:
    wire_name: str
    required: bool
    description: str
    placeholder: str
    choices: tuple[str, ...]
    types: frozenset[Any]
    least: Any
    most: Any


def params_of(struct: type[msgspec.Struct]) -> dict[str, Param]:
    """By their names in Python."""
    described = {}
    for field in msgspec.structs.fields(struct):
        parts = list(_parts(field.type))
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


def _parts(annotation: object) -> Iterator[object]:
    """The types, literal values and notes that an annotation is made of."""
    origin = get_origin(annotation)
    if origin in (None, list, dict):
        yield origin or annotation
    else:
        for inner in get_args(annotation):
            yield from _parts(inner)


Seq = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
