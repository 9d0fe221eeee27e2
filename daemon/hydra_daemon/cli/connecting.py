"""Connects a command to the daemon, starts the daemon if the command asks, and reconnects after a restart."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from hydra_daemon import __version__
from hydra_daemon.api import table
from hydra_daemon.api.operation import Operation, R
from hydra_daemon.base import umask
from hydra_daemon.base.connection import Connection, UnixTransport
from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import DaemonUnavailable, HydraError, TimedOut
from hydra_daemon.host.ssh_agent import repair_links, with_lasting_ssh_agent

if TYPE_CHECKING:
    from hydra_daemon.host.service import Service

_TIME_TO_START = 60.0
_SERVICE_STARTS, _TIME_FOR_A_SERVICE = 10, 2.0
_TIME_TO_ANSWER = 10.0
_RECONNECT_PAUSE = 0.2


class OtherVersion(HydraError):
    """The daemon is of another version than this command, so the two may not understand each other."""

    def __init__(self, version: str | None) -> None:
        super().__init__(
            f"The running daemon is version {version}, and this is {__version__}. Nothing was done."
            " Run `hydra restart`; agents keep running."
        )
        self.version = version


def connect(*, start: bool = False) -> Connection:
    """Connects to a daemon of this very version, and raises OtherVersion for any other."""
    connection = connect_to_any_version(start=start)
    if connection.daemon_version != __version__:
        connection.close()
        raise OtherVersion(connection.daemon_version)
    return connection


def connect_to_any_version(*, start: bool = False) -> Connection:
    """Connects to the daemon. With `start`, one is started if none runs."""
    state = StateDir()
    repair_links(os.environ, state)
    try:
        return _connect_and_ping(state)
    except DaemonUnavailable:
        if not start:
            raise
    return _start_daemon(state)


def request(operation: Operation[Any, R], /, *, start: bool = False, **params: object) -> R:
    """Calls one operation over a new connection. With `start`, a daemon is started if none runs."""
    with connect(start=start) as connection:
        return operation.call(connection, **params)


def wait_for(operation: Operation[Any, R], timeout: float | None, /, **params: object) -> R:
    """Calls an operation that waits, and calls it again with the time that is left if the daemon restarts."""
    deadline = None if timeout is None else time.monotonic() + timeout
    for connection in connections(deadline):
        with suppress(DaemonUnavailable):
            left = None if deadline is None else max(0, deadline - time.monotonic())
            return operation.call(connection, timeout=left, **params)
    raise AssertionError("there is always a next connection")


def connections(deadline: float | None = None) -> Iterator[Connection]:
    """Yields a connection, and a new one whenever the caller's loop asks for the next.

    A caller asks once it has lost the daemon, and this then waits for the daemon to come back, until the
    monotonic time `deadline`. The daemon must be up at first.
    """
    connection = connect()
    while True:
        with connection:
            yield connection
        click.echo("hydra: lost the daemon; waiting for it to come back", err=True)
        connection = _reconnect(deadline)


def _reconnect(deadline: float | None) -> Connection:
    while deadline is None or time.monotonic() <= deadline:
        time.sleep(_RECONNECT_PAUSE)
        try:
            with suppress(DaemonUnavailable):
                return connect()
        except OtherVersion as other:
            # Here the command is what is out of date, so another restart would not help.
            raise HydraError(
                f"The daemon came back as version {other.version}, which this command cannot follow."
                " Agents, runs and tasks go on."
            ) from None
    raise TimedOut("The time passed while the daemon was down.")


def caller_environment() -> dict[str, str]:
    """Returns the environment that an agent is started with."""
    here = {}
    with suppress(OSError):  # The directory may have been removed.
        here["PWD"] = os.getcwd()
    return umask.added_to(with_lasting_ssh_agent(os.environ, StateDir())) | here


def start_service(service: "Service", state: StateDir) -> Connection:
    """Has the login service start the daemon, and returns a connection to it."""
    # A start does nothing while the last daemon, which has let go of its socket, has yet to exit.
    for _ in range(_SERVICE_STARTS):
        service.start()
        deadline = time.monotonic() + _TIME_FOR_A_SERVICE
        while time.monotonic() < deadline:
            time.sleep(0.02)
            with suppress(DaemonUnavailable):
                return _connect_and_ping(state)
    raise HydraError(f"{service.name} did not bring up a daemon. `hydra up --foreground` shows why.")


def _connect_and_ping(state: StateDir) -> Connection:
    """Returns a connection on which a daemon has answered a ping, and so has given its version."""
    connection = Connection(UnixTransport(str(state.socket)))
    try:
        connection.request(table.PING.name, timeout=_TIME_TO_ANSWER)
    except HydraError:
        from hydra_daemon.host.instance import running_pid

        if connection.daemon_version is None and running_pid(state) is not None:
            raise
    if connection.daemon_version is None:
        connection.close()
        raise DaemonUnavailable(f"No Hydra daemon answers at {state.socket}. Start one with `hydra up`.")
    return connection


def _start_daemon(state: StateDir) -> Connection:
    """Starts a daemon and connects to it. The login service starts it, if one is installed and works."""
    from hydra_daemon.agents.environment import daemon_environment
    from hydra_daemon.host.instance import running_pid, start_detached
    from hydra_daemon.host.service import own_scope_prefix, service_for

    service = service_for(state)
    if running_pid(state) is None and service.file.exists() and service.reachable():
        try:
            connection = start_service(service, state)
        except HydraError as error:
            click.echo(f"hydra: {error}\nhydra: starting the daemon without its service", err=True)
        else:
            if connection.daemon_version == __version__:
                return connection
            # The usual advice, a restart, would start that same installation again.
            connection.close()
            raise HydraError(
                f"{service.name} starts another installation of Hydra, version {connection.daemon_version}."
                " Run `hydra install`, so that it starts this one."
            )
    daemon = start_detached(daemon_environment(state), own_scope_prefix())
    assert daemon.stderr
    deadline = time.monotonic() + _TIME_TO_START
    while time.monotonic() < deadline:
        time.sleep(0.02)
        with suppress(DaemonUnavailable):
            if running_pid(state):
                return _connect_and_ping(state)
        # The new daemon also exits if another command's daemon got there first, and that one will answer.
        if daemon.poll() is not None and running_pid(state) is None:
            stderr = daemon.stderr.read().decode(errors="replace").strip().removeprefix("hydra: ")
            raise HydraError(stderr or f"The daemon did not start. See {state.log}.")
    raise HydraError(
        f"The daemon does not answer at {state.socket}. Run `hydra restart`, or see {state.log}."
    )
