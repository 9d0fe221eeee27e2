"""Drives a real daemon as a user would, in a state directory of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from hydra_daemon.base.connection import Connection, UnixTransport
from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.host.instance import running_pid
from hydra_daemon.host.process_table import HAS_PROC
from support.connections import ConnectionPool
from support.isolation import plain_environment

AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
PARROT = [sys.executable, "-I", str(Path(__file__).with_name("parrot.py"))]
SLEEP = ["sleep", "600"]
MIB = 1 << 20
PATIENCE = 60
_STANDIN = ["bash", str(Path(__file__).with_name("standin.sh"))]
_OWNER = "HYDRA_TEST_OWNER"


def has_pane(session):
    """The daemon can hear from an agent before tmux has said where it is."""
    return session["paneId"] is not None


def eventually(check, what=None, patience=PATIENCE):
    """The first true result of `check`. `what` describes the state of things if there is none."""
    deadline, pause = time.monotonic() + patience, 0.01
    while not (result := check()):
        assert time.monotonic() < deadline, f"never came true: {what() if callable(what) else what or check}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.1)
    return result


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def lines(path, count):
    """The file's whole lines, once it has at least that many."""

    def read():
        found = path.read_text().split("\n")[:-1] if path.exists() else []
        return len(found) >= count and found

    return eventually(read)


def assert_no_fault_in(log):
    assert "Traceback" not in log, log[log.find("Traceback") - 200 :][:4000]


class Hydra:
    """Change `env` before the daemon starts to change its settings.

    With a fork server, commands and the first daemon are forked from it. `background`, `cli("up")` and
    `cli("restart")` still start new processes, as a user's do.
    """

    def __init__(self, fork_server=None):
        # Not under pytest's tmp_path, which is too long for a socket.
        self.root = Path(tempfile.mkdtemp(prefix="hydra-", dir="/tmp")).resolve()
        self.state = StateDir(self.root / "state")
        self.work, self.home = self.root / "work", self.root / "home"
        for folder in (self.work, self.home):
            folder.mkdir()
        self.env = plain_environment(self.home) | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HYDRA_STATE_DIR": str(self.state.root),
            "HYDRA_RESTART_DELAY": "50ms",
            "HYDRA_STOP_GRACE": "2",
            _OWNER: self.root.name,
        }
        self.python = sys.executable
        self.expect_faults = False
        self.quiet = False
        self._background = []
        self._fork_server, self._forked = fork_server, []
        self._connections = ConnectionPool()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self._connections.close()
        for process in self._background:
            process.kill()
            process.communicate()
        log = self.log()
        if not self.quiet:
            print(log[-8000:])  # pytest shows it when the test has failed
        eventually(lambda: not self._kill_everything(), "the test's processes would not die")
        shutil.rmtree(self.root, ignore_errors=True)
        if not self.expect_faults:
            assert_no_fault_in(log)

    # The command line

    def cli(self, *arguments, code=0, env=None, **options):
        """Runs `hydra` in `work`, and checks its exit code unless that is None."""
        arguments, options = [*map(str, arguments)], {"cwd": self.work, "text": True, **options}
        becomes_git = arguments[:1] == ["diff"]
        if self._fork_server and options.keys() <= {"cwd", "text", "input"} and not becomes_git:
            if arguments[:1] in (["exec"], ["spawn"], ["run"]) and not env:
                self._start_daemon_once()
            done = self._fork_server.run(arguments, self.env | (env or {}), **options)
        else:
            done = subprocess.run(
                [self.python, "-m", "hydra_daemon", *arguments],
                **{"capture_output": True, "timeout": 150, **options},
                **({} if "input" in options or "stdin" in options else {"stdin": subprocess.DEVNULL}),
                env=self.env | (env or {}),
            )
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def json(self, command, *arguments, **options):
        return json.loads(self.cli(command, "--json", *arguments, **options).stdout)

    def background(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [self.python, "-m", "hydra_daemon", *map(str, arguments)]
        process = subprocess.Popen(
            command, **{"cwd": self.work, "env": self.env, "text": True, **pipes, **options}
        )
        self._background.append(process)
        return process

    # The daemon

    def up(self):
        if self._fork_server is None or running_pid(self.state) is not None:
            return self.json("up")
        self._forked.append(daemon := self._fork_server.start_daemon(self.env))

        def health():
            with suppress(DaemonUnavailable), self._connections.borrow(self.state.socket) as connection:
                return connection.request("health")
            assert alive(daemon.pid), "the daemon did not start"
            return None

        return eventually(health)

    def kill_daemon(self):
        os.kill(running_pid(self.state), signal.SIGKILL)
        eventually(lambda: running_pid(self.state) is None)

    def log(self):
        """All that the daemon's log still holds, oldest first: it rotates."""
        texts = []
        for path in sorted(self.state.root.glob(f"{self.state.log.name}*"), reverse=True):
            with suppress(FileNotFoundError, IsADirectoryError):
                texts.append(path.read_text(errors="replace"))
        return "".join(texts)

    def connect(self):
        return Connection(UnixTransport(str(self.state.socket)))

    def request(self, command, /, **params):
        self._start_daemon_once()
        with self._connections.borrow(self.state.socket) as connection:
            return connection.request(command, params)

    def _start_daemon_once(self):
        """The first time, but not after a test has ended it."""
        if not self.state.lock.exists():
            self.up()

    def events(self, kind=None, session=None):
        with self._connections.borrow(self.state.socket) as connection:
            found = connection.pages("events", {})
            return [e for e in found if kind in (None, e["kind"]) and session in (None, e.get("session"))]

    # Sessions

    def spawn(self, name, command=None, **params):
        return self.request("spawn", **{"name": name, "command": command, "cwd": str(self.work), **params})

    def bash(self, name, script, **params):
        return self.spawn(name, ["bash", "-c", script], **params)

    def profiles(self, text):
        self.state.create()
        with self.state.profiles.open("a") as file:
            file.write(f"{text}\n")

    def define_standin(self):
        """The profile `standin`: tests/support/standin.sh, under the profile of Claude Code."""
        self.profiles(
            f'[agents.standin]\nextends = "claude"\nbridge = false\nstart = {json.dumps(_STANDIN)}\n'
            f"env.CLAUDE_CONFIG_DIR = {json.dumps(str(self.home / 'claude'))}"
        )

    def define_agent(self, name, *flags):
        """A profile that runs tests/support/agent.py."""
        self.profiles(f"[agents.{name}]\nstart = {json.dumps([*AGENT, *flags])}\nbridge = true")

    def agent(self, name, *flags, **params):
        """Starts tests/support/agent.py and waits for its bridge."""
        self.define_agent(name, *flags)
        self.spawn(name, agent=name, **params)
        return self.until(name, has_pane, bridge="connected", state="running")

    def agent_log(self, name):
        """What that agent saw, in all its lives."""
        with suppress(FileNotFoundError):
            return [json.loads(line) for line in (self.work / f"{name}.log").read_text().split("\n")[:-1]]
        return []

    def session(self, name):
        return [s for s in self.request("list", ended=True) if name in (s["name"], s["sessionId"])][-1]

    def until(self, name, check=lambda session: True, /, **fields):
        """The session, once it has these fields."""

        def matching():
            named = [s for s in self.request("list", ended=True) if name in (s["name"], s["sessionId"])]
            return named and fields.items() <= named[-1].items() and check(named[-1]) and named[-1]

        return eventually(matching, lambda: f"{name} with {fields}: {self.request('list', ended=True)}")

    def causes(self, name):
        return [exit["cause"] for exit in self.request("why", name=name)]

    def files(self, name):
        return self.state.sessions / self.session(name)["sessionId"]

    def tmux(self, *arguments, check=True):
        command = ["tmux", "-u", "-N", "-S", str(self.state.tmux_socket), *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, check=check, env=self.env, timeout=30
        ).stdout

    def print_panes(self):
        """pytest shows them when the test has failed."""
        for pane in self.tmux("list-panes", "-a", "-F", "#{pane_id}", check=False).split():
            print(self.tmux("capture-pane", "-p", "-t", pane, check=False).rstrip())

    def processes(self):
        """Everything that this instance started: each has its root in its environment or its arguments."""
        # But for a forked daemon, which shows those of the fork server.
        found = [daemon for daemon in self._forked if daemon.is_running()]
        for pid in filter(self._may_have_started, psutil.pids()):
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                words = (*process.environ().values(), *process.cmdline())
                if process.pid != os.getpid() and any(
                    w == self.root.name or f"{self.root}/" in w for w in words
                ):
                    found.append(process)
        return found

    def _may_have_started(self, pid):
        """A look at the bytes is many times quicker than psutil's parse, and rules out nearly all."""
        if not HAS_PROC:
            return True
        for name in ("environ", "cmdline"):
            with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
                if self.root.name.encode() in file.read():
                    return True
        return False

    def command_lines(self):
        lines = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                lines.append(process.cmdline())
        return lines

    def cut_power(self):
        """All are stopped first, so that none sees another die."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):  # a tmux client or another short-lived helper
                process.suspend()
        killed = self._kill_everything()
        eventually(lambda: not self._kill_everything() and not any(alive(each.pid) for each in killed))

    def _kill_everything(self):
        found = self.processes()
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        return found
