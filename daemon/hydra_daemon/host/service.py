"""The login service that starts the daemon: a systemd user unit or a launchd agent.

The command line imports this module, so it must not import trio.
"""

import hashlib
import html
import os
import plistlib
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.host.instance import DAEMON_COMMAND

_TIMEOUT = 60
_SCOPE = ("systemd-run", "--user", "--scope", "--quiet", "--collect", "--description=Hydra")
# Otherwise one out-of-memory kill ends the whole scope. Before 253, systemd neither takes nor needs this.
_SURVIVE_OOM = "--property=OOMPolicy=continue"
_UNIT = """\
# Written by `hydra install`, which replaces it. Put changes in `systemctl --user edit {name}`.
[Unit]
Description=Hydra, which keeps coding agents alive
StartLimitIntervalSec=60
StartLimitBurst=10

[Service]
Type=exec
ExecStart=:{command}
{environment}
Restart=on-failure
RestartSec=2
# tmux and the agents are in this unit's control group, and must outlive the daemon.
KillMode=process
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=default.target
"""


class Service(ABC):
    """The login service of one state directory."""

    manager: str
    name: str
    file: Path

    def __init__(self, state: StateDir) -> None:
        self._state = state

    @abstractmethod
    def definition(self) -> bytes:
        """Returns what the service's file is to hold."""

    @abstractmethod
    def runs_this_hydra(self) -> bool:
        """Returns whether the installed file names this process's interpreter."""

    @abstractmethod
    def reachable(self) -> bool:
        """Returns whether the user's service manager can be reached from this login."""

    @abstractmethod
    def enable(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Uninstalls the service. That stops the daemon too, and nothing else."""

    def write(self) -> None:
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_bytes(self.definition())
            self.file.chmod(0o644)
        except OSError as error:
            raise HydraError(f"Cannot write {self.file}: {error.strerror}.") from None

    def _environment(self) -> dict[str, str]:
        """Returns the daemon's environment, which has no secrets, since others can read a definition.

        Each agent has its own stored environment.
        """
        kept = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        return kept | {"HYDRA_STATE_DIR": str(self._state.root)}

    def _suffix(self) -> str:
        """Returns what tells this service's name from those of other state directories."""
        if self._state.root == Path.home() / ".local/state/hydra":
            return ""
        return f"-{hashlib.sha256(os.fsencode(self._state.root)).hexdigest()[:8]}"


class Systemd(Service):
    manager = "systemd"

    def __init__(self, state: StateDir) -> None:
        super().__init__(state)
        self.name = f"hydra{self._suffix()}.service"
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.file = config / "systemd/user" / self.name

    def definition(self) -> bytes:
        environment = (
            f"Environment={_quoted(f'{name}={value}')}" for name, value in self._environment().items()
        )
        command = " ".join(map(_quoted, DAEMON_COMMAND))
        return os.fsencode(_UNIT.format(name=self.name, command=command, environment="\n".join(environment)))

    def runs_this_hydra(self) -> bool:
        return os.fsencode(f"ExecStart=:{_quoted(sys.executable)} ") in self.file.read_bytes()

    def reachable(self) -> bool:
        return has_user_manager()

    def enable(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.name)

    def start(self) -> None:
        with suppress(HydraError):  # After too many failed starts, systemd refuses another.
            _run("systemctl", "--user", "reset-failed", self.name)
        _run("systemctl", "--user", "start", self.name)

    def remove(self) -> None:
        if self.reachable():
            _run("systemctl", "--user", "disable", "--now", self.name)
        (self.file.parent / "default.target.wants" / self.name).unlink(missing_ok=True)
        self.file.unlink()
        if self.reachable():
            _run("systemctl", "--user", "daemon-reload")


class Launchd(Service):
    manager = "launchd"

    def __init__(self, state: StateDir) -> None:
        super().__init__(state)
        self.name = f"local.hydra{self._suffix()}"
        self.file = Path.home() / "Library/LaunchAgents" / f"{self.name}.plist"
        self._domain = f"gui/{os.getuid()}"

    def definition(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.name,
                "ProgramArguments": list(DAEMON_COMMAND),
                "EnvironmentVariables": self._environment(),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": 2,
                "AbandonProcessGroup": True,
                "ProcessType": "Interactive",  # Otherwise the agents are throttled with the daemon.
            }
        )

    def runs_this_hydra(self) -> bool:
        return os.fsencode(f">{html.escape(sys.executable, quote=False)}<") in self.file.read_bytes()

    def reachable(self) -> bool:
        return _succeeds("launchctl", "print", self._domain)

    def enable(self) -> None:
        self._unload()  # A loaded job keeps its old definition.
        _run("launchctl", "enable", f"{self._domain}/{self.name}")

    def start(self) -> None:
        if self._loaded():
            _run("launchctl", "kickstart", f"{self._domain}/{self.name}")
        else:
            _run("launchctl", "bootstrap", self._domain, str(self.file))

    def remove(self) -> None:
        self._unload()
        self.file.unlink()

    def _loaded(self) -> bool:
        return _succeeds("launchctl", "print", f"{self._domain}/{self.name}")

    def _unload(self) -> None:
        if self._loaded():
            _run("launchctl", "bootout", f"{self._domain}/{self.name}")


MANAGERS: Mapping[str, type[Systemd | Launchd]] = {"systemd": Systemd, "launchd": Launchd}


def service_for(state: StateDir, manager: str | None = None) -> Service:
    return MANAGERS[manager or ("launchd" if sys.platform == "darwin" else "systemd")](state)


def has_user_manager() -> bool:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return bool(runtime and os.path.isdir(f"{runtime}/systemd") and shutil.which("systemctl"))


def lingers() -> bool:
    """Returns whether the user's systemd keeps running after their last logout."""
    with suppress(HydraError):
        return _run("loginctl", "show-user", str(os.getuid()), "--property=Linger").strip() == "Linger=yes"
    return False


def own_scope_prefix() -> tuple[str, ...]:
    """Returns what to put before a command so that it runs in a systemd scope of its own, or nothing.

    A scope is used only with linger. Without linger it would end at the last logout, which on most systems a
    login's own processes survive.
    """
    if has_user_manager() and lingers():
        for prefix in ((*_SCOPE, _SURVIVE_OOM, "--"), (*_SCOPE, "--")):
            if _succeeds(*prefix, "true"):
                return prefix
    return ()


def login_scope(control_groups: str) -> str | None:
    """Returns the scope of the login that a process belongs to, given the text of its /proc/PID/cgroup."""
    parts = control_groups.replace("\n", "/").split("/")
    return next((part for part in parts if part.startswith("session-") and part.endswith(".scope")), None)


def _quoted(word: str) -> str:
    """Quotes a word for a systemd unit."""
    escaped = "".join(f"\\x{ord(each):02x}" if each < " " or each in '\\"' else each for each in word)
    return f'"{escaped.replace("%", "%%")}"'


def _succeeds(*command: str) -> bool:
    with suppress(HydraError):
        _run(*command)
        return True
    return False


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HydraError(f"`{' '.join(command)}` failed: {error}.") from None
    if done.returncode:
        raise HydraError(f"`{' '.join(command)}` failed: {one_line(done.stderr) or done.returncode}")
    return done.stdout
