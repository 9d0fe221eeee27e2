"""Works out, from a bridge's environment, which session it belongs to and what it tells the daemon."""

import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hydra_daemon.agents.inside import introduce
from hydra_daemon.base.wire import Frame


def registration(environment: Mapping[str, str], name: str | None, *, inbox: bool) -> Frame:
    """Returns the `register` frame. `name` comes from --name; `inbox` says if the agent has an inbox."""
    given = name or environment.get("HYDRA_SESSION_ID")
    frame = {
        "type": "register",
        "sessionId": given or _derived_name(),
        "selfNamed": not given,
        "sessionToken": None if name else environment.get("HYDRA_SESSION_TOKEN"),
        **introduce(environment),
        "pid": os.getpid(),
        "agentPid": os.getppid(),
        "cwd": _directory(),
        "inbox": inbox,
    }
    return {key: value for key, value in frame.items() if value}


def life_file(environment: Mapping[str, str], kind: str) -> Path | None:
    """Returns the path of one of the present life's files, or None if Hydra did not start the agent."""
    folder, life = environment.get("HYDRA_SESSION_DIR"), environment.get("HYDRA_LIFE")
    return Path(folder, f"{life}.{kind}") if folder and life else None


def _derived_name() -> str:
    """Returns a name made from the agent's folder and process, so a restarted bridge gets the same one."""
    agent, born = os.getppid(), b""
    with suppress(OSError, IndexError):
        born = Path(f"/proc/{agent}/stat").read_bytes().rpartition(b") ")[2].split()[19]
    folder = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(_directory() or ""))[:32].strip("-")
    return f"{folder or 'agent'}-{zlib.crc32(b'%d %s' % (agent, born)) & 0xFFFFFF:06x}"


def _directory() -> str | None:
    with suppress(OSError):  # The directory may have been deleted.
        return os.getcwd()
    return None
