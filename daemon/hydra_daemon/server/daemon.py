"""The parts of a running daemon."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from hydra_daemon.bridges.hub import Hub
from hydra_daemon.bridges.mailbox import Mailbox
from hydra_daemon.bridges.toolbox import Toolbox
from hydra_daemon.config import LiveConfig
from hydra_daemon.paths import StateDir
from hydra_daemon.server.commands import Commands
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.worktrees import Worktrees
from hydra_daemon.store.store import Store


@dataclass(slots=True)
class Daemon:
    state: StateDir
    config: LiveConfig
    store: Store
    fleet: Fleet
    worktrees: Worktrees
    mailbox: Mailbox
    toolbox: Toolbox
    hub: Hub
    commands: Commands
    nursery: trio.Nursery
    stopping: trio.Event
    before_down_all: list[Callable[[str], Awaitable[None]]] = field(default_factory=list)
    """Each is given the reason."""
    ws_url: str | None = None
