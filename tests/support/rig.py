"""The generated loop in a tmux server of its own, with no daemon."""

import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil

from hydra_daemon.host.commands import bash
from hydra_daemon.host.leftovers import Ownership, find_leftovers
from hydra_daemon.host.processes import Process
from hydra_daemon.host.tmux import CONFIGURATION
from hydra_shell.files import SessionFiles
from hydra_shell.records import Ledger
from hydra_shell.script import LoopPlan, write_loop
from support.hydra import alive, eventually

BASH = os.environ.get("HYDRA_TEST_BASH") or bash()
MARKER = "[uds-messaging] Shutting down"
PLAN = LoopPlan(
    session_id="",
    directory="/",
    environment={"PATH": os.environ["PATH"]},
    agent_umask=0o022,
    tmux=shutil.which("tmux"),
    policy="on-failure",
    max_restarts=3,
    restart_delay=0,
    stable_after=600,
    stop_grace=0.3,
    self_exit_marker=MARKER,
    agent_script="plain",
    agent_values={},
)


class TmuxServer:
    def __init__(self, socket, configuration="/dev/null"):
        self.socket = socket
        self.pid = int(
            self(
                *("-f", configuration, "start-server", ";", "set", "-s", "exit-empty", "off", ";"),
                *("set", "-g", "remain-on-exit", "on", ";", "display", "-p", "#{pid}"),
            )
        )

    def __call__(self, *arguments):
        command = [PLAN.tmux, "-u", "-S", self.socket, *arguments]
        return subprocess.check_output(command, env={"PATH": os.environ["PATH"]}, umask=0o077, text=True)

    def close(self):
        with suppress(psutil.NoSuchProcess):
            server = psutil.Process(self.pid)
            for process in (*server.children(recursive=True), server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


class Rig:
    def __init__(self, root):
        self.work = root / "work"
        self.work.mkdir()
        self._id = root.name
        self.files = SessionFiles(root / "sessions" / self._id)
        self.tmux = TmuxServer(root / "tmux.sock", CONFIGURATION)
        self._ledger = Ledger(self.files / "ledger")
        self._loops = []

    def write(self, script, **plan):
        """`script` is the agent: bash, or a command as a list."""
        command = ["bash", "-c", script] if isinstance(script, str) else script
        values = {"start_command": command, "resume_command": command, **plan.pop("agent_values", {})}
        plan = {"session_id": self._id, "directory": str(self.work), "agent_values": values, **plan}
        write_loop(self.files, replace(PLAN, **plan))
        self.files.set_fence("first")

    def launch(self, launch_id="first", life=0, spent=0):
        command = [BASH, self.files / "loop.sh", launch_id, str(life), str(spent)]
        create = ("new-session", "-d", "-P", "-F", "#{pane_id} #{pane_pid}", *command)
        self.pane, pid = self.tmux(*create, ";", "set", "-p", "@hydra", self._id).split()
        self.loop = int(pid)
        self._loops.append(Process.find(self.loop))

    def start(self, script, **plan):
        self.write(script, **plan)
        self.launch()

    def run(self, script, **plan):
        self.start(script, **plan)
        return self.exits_at_end()

    @property
    def ledger(self):
        self._ledger.refresh()
        return self._ledger

    def exits_at_end(self):
        eventually(lambda: not alive(self.loop))
        assert self.ledger.starts.keys() == self.ledger.exits.keys()
        return list(self.ledger.exits.values())

    def agent(self, life):
        """Its pid, once the script has run `touch ready.$HYDRA_LIFE`."""
        eventually((self.work / f"ready.{life}").exists)
        return self.ledger.starts[life].pid

    def commands(self):
        """Of the loop's children."""
        with suppress(psutil.Error):
            return [child.cmdline() for child in psutil.Process(self.loop).children()]
        return []

    def read(self, name):
        """A file of the agent's, once it holds a whole line."""
        path = self.work / name
        return eventually(
            lambda: path.exists() and (text := path.read_text()).endswith("\n") and text
        ).strip()

    def close(self):
        self.tmux.close()
        for process in filter(
            None, (*self._loops, *map(Process.listed, find_leftovers(Ownership(self._id))))
        ):
            process.signal(9)
