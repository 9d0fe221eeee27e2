"""Reaching the daemon, and starting it where a command may."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from hydra_daemon import __version__
from hydra_daemon.connection import Connection, UnixTransport
from hydra_daemon.errors import DaemonUnavailable, HydraError, TimedOut
from hydra_daemon.paths import StateDir
from hydra_daemon.wire import Frame

_TIME_TO_START = 60.0
_TIME_TO_ANSWER = 10.0
_RECONNECT_PAUSE = 0.2


def connect(*, start: bool = False) -> Connection:
    state = StateDir()
    try:
        return _greeted(state)
    except DaemonUnavailable:
        if not start:
            raise
    return _start(state)


def request(command: str, params: Frame | None = None, *, start: bool = False) -> Any:
    with connect(start=start) as connection:
        return connection.request(command, params)


def connections(deadline: float | None = None) -> Iterator[Connection]:
    """For a command that follows something across restarts of the daemon, which must be up at first."""
    connection = connect()
    while True:
        with connection:
            yield connection
        click.echo("hydra: lost the daemon; waiting for it to come back", err=True)
        while True:
            if deadline is not None and time.monotonic() > deadline:
                raise TimedOut("The time passed while the daemon was down.")
            time.sleep(_RECONNECT_PAUSE)
            with suppress(DaemonUnavailable):
                connection = connect()
                break


def daemon_environment(state: StateDir) -> dict[str, str]:
    """Without the identity of an agent that runs this command: the daemon is nobody's descendant."""
    from hydra_daemon.agents.environment import inheritable

    return inheritable(os.environ) | {"HYDRA_STATE_DIR": str(state.root)}


def _greeted(state: StateDir) -> Connection:
    connection = Connection(UnixTransport(str(state.socket)))
    try:
        connection.request("ping", patience=_TIME_TO_ANSWER)
    except HydraError:
        from hydra_daemon.host.instance import running_pid

        if connection.daemon_version is None and running_pid(state) is not None:
            raise
    if connection.daemon_version is None:
        connection.close()
        raise DaemonUnavailable(f"No Hydra daemon answers at {state.socket}. Start one with `hydra up`.")
    if connection.daemon_version != __version__:
        click.echo(
            f"hydra: this is version {__version__}, and the running daemon is {connection.daemon_version}."
            " Run `hydra restart`; agents keep running.",
            err=True,
        )
    return connection


def _start(state: StateDir) -> Connection:
    from hydra_daemon.host.instance import running_pid, start_detached

    daemon = start_detached(daemon_environment(state))
    assert daemon.stderr
    deadline = time.monotonic() + _TIME_TO_START
    while time.monotonic() < deadline:
        time.sleep(0.02)
        with suppress(DaemonUnavailable):
            if running_pid(state):
                return _greeted(state)
        # It also exits when another command's daemon got there first; that one will answer.
        if daemon.poll() is not None and running_pid(state) is None:
            complaint = daemon.stderr.read().decode(errors="replace").strip().removeprefix("hydra: ")
            raise HydraError(complaint or f"The daemon did not start. See {state.log}.")
    raise HydraError(
        f"The daemon does not answer at {state.socket}. Run `hydra restart`, or see {state.log}."
    )
