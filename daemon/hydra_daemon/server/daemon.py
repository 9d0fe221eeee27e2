"""The parts of a running daemon."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.paths import StateDir
from hydra_daemon.messages.hub import Hub
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.operations.dispatch import Commands
from hydra_daemon.operations.toolbox import Toolbox
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.store.store import Store
from hydra_daemon.worktrees.worktrees import Worktrees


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
