"""Names that people give, and ids that they abbreviate."""

import itertools
import re
from collections.abc import Iterable, Iterator

from hydra_daemon.base.text import one_line, some_of
from hydra_daemon.errors import HydraError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_BEGINNING = re.compile(r"[a-z]-[0-9a-f]+")


def check_name(name: str, what: str = "name") -> None:
    if not _NAME.fullmatch(name):
        raise HydraError(
            f"{one_line(name, 80)!r} is not a valid {what}."
            " Use up to 64 letters, digits, - and _, beginning with a letter or digit."
        )


def as_a_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")[:64] or "work"


def numbered(stem: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))


def begun_by(beginning: str, ids: Iterable[str]) -> str | None:
    found = [each for each in ids if each.startswith(beginning)] if _BEGINNING.fullmatch(beginning) else []
    if len(found) > 1:
        raise HydraError(f"Several ids begin with {beginning}: {some_of(found, 5)}. Give more of it.")
    return found[0] if found else None
