"""The bridge inside a supervised Codex. Its arguments are the command that runs Codex.

Beside serving the tools, it finds out which conversation Codex has begun. The daemon queues messages for
Codex itself. Only one of version 0.1, whose package was replaced under it, still sends them here.
"""

import os
import subprocess
import sys
import time
from functools import partial
from queue import SimpleQueue
from typing import NoReturn

from hydra_daemon.agents.codex.inside import FIND_CONVERSATION, queue_command
from hydra_daemon.base.connection import UnixTransport
from hydra_daemon.bridge.identity import life_file, registration
from hydra_daemon.bridge.main import HOLD, in_background
from hydra_daemon.bridge.stdio import McpServer
from hydra_daemon.bridge.uplink import Uplink, complain

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0
_PATIENCE = 60.0


def main() -> NoReturn:
    identity = registration(os.environ, None, inbox=True)
    uplink = Uplink(partial(UnixTransport, os.environ["DAEMON_SOCK"]), identity, HOLD)
    texts = SimpleQueue[str]()
    server = McpServer(uplink, texts.put, life_file(os.environ, "tools"))
    in_background(partial(uplink.run, server.take))
    in_background(partial(_follow, sys.argv[1:], texts))
    server.serve()
    os._exit(0)


def _follow(codex: list[str], texts: SimpleQueue[str]) -> NoReturn:
    pause = _FIRST_PAUSE
    while not (found := _run(["bash", "-c", FIND_CONVERSATION], os.environ["HYDRA_SESSION_DIR"]).stdout):
        time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
    while True:
        command = queue_command(codex, found, texts.get().replace("\0", "\ufffd"))
        while (done := _run(command)).returncode:
            complain(f"`codex queue` failed: {done.stderr.strip()}")
            time.sleep(_LONGEST_PAUSE)


def _run(command: list[str], cwd: str | None = None) -> subprocess.CompletedProcess[str]:
    """Away from this process's standard streams, which carry MCP."""
    return subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PATIENCE
    )


if __name__ == "__main__":
    main()
