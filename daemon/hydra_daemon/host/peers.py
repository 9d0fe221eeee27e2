"""Which process is at the other end of a connection, and whose it is."""

from dataclasses import dataclass

import psutil

from hydra_daemon.host.process_table import mark_of


@dataclass(frozen=True, slots=True)
class Origin:
    owner: str
    """Whose mark it carries, if any: a session's, a run's, a check's or git's."""
    lineage: list[int]
    """Its own pid, and its ancestors'."""


@dataclass(frozen=True, slots=True)
class Peer:
    pid: int | None = None
    ports: tuple[int, int] | None = None
    """Its own and the daemon's, over TCP."""

    def origin(self) -> Origin | None:
        """Blocks. None if it is gone, and so could have been anybody's."""
        try:
            if (pid := self.pid or self._holder()) is None:
                return None
            ancestors = (each.pid for each in psutil.Process(pid).parents())
            return Origin(mark_of(pid).partition(".")[0], [pid, *ancestors])
        except psutil.AccessDenied:  # another user's process; or macOS, which tells nothing of TCP
            return Origin("", [])
        except psutil.NoSuchProcess:
            return None

    def _holder(self) -> int | None:
        for each in psutil.net_connections("tcp"):
            if each.laddr and each.raddr and (each.laddr.port, each.raddr.port) == self.ports:
                if each.pid is None and each.status == psutil.CONN_ESTABLISHED:
                    raise psutil.AccessDenied
                return each.pid
        return None
