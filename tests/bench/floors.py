"""Parts of Hydra by themselves, which show where the time to start goes."""

from dataclasses import replace

from bench.supervisors import Supervisor
from hydra_daemon.host.commands import bash
from hydra_daemon.host.tmux import CONFIGURATION
from hydra_shell.files import SessionFiles
from hydra_shell.script import write_loop
from support.rig import PLAN, TmuxServer

_TOGETHER = 25


class BareTmux(Supervisor):
    name = "bare tmux"

    def prepare(self) -> None:
        self._tmux = TmuxServer(self.box.root / "tmux.sock", CONFIGURATION)
        self._commands = [self._command(f"child-{number}") for number in range(self.count)]

    def start(self) -> None:
        for first in range(0, self.count, _TOGETHER):
            batch = self._commands[first : first + _TOGETHER]
            self._tmux(*(word for command in batch for word in ("new-session", "-d", *command, ";")))

    def _command(self, name: str) -> list[str]:
        return ["/bin/sh", str(self.children.script)]


class BareLoops(BareTmux):
    """With their files written beforehand, and no daemon."""

    name = "loops alone"

    def _command(self, name: str) -> list[str]:
        files = SessionFiles(self.box.state.sessions / name)
        values = {"start_command": [str(self.children.script)]}
        write_loop(files, replace(PLAN, session_id=name, environment=self.box.env, agent_values=values))
        files.set_fence("first")
        return [bash(), str(files / "loop.sh"), "first", "0", "0"]
