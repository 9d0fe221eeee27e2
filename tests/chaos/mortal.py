"""Drives mortal_daemon.py."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.host.instance import running_pid
from support.hydra import eventually
from support.peers import Closed


class Mortal:
    def __init__(self, hydra, *flags):
        self.hydra = hydra
        self.last_steps = []
        command = [sys.executable, Path(__file__).with_name("mortal_daemon.py"), *flags]
        env = hydra.env | {"TMPDIR": str(hydra.root)}  # a killed daemon cannot remove its temporary files
        self.parent = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=hydra.root, env=env, bufsize=0)
        self.start()

    def start(self):
        self.parent.stdin.write(b"\n")
        eventually(self._answers)

    def _answers(self):
        with suppress(DaemonUnavailable), self.hydra.connect() as connection:
            connection.request("ping")
            return True
        return False

    def _arm(self, steps):
        fuse = self.hydra.root / "fuse"
        fuse.write_text(str(steps))
        with suppress(ProcessLookupError, TypeError):
            os.kill(running_pid(self.hydra.state), signal.SIGUSR1)
        eventually(lambda: not fuse.exists() or running_pid(self.hydra.state) is None)

    def cut_off(self, steps, request):
        """Whether the request was answered. Either way a new daemon follows the one that got it."""
        self._arm(steps)
        try:
            request()
            answered = True
        except (DaemonUnavailable, Closed):
            self.last_steps.append((self.hydra.root / "last-step").read_text())
            answered = False
        with suppress(ProcessLookupError, TypeError):
            os.kill(running_pid(self.hydra.state), signal.SIGKILL)
        eventually(lambda: running_pid(self.hydra.state) is None)
        self.start()
        return answered

    def died_before(self, *words):
        return all(any(word in step for step in self.last_steps) for word in words)

    def close(self):
        self.parent.kill()
        self.parent.communicate()
