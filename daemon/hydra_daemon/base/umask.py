"""Carries a caller's umask to the processes that the daemon starts for that caller.

A client adds its umask to the environment that it sends, as HYDRA_UMASK. So whatever inherits that
environment inherits the umask too. Whoever starts a process takes the variable out, and applies the mask.
"""

import os
import re
import threading
from collections.abc import Mapping

from hydra_daemon.errors import UsageError

VARIABLE = "HYDRA_UMASK"

_READING = threading.Lock()


def current() -> int:
    # The umask can be read only by setting it, so two threads must not read it at once.
    with _READING:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


# This is read at import, before the daemon narrows the umask for its own files.
_AT_START = current()


def added_to(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment with this process's umask in it, unless it holds a umask already."""
    return {VARIABLE: f"{current():03o}", **environment}


def without(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment without the umask's variable."""
    return {name: value for name, value in environment.items() if name != VARIABLE}


def of(environment: Mapping[str, str]) -> int:
    """Returns the umask that the environment holds, or else the one that this process was started with."""
    if (text := environment.get(VARIABLE)) is None:
        return _AT_START
    if not re.fullmatch("0?[0-7]{1,3}", text):
        raise UsageError(f"{VARIABLE} must be an octal mask such as 022.")
    return int(text, 8)
