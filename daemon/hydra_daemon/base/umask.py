"""The caller's umask. It travels in the environment, so whatever inherits the one inherits the other."""

import os
import re
import threading
from collections.abc import Mapping

from hydra_daemon.errors import UsageError

VARIABLE = "HYDRA_UMASK"

_READING = threading.Lock()


def present() -> int:
    with _READING:  # it can be read only by setting it
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


_AT_START = present()  # before the daemon narrows it for its own files


def added_to(environment: Mapping[str, str]) -> dict[str, str]:
    return {VARIABLE: f"{present():03o}", **environment}


def without(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != VARIABLE}


def of(environment: Mapping[str, str]) -> int:
    """The one that this process was started with, unless the environment says."""
    if (text := environment.get(VARIABLE)) is None:
        return _AT_START
    if not re.fullmatch("0?[0-7]{1,3}", text):
        raise UsageError(f"{VARIABLE} must be an octal mask such as 022.")
    return int(text, 8)
