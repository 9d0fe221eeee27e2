"""`hydra bridge`."""

import argparse
import fcntl
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from hydra_daemon.agents.inside import Inbox, find_inbox
from hydra_daemon.base.connection import Transport, UnixTransport, WebSocketTransport
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.wire import Frame
from hydra_daemon.bridge.identity import life_file, registration
from hydra_daemon.bridge.stdio import McpServer
from hydra_daemon.bridge.uplink import Uplink, complain
from hydra_daemon.errors import DaemonUnavailable, HydraError

_HOLD = 30.0
"""How long an outage of the daemon a tool call sits out."""


def serve() -> NoReturn:
    options = _parse(sys.argv[2:])
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))  # how Claude Code ends its servers
    inbox = find_inbox(os.environ)
    identity = registration(os.environ, options.name, inbox=inbox is not None)
    connect = partial(_connect, options.url)
    if not options.courier:
        uplink = Uplink(connect, identity, options.hold)
        server = McpServer(uplink, inbox.post if inbox else None, life_file(os.environ, "tools"))
        _in_background(partial(uplink.run, server.take))
        server.serve()
    elif inbox and _is_only_courier():
        uplink = Uplink(connect, {**identity, "connectionRole": "courier"}, options.hold)
        _in_background(partial(uplink.run, partial(_carry, inbox)))
        _await_end_of_parent()
    os._exit(0)  # without waiting for a thread that is blocked on the daemon


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("hydra bridge", add_help=False)
    parser.add_argument("--url", default=os.environ.get("HYDRA_URL"))
    parser.add_argument("--name")
    parser.add_argument("--hold", type=float, default=_HOLD, metavar="SECONDS")
    parser.add_argument("--courier", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args(arguments)


def _connect(url: str | None) -> Transport:
    state = StateDir()
    if not url:
        return UnixTransport(os.environ.get("DAEMON_SOCK") or str(state.socket))
    try:
        token = os.environ.get("HYDRA_TOKEN") or state.read_token("Set HYDRA_TOKEN.")
    except HydraError as error:  # the daemon writes it when it first starts
        raise DaemonUnavailable(str(error)) from None
    return WebSocketTransport(url, token)


def _in_background(work: Callable[[], NoReturn]) -> None:
    """A fault in it ends the process, which the wrapper starts again, instead of leaving half a bridge."""

    def die(fault: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(fault)
        os._exit(1)

    threading.excepthook = die
    threading.Thread(target=work, daemon=True).start()


def _is_only_courier() -> bool:
    """SessionStart fires again after /clear, and each time starts one."""
    if (path := life_file(os.environ, "courier")) is None:
        return False
    try:
        fcntl.flock(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _carry(inbox: Inbox, frame: Frame) -> None:
    if frame.get("type") == "notification":
        try:
            inbox.post(frame["content"])
        except OSError as error:
            complain(f"Cannot post to the agent's inbox: {error}.")


def _await_end_of_parent() -> None:
    """A hook's input is closed from the start, so it cannot tell. The loop's sweep is usually first."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(5)
