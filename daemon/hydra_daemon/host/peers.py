"""Which process is at the other end of a connection, and whose it is."""

from contextlib import suppress
from dataclasses import dataclass

import psutil

from hydra_daemon.host.process_table import mark_of


@dataclass(frozen=True, slots=True)
class Origin:
    owner: str
    """The id of the session or the run whose mark it carries, if any."""
    lineage: list[int]
    """Its own pid, and its ancestors'."""


@dataclass(frozen=True, slots=True)
class Peer:
    pid: int | None = None
    ports: tuple[int, int] | None = None
    """Its own and the daemon's, over TCP."""

    def origin(self) -> Origin | None:
        """Blocks. None if it is gone, or if the system does not tell, as macOS does not for TCP."""
        with suppress(psutil.Error, OSError):
            if pid := self.pid or self._holder():
                ancestors = (each.pid for each in psutil.Process(pid).parents())
                return Origin(mark_of(pid).partition(".")[0], [pid, *ancestors])
        return None

    def _holder(self) -> int | None:
        connections = psutil.net_connections("tcp") if self.ports else []
        return next(
            (
                e.pid
                for e in connections
                if e.raddr and e.laddr and (e.laddr.port, e.raddr.port) == self.ports
            ),
            None,
        )
