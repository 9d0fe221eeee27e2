"""Reads Hydra's settings.

Each comes from the environment, or else from `.env` in the state directory, or else from its default. Every
field of `Config` carries its own parser, which raises ValueError with the words that the user is shown.
"""

import io
import logging
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from hydra_daemon.base.booleans import parse_boolean
from hydra_daemon.base.documents import read_text
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import did_you_mean
from hydra_daemon.base.times import parse_duration, positive_duration
from hydra_daemon.errors import HydraError

log = logging.getLogger(__name__)


def _parse_count(text: str, most: int = 1_000_000) -> int:
    if not (text.isascii() and text.isdigit() and int(text) <= most):
        raise ValueError(f"{text!r} is not a whole number from 0 to {most}")
    return int(text)


def _parse_command(text: str) -> tuple[str, ...]:
    return tuple(os.path.expanduser(word) for word in shlex.split(text))


def _parse_process_names(text: str) -> tuple[str, ...]:
    """Parses a list of process names, separated by commas or spaces."""
    names = tuple(filter(None, (name.strip() for name in re.split(r"[,\s]", text))))
    if paths := [name for name in names if "/" in name]:
        raise ValueError(f"{paths[0]!r} is a path. Give the name that `ps -o comm` shows")
    return names


def _parse_tmux_key(text: str) -> str:
    named = "F[1-9]|F1[0-2]|Home|End|PageUp|PageDown|Insert|Delete"
    if not re.fullmatch(rf"([CM]-)+([!-:<-~]|Space)|([CMS]-)*({named})", text):
        raise ValueError(f"{text!r} is not a tmux key such as C-q or F12")
    return text


def _parse_topic(text: str) -> str:
    """Parses the URL of an ntfy topic. The value is a secret, so the error does not quote it.

    ntfy allows a topic's name 64 characters, and Hydra needs eight of them for the suffix `-answers`.
    """
    if not re.fullmatch(
        r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[\w.~-]+)*/[A-Za-z0-9_-]{1,56}/?", text, re.ASCII
    ):
        raise ValueError("give the address of a topic, as in https://ntfy.example.org/agents")
    return text.rstrip("/")


def _parse_web_url(text: str) -> str:
    """Parses the page's address behind a proxy, and returns it as a browser writes an Origin header.

    A path is refused, since the page would then share the browser's storage with other pages.
    """
    found = re.fullmatch(r"https://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?", text.lower())
    if not found:
        raise ValueError("give an https address with no path, as in https://box.example.ts.net")
    return f"https://{found[1]}{'' if found[2] in (None, ':443') else found[2]}"


def _parse_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("give the access token alone, which begins with tk_")
    return text


def _setting(default: Any, parse: Callable[[str], object]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, slots=True)
class Config:
    """The settings. Each field is the variable `HYDRA_<FIELD>`, which .env.example describes.

    Times are in seconds.
    """

    max_restarts: int = _setting(10, _parse_count)
    restart_delay: float = _setting(1.0, parse_duration)
    stable_after: float = _setting(600.0, parse_duration)
    disconnect_wait: float = _setting(15.0, positive_duration)
    health_interval: float = _setting(30.0, positive_duration)
    stop_grace: float = _setting(5.0, parse_duration)
    spare: tuple[str, ...] = _setting((), _parse_process_names)
    keep_awake: bool = _setting(True, parse_boolean)
    tmux_timeout: float = _setting(5.0, positive_duration)
    node_bridge: tuple[str, ...] = _setting((), _parse_command)
    detach_key: str = _setting("C-q", _parse_tmux_key)
    ws_port: int = _setting(0, lambda text: _parse_count(text, 65535))
    web_url: str = _setting("", _parse_web_url)
    redeliver_after: float = _setting(5.0, positive_duration)
    max_children: int = _setting(5, _parse_count)
    max_depth: int = _setting(2, _parse_count)
    keepalive: bool = _setting(False, parse_boolean)
    keepalive_interval: float = _setting(30.0, positive_duration)
    check_timeout: float = _setting(900.0, positive_duration)
    max_tasks: int = _setting(3, lambda text: _parse_count(text, 100))
    task_patience: float = _setting(300.0, positive_duration)
    dialog_after: float = _setting(10.0, positive_duration)
    stall_after: float = _setting(600.0, positive_duration)
    retry_delay: float = _setting(30.0, positive_duration)
    log_limit_kb: int = _setting(5120, _parse_count)
    notify: str = field(default="", repr=False, metadata={"parse": str})
    notify_text: bool = _setting(False, parse_boolean)
    ntfy: str = field(default="", repr=False, metadata={"parse": _parse_topic})
    ntfy_token: str = field(default="", repr=False, metadata={"parse": _parse_token})
    notify_turns: bool = _setting(False, parse_boolean)
    notify_window: float = _setting(5.0, positive_duration)


SETTINGS = {f"HYDRA_{setting.name.upper()}": setting for setting in fields(Config)}
"""The fields of Config, by the names of their variables."""


def load_config(state: StateDir, environment: Mapping[str, str] = os.environ) -> Config:
    sources = {str(state.env_file): _read_env_file(state.env_file), "the environment": environment}
    values: dict[str, Any] = {}
    for source, variables in sources.items():
        for name, setting in SETTINGS.items():
            if text := variables.get(name, "").strip():
                try:
                    values[setting.name] = setting.metadata["parse"](text)
                except ValueError as error:
                    raise HydraError(f"{name} in {source}: {error}.") from None
    return Config(**values)


class LiveConfig:
    """The settings of a running daemon. A bad edit leaves the last good ones in force."""

    def __init__(self, state: StateDir) -> None:
        self._state = state
        self._logged_error = ""
        self.current = load_config(state)

    def reload(self) -> Config:
        """Reads the settings again, and raises on a bad one. Use it where a person will see the error."""
        self.current = load_config(self._state)
        return self.current

    def reload_quietly(self) -> Config:
        """Reads the settings again. A bad one is logged once, and the last good settings are returned."""
        try:
            self.reload()
        except HydraError as error:
            if str(error) != self._logged_error:
                log.warning("Keeping the last good settings. %s", error)
            self._logged_error = str(error)
        return self.current


def _read_env_file(path: Path) -> dict[str, str]:
    """Returns the file's variables. A line that is not a known setting is an error."""
    if not path.exists():
        return {}
    variables = {}
    for binding in parse_stream(io.StringIO(read_text(path))):
        # The parser counts the blank lines before a binding as part of it.
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        name = binding.key
        # A pasted notification URL is a secret, and must not be echoed as a name.
        if binding.error or (name and (binding.value is None or not name.isidentifier())):
            raise HydraError(f"{path}, line {line}: expected NAME=value.")
        if name == "HYDRA_STATE_DIR":
            raise HydraError(f"{path}, line {line}: HYDRA_STATE_DIR can only be set in the environment.")
        if name and name not in SETTINGS:
            raise HydraError(f"{path}, line {line}: {name} is not a setting.{did_you_mean(name, SETTINGS)}")
        if name:
            variables[name] = binding.value or ""
    return variables
