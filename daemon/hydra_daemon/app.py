"""The daemon: builds its parts, and runs until it is told to stop."""

import logging
import os
import resource
import signal
import socket
import sys
from contextlib import closing, suppress
from logging.handlers import RotatingFileHandler

import trio

from hydra_daemon import __version__
from hydra_daemon.agents.environment import daemon_environment
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError
from hydra_daemon.host.instance import replace_self, sole_daemon
from hydra_daemon.host.tmux import find_tmux
from hydra_daemon.messages.hub import Hub
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.messages.notifications import Notifier
from hydra_daemon.messages.unblocking import unblock_agents
from hydra_daemon.operations.daemon import add_daemon_commands
from hydra_daemon.operations.dispatch import Commands
from hydra_daemon.operations.messages import add_messages
from hydra_daemon.operations.runs import add_runs
from hydra_daemon.operations.sessions import add_sessions
from hydra_daemon.operations.talking import add_basic_tools
from hydra_daemon.operations.toolbox import Toolbox
from hydra_daemon.server.daemon import Daemon
from hydra_daemon.server.unix import listening_at, serve_unix
from hydra_daemon.server.websocket import serve_websocket
from hydra_daemon.sessions.activity import track_activity
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.health import poll_health
from hydra_daemon.sessions.rebuilding import rebuild_sessions
from hydra_daemon.store.store import Store
from hydra_daemon.worktrees.worktrees import Worktrees
from hydra_shell.script import MARK_VARIABLE

_FILES_WANTED = 8192
"""A process handle and a bridge for each of 1,000 sessions, and as many terminals in tmux."""
_TIME_TO_ANSWER = 0.05  # for the `down` that asked


def run_daemon(state: StateDir) -> None:
    if MARK_VARIABLE in os.environ:  # or it would be ended with the life of the agent that ran this
        replace_self(daemon_environment(state))
    find_tmux()
    config = LiveConfig(state)
    state.create()
    os.umask(0o077)
    os.chdir("/")
    _allow_more_files()
    try:
        _run(state, config)
    except OSError as error:
        raise HydraError(
            f"Cannot use {error.filename or state.root}: {error.strerror}."
            " Check its permissions and the free space on its disk."
        ) from None


def _run(state: StateDir, config: LiveConfig) -> None:
    with sole_daemon(state), listening_at(state.socket) as listener, closing(Store(state.database)) as store:
        _log_to(state)
        # In force again once trio is done: a second TERM must not cut the clean-up short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        try:
            trio.run(_serve, state, config, store, listener)
        except ExceptionGroup as group:
            cause = group.exceptions[0]
            logging.error("The daemon failed: %s", cause, exc_info=not isinstance(cause, HydraError))
            raise cause from None


async def _serve(state: StateDir, config: LiveConfig, store: Store, listener: socket.socket) -> None:
    rebuild_sessions(store, state.sessions)  # first, so that damage is met before anything is written
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            daemon = _assemble(state, config, store, nursery)

            async def stop_on_signal() -> None:
                await anext(signals)
                daemon.stopping.set()

            store.journal.note("daemon.started", f"Hydra {__version__} started, pid {os.getpid()}")
            nursery.start_soon(Notifier(daemon.fleet).run)
            daemon.fleet.adopt_all()
            nursery.start_soon(daemon.worktrees.clear_interrupted)
            nursery.start_soon(stop_on_signal)
            await nursery.start(serve_websocket, daemon)
            nursery.start_soon(daemon.fleet.watcher.run)
            nursery.start_soon(poll_health, daemon.fleet)
            nursery.start_soon(serve_unix, daemon, listener)
            await daemon.stopping.wait()
            await trio.sleep(_TIME_TO_ANSWER)
            nursery.cancel_scope.cancel()
        store.journal.note("daemon.stopped", "stopped; agents that were running keep running")


def _assemble(state: StateDir, config: LiveConfig, store: Store, nursery: trio.Nursery) -> Daemon:
    fleet, mailbox, toolbox = Fleet(store, state, config, nursery), Mailbox(store), Toolbox(store)
    hub = Hub(fleet, toolbox, mailbox, nursery)
    daemon = Daemon(
        state,
        config,
        store,
        fleet,
        Worktrees(fleet),
        mailbox,
        toolbox,
        hub,
        Commands(),
        nursery,
        trio.Event(),
    )
    track_activity(fleet, nursery)
    unblock_agents(fleet, mailbox, nursery)
    add_basic_tools(toolbox, fleet, mailbox)
    add_daemon_commands(daemon)
    add_sessions(daemon)
    add_messages(daemon)
    add_runs(daemon)
    return daemon


def _log_to(state: StateDir) -> None:
    handlers: list[logging.Handler] = [
        RotatingFileHandler(state.log, maxBytes=2 << 20, backupCount=3, errors="backslashreplace")
    ]
    if sys.stderr.isatty():
        handlers.append(logging.StreamHandler())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk must not turn each line into a traceback


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(_FILES_WANTED, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
