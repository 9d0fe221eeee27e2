"""Finds the state directory, where Hydra keeps all that it stores, and names the files in it."""

import os
import stat
from pathlib import Path

from hydra_daemon.errors import HydraError

_LONGEST_SOCKET_PATH = 103  # This is the limit on macOS. Linux allows 107.


class StateDir:
    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(root or _default_root())))
        self.socket = self.root / "daemon.sock"
        self.lock = self.root / "daemon.lock"
        self.log = self.root / "daemon.log"
        self.token = self.root / "token"
        self.database = self.root / "hydra.db"
        self.env_file = self.root / ".env"
        self.profiles = self.root / "hydra.toml"
        self.protocols = self.root / "protocols"
        self.sessions = self.root / "sessions"
        self.crash_logs = self.root / "crash-logs"
        self.runs = self.root / "runs"
        self.landings = self.root / "landings"
        self.workspaces = self.root / "workspaces"
        self.tmux_socket = self.root / "tmux.sock"

    def check(self) -> None:
        """Raises if the path is too long for a socket, or the directory is not the user's alone.

        The directory need not exist yet.
        """
        if len(os.fsencode(self.socket)) > _LONGEST_SOCKET_PATH:
            raise HydraError(f"{self.socket} is too long for a socket. Set a shorter HYDRA_STATE_DIR.")
        if os.path.exists(self.root):
            status = self.root.stat()
            if status.st_uid != os.getuid() or status.st_mode & stat.S_ISVTX:
                raise HydraError(f"{self.root} is not yours alone. Set HYDRA_STATE_DIR to one that is.")

    def read_token(self, advice: str) -> str:
        """Returns the WebSocket's token. `advice` ends the error's message if the file cannot be read."""
        try:
            return self.token.read_text()
        except OSError as error:
            raise HydraError(f"Cannot read {self.token}: {error.strerror}. {advice}") from None

    def create(self) -> None:
        self.check()
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.root.chmod(0o700)
        except OSError as error:
            raise HydraError(
                f"Cannot use {self.root} as the state directory: {error.strerror}. Set HYDRA_STATE_DIR."
            ) from None


def _default_root() -> str:
    base = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return os.environ.get("HYDRA_STATE_DIR") or os.path.join(base, "hydra")
