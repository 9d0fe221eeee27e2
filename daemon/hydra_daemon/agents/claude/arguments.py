"""Handles the arguments that a user passes on to Claude Code, and the settings files that they name.

The launch stores the text of each such file, and every life gets a private copy of it. The user's --settings
is taken out, to be merged into Hydra's own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.documents import read_text
from hydra_daemon.base.text import one_line, well_formed
from hydra_daemon.errors import HydraError
from hydra_shell.files import SessionFiles

SETTINGS_FILE = "claude-settings.json"

_SETTINGS = "--settings"
_TAKES_SEVERAL = "--mcp-config"
_TAKE_JSON_TOO = (_SETTINGS, _TAKES_SEVERAL)
_FILE_FLAGS = (*_TAKE_JSON_TOO, "--system-prompt-file", "--append-system-prompt-file")


@dataclass(frozen=True, slots=True)
class _Word:
    """One argument. A flag that takes a file is joined with its value into one word."""

    value: str
    flag: str | None = None
    """If this is set, `value` is the value of this flag, which is one of `_FILE_FLAGS`."""

    @property
    def names_a_file(self) -> bool:
        inline = self.flag in _TAKE_JSON_TOO and self.value.lstrip().startswith("{")
        return self.flag is not None and not inline


def files_named(words: Sequence[str]) -> dict[str, str]:
    """Maps each file that the arguments name to its flag."""
    return {word.value: word.flag for word in _parse(words) if word.flag and word.names_a_file}


def other_flags(launch: LaunchSettings) -> list[str]:
    """Returns the user's arguments, each without its `=value`, apart from the flags that take files."""
    return [
        word.value.partition("=")[0] for word in _parse((*launch.profile.args, *launch.args)) if not word.flag
    ]


def command(launch: LaunchSettings, files: SessionFiles) -> list[str]:
    """Returns the user's command without --settings. Each file is replaced by a copy, which this writes."""
    words = list(launch.profile.start)
    for number, (word, stored) in enumerate(_words_of(launch)):
        value = word.value
        if word.flag == _SETTINGS:
            continue
        if word.names_a_file and value in stored:
            files.write(f"argument-{number}", well_formed(stored[value]).encode())
            value = str(files / f"argument-{number}")
        words.append(f"{word.flag}={value}" if word.flag else value)
    return words


def users_settings(launch: LaunchSettings) -> dict[str, Any]:
    """Returns the user's --settings. Claude Code reads only the last one, so Hydra merges it into its own."""
    settings: dict[str, Any] = {}
    for word, stored in _words_of(launch):
        if word.flag != _SETTINGS:
            continue
        text = stored.get(word.value) if word.names_a_file else word.value
        try:
            text = read_text(Path(launch.cwd, word.value)) if text is None else text
            settings = msgspec.json.decode(text, type=dict[str, Any])
            msgspec.convert(settings.get("hooks", {}), dict[str, list[Any]])
        except (ValueError, msgspec.MsgspecError) as error:
            raise HydraError(
                f"The agent's --settings {one_line(word.value, 60)} is no JSON object of settings: {error}."
            ) from None
    return settings


def _words_of(launch: LaunchSettings) -> Iterator[tuple[_Word, Mapping[str, str]]]:
    """Yields each argument of the profile and then of the launch, with the stored files that go with it."""
    profile = launch.profile
    for words, stored in ((profile.args, profile.files), (launch.args, launch.files)):
        yield from ((word, stored) for word in _parse(words))


def _parse(words: Sequence[str]) -> Iterator[_Word]:
    rest = list(words)
    while rest:
        flag, has_value, value = (word := rest.pop(0)).partition("=")
        if flag not in _FILE_FLAGS:
            yield _Word(word)
            continue
        if not (has_value or rest):
            raise HydraError(f"The agent's {flag} needs a value.")
        yield _Word(value if has_value else rest.pop(0), flag)
        while flag == _TAKES_SEVERAL and not has_value and rest and not rest[0].startswith("-"):
            yield _Word(rest.pop(0), flag)
