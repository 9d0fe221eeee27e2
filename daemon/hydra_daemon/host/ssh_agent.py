"""Keeps SSH_AUTH_SOCK working for agents that outlive the login that started them.

An agent gets a link to its caller's socket. Once that socket is dead, any `hydra` command points the link at
its own. A link to a living socket is never moved, so an agent that was given a restricted one keeps it.
"""

import itertools
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hydra_daemon.base.paths import StateDir

_VARIABLE = "SSH_AUTH_SOCK"


def with_lasting_ssh_agent(environment: Mapping[str, str], state: StateDir) -> dict[str, str]:
    """Returns the environment with SSH_AUTH_SOCK replaced by a link to that socket, where there is one."""
    if own := _own_socket(environment, state):
        repair_links(environment, state)
        with suppress(OSError):  # Without a link, the socket itself will do for this login.
            return {**environment, _VARIABLE: str(_link_to(own, state))}
    return dict(environment)


def repair_links(environment: Mapping[str, str], state: StateDir) -> None:
    """Points each link whose socket is dead at the caller's socket, if that one is alive."""
    if own := _own_socket(environment, state):
        with suppress(OSError):
            for link, target in links(state).items():
                if target != own and not is_listening(target) and is_listening(own):
                    draft = link.with_name(f".{os.getpid()}")
                    draft.symlink_to(own)
                    draft.replace(link)


def links(state: StateDir) -> dict[Path, str]:
    """Returns each link, with the socket that it points at."""
    return {link: os.readlink(link) for link in sorted(_folder(state).glob("[0-9]*")) if link.is_symlink()}


def is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # The socket is busy, and not dead.
    return True


def _own_socket(environment: Mapping[str, str], state: StateDir) -> str | None:
    """Returns the caller's ssh-agent socket, if any. A caller that is a coding agent has only a link."""
    path = Path(environment.get(_VARIABLE, ""))
    with suppress(OSError):
        if path.is_absolute() and path.parent != _folder(state) and path.is_socket():
            return str(path)
    return None


def _link_to(target: str, state: StateDir) -> Path:
    if existing := [link for link, leads_to in links(state).items() if leads_to == target]:
        return existing[0]
    state.create()
    _folder(state).mkdir(mode=0o700, exist_ok=True)
    numbers = itertools.count()
    while True:
        with suppress(FileExistsError):
            link = _folder(state) / str(next(numbers))
            link.symlink_to(target)
            return link


def _folder(state: StateDir) -> Path:
    return state.root / "ssh"
