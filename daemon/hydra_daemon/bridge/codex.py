"""The bridge inside a supervised Codex. Its arguments are the command that runs Codex.

Beside serving the tools, it finds out which conversation Codex has begun. The daemon queues messages for
Codex itself. Only a daemon of version 0.1, whose package was replaced under it, still sends them here.
"""

import os
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path
from typing import NoReturn

from hydra_daemon.agents.codex.inside import FIND_CONVERSATION, queue_command
from hydra_daemon.base.connection import UnixTransport
from hydra_daemon.bridge.identity import life_file, registration
from hydra_daemon.bridge.main import HOLD, in_background
from hydra_daemon.bridge.stdio import McpServer
from hydra_daemon.bridge.uplink import Uplink, complain

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0
_PATIENCE = 60.0


class Spool:
    """On disk, because such a daemon counts a text as delivered once it is here."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._filled = threading.Event()

    def add(self, text: str) -> None:
        draft = self._folder / "spool.draft"
        draft.touch(0o600)
        draft.write_text(text.replace("\0", "\ufffd"), "utf-8")
        draft.replace(self._folder / f"spool-{time.time_ns()}")
        self._filled.set()

    def oldest(self) -> Path:
        while not (files := sorted(self._folder.glob("spool-*"))):
            self._filled.wait()
            self._filled.clear()
        return files[0]


def main() -> NoReturn:
    folder, identity = Path(os.environ["HYDRA_SESSION_DIR"]), registration(os.environ, None, inbox=True)
    uplink, spool = Uplink(partial(UnixTransport, os.environ["DAEMON_SOCK"]), identity, HOLD), Spool(folder)
    server = McpServer(uplink, spool.add, life_file(os.environ, "tools"))
    in_background(partial(uplink.run, server.take))
    in_background(partial(_follow, sys.argv[1:], folder, spool))
    server.serve()
    os._exit(0)


def _follow(codex: list[str], folder: Path, spool: Spool) -> NoReturn:
    pause = _FIRST_PAUSE
    while not (conversation := _run(["bash", "-c", FIND_CONVERSATION], folder).stdout):
        time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
    while True:
        file = spool.oldest()
        if (done := _run(queue_command(codex, conversation, file.read_text("utf-8")))).returncode:
            complain(f"`codex queue` failed: {done.stderr.strip()}")
            time.sleep(_LONGEST_PAUSE)
        else:
            file.unlink()


def _run(command: list[str], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Away from this process's standard streams, which carry MCP. After a timeout the bridge starts again."""
    return subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PATIENCE
    )


if __name__ == "__main__":
    main()
