"""The demo's daemon, a real one in a temporary state directory, and the faults that the demo injects."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import trio

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.base.config import SETTINGS
from hydra_daemon.base.connection import Connection, UnixTransport
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import DaemonUnavailable, HydraError
from hydra_daemon.host import commands
from hydra_daemon.host.instance import end_daemon, running_pid, start_detached
from hydra_daemon.host.processes import Process
from hydra_daemon.host.tmux import find_tmux

PROFILE = "scripted"

_TIMEOUT = 60.0


class DemoOutput(Protocol):
    """Where the demo prints: its headings, its own remarks, and the events of the daemon's journal."""

    def heading(self, text: str) -> None: ...
    def remark(self, text: str) -> None: ...
    def event(self, event: Frame) -> None: ...


def scripted_profile(absence: float, name: str = PROFILE, script: Path | None = None) -> str:
    """Returns the TOML of a profile that runs agent.py, which explains `absence` and `script`."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py")), str(absence)]
    command += [str(script)] if script else []
    return f"[agents.{name}]\nstart = {json.dumps(command, ensure_ascii=False)}\nbridge = true\n"


def give_cue(directory: Path, turn: int, content: str, verdict: str | None = None) -> None:
    """Lets the scripted agent that works in `directory` end that turn, with this answer."""
    draft = directory / "cue.new"
    draft.write_text(json.dumps({"content": content, "verdict": verdict}))
    draft.replace(directory / f"cue-{turn}.json")


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise HydraError(f"The demo waited {_TIMEOUT:g}s for {what}, in vain. This is a fault in Hydra.")
        time.sleep(0.03)


class DemoDaemon:
    """A daemon with its state and a working directory under `root`. Each fault is given a listed session."""

    def __init__(self, root: Path) -> None:
        self.state, self.work = StateDir(root / "state"), root / "work"
        inherited = {name: value for name, value in inheritable(os.environ).items() if name not in SETTINGS}
        self._env = inherited | {"HYDRA_STATE_DIR": str(self.state.root), "HYDRA_RESTART_DELAY": "200ms"}
        # The user's hooks and signing are not for a made-up repository.
        self.env = {name: value for name, value in self._env.items() if not name.startswith("GIT_")}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self.state.create()
        self.work.mkdir()
        self.state.profiles.write_text(scripted_profile(absence=1), encoding="utf-8")

    def request(self, command: str, **params: object) -> Any:
        with Connection(UnixTransport(str(self.state.socket))) as connection:
            return connection.request(command, params)

    def start_daemon(self) -> None:
        process = start_detached(self._env)

        def answers() -> bool:
            if process.poll() is not None and running_pid(self.state) is None:
                assert process.stderr
                raise HydraError(
                    process.stderr.read().decode(errors="replace").strip().removeprefix("hydra: ")
                )
            with suppress(DaemonUnavailable):
                return bool(self.request("ping"))
            return False

        wait_until(answers, "the daemon to start")

    def kill_agent(self, session: Frame) -> None:
        _signal(session["pid"], signal.SIGKILL)

    def drop_bridge(self, session: Frame) -> None:
        _signal(session["pid"], signal.SIGUSR1)

    def kill_loop(self, session: Frame) -> None:
        _signal(session["loopPid"], signal.SIGKILL)

    def kill_tmux_session(self, session: Frame) -> None:
        client = (find_tmux(), "-S", str(self.state.tmux_socket))
        trio.run(partial(commands.run, (*client, "kill-session", "-t", session["paneId"]), within=_TIMEOUT))

    def kill_daemon(self, _: Frame) -> None:
        """Kills the daemon, and starts a new one."""
        _signal(self.request("ping")["pid"], signal.SIGKILL)
        wait_until(lambda: running_pid(self.state) is None, "the daemon to die")
        self.start_daemon()

    def shut_down(self) -> None:
        """Stops the agents, tmux and the daemon.

        Only a daemon can stop the agents and tmux, so one is started if the demo was cut off while it had
        none.
        """
        try:
            if self.state.database.exists():
                self._start_daemon_if_down()
                with suppress(DaemonUnavailable):
                    self.request("down", all=True)
        finally:
            end_daemon(self.state)

    def _start_daemon_if_down(self) -> None:
        try:
            self.request("ping")
        except DaemonUnavailable:
            self.start_daemon()


@contextmanager
def temporary_daemon() -> Iterator[DemoDaemon]:
    """Yields a running daemon, and afterwards shuts it down and deletes its files."""
    find_tmux()
    root = Path(tempfile.mkdtemp(prefix="hydra-demo-", dir="/tmp"))  # TMPDIR can be too long for a socket.
    daemon = DemoDaemon(root)
    try:
        daemon.start_daemon()
        yield daemon
    finally:
        daemon.shut_down()
        shutil.rmtree(root, ignore_errors=True)


def _signal(pid: int, number: signal.Signals) -> None:
    if process := Process.find(pid):
        process.signal(number)
