"""Reads the files that people write, with errors that name the file and the place in it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hydra_daemon.base.text import did_you_mean
from hydra_daemon.errors import HydraError
from hydra_shell.files import open_regular

T = TypeVar("T")

_LARGEST_FILE = 8 << 20


def read_text(path: Path) -> str:
    """Returns a file's text, however an editor saved it: with a byte order mark, as UTF-16, or with CRLF."""
    if os.path.realpath(path) == os.devnull:
        return ""
    try:
        with open_regular(path) as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise HydraError(f"Cannot read {path}: it is larger than {_LARGEST_FILE >> 20} MiB.")
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise HydraError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise HydraError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise HydraError(f"{path} is not valid TOML: {error}.") from None


def convert_table(table: object, kind: type[T], path: Path, key: str) -> T:
    """Converts the TOML table found at `key` to a Struct, or raises an error that names the file and key."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            inner += f".{unknown[1]}"
            problem = (
                f"there is no such key.{did_you_mean(unknown[1], getattr(kind, '__struct_fields__', ()))}"
            )
        where = f"{key}{inner.rstrip('`')}".lstrip(".")
        raise HydraError(f"{path}: {where or 'top level'}: {problem}") from None
