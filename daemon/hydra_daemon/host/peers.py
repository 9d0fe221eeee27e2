"""Which process is at the other end of a connection, and whose it is."""

from dataclasses import dataclass

import psutil

from hydra_daemon.host.process_table import mark_of


@dataclass(frozen=True, slots=True)
class Origin:
    """Whose process a peer is."""

    owner: str
    """The id in its mark: that of a session, a run, a check or git. It is empty if there is no mark."""
    lineage: list[int]
    """Its own pid, followed by those of its ancestors."""


@dataclass(frozen=True, slots=True)
class Peer:
    """The other end of a connection. A Unix socket gives its pid, and TCP only its ports."""

    pid: int | None = None
    ports: tuple[int, int] | None = None
    """The peer's port and the daemon's."""

    def origin(self) -> Origin | None:
        """Returns whose process this is, or None if it is gone and so could have been anybody's.

        It blocks.
        """
        try:
            if (pid := self.pid or self._holder()) is None:
                return None
            ancestors = (each.pid for each in psutil.Process(pid).parents())
            return Origin(mark_of(pid).partition(".")[0], [pid, *ancestors])
        # It is another user's process, or this is macOS, which tells nothing of TCP.
        except psutil.AccessDenied:
            return Origin("", [])
        except psutil.NoSuchProcess:
            return None

    def _holder(self) -> int | None:
        """Returns the pid of the process that holds the TCP connection."""
        for each in psutil.net_connections("tcp"):
            if each.laddr and each.raddr and (each.laddr.port, each.raddr.port) == self.ports:
                if each.pid is None and each.status == psutil.CONN_ESTABLISHED:
                    raise psutil.AccessDenied
                return each.pid
        return None
