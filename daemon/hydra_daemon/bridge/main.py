"""The entry point of `hydra bridge`.

A bridge serves MCP to its agent on the main thread (stdio.py), and talks to the daemon on another
(uplink.py).

With --courier it serves no MCP, and only posts the daemon's messages to the agent's inbox. A hook starts such
a courier beside the Node bridge, which cannot reach that inbox.
"""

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
from hydra_daemon.bridge.uplink import Uplink, warn
from hydra_daemon.errors import DaemonUnavailable, HydraError

_HOLD = 30.0
"""A tool call waits through an outage of the daemon for this many seconds."""


def serve() -> NoReturn:
    options = _parse(sys.argv[2:])
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))  # Claude Code ends its servers with SIGINT.
    inbox = find_inbox(os.environ)
    identity = registration(os.environ, options.name, inbox=inbox is not None)
    connect = partial(_connect, options.url)
    if not options.courier:
        uplink = Uplink(connect, identity, options.hold)
        server = McpServer(uplink, inbox.post if inbox else None, life_file(os.environ, "tools"))
        _in_background(partial(uplink.run, server.handle_daemon_frame))
        server.serve()
    elif inbox and _take_courier_lock():
        uplink = Uplink(connect, {**identity, "connectionRole": "courier"}, options.hold)
        _in_background(partial(uplink.run, partial(_post_to_inbox, inbox)))
        _await_end_of_parent()
    os._exit(0)  # This does not wait for a thread that is blocked on the daemon.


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
    except HydraError as error:  # The daemon writes the token when it first starts.
        raise DaemonUnavailable(str(error)) from None
    return WebSocketTransport(url, token)


def _in_background(work: Callable[[], NoReturn]) -> None:
    """Runs the work in a thread.

    An exception there ends the process, which keep-bridge.sh starts again, instead of leaving half a bridge.
    """

    def die(failure: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(failure)
        os._exit(1)

    threading.excepthook = die
    threading.Thread(target=work, daemon=True).start()


def _take_courier_lock() -> bool:
    """Returns whether this is the life's only courier. The hook that starts one fires again after /clear."""
    if (path := life_file(os.environ, "courier")) is None:
        return False
    try:
        fcntl.flock(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _post_to_inbox(inbox: Inbox, frame: Frame) -> None:
    if frame.get("type") == "notification":
        try:
            inbox.post(frame["content"])
        except OSError as error:
            warn(f"Cannot post to the agent's inbox: {error}.")


def _await_end_of_parent() -> None:
    """Polls until the parent process has gone, although the loop usually ends a courier first.

    A courier cannot wait for the end of its input, because a hook's input is closed from the start.
    """
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(5)
