"""Records the processes that each agent has started, while the process tree still shows them.

When an agent dies, its descendants lose their parent. A descendant whose mark (a variable in its environment)
cannot be read could then no longer be told from an unrelated process. So they are written to the file
`N.descendants` of life N, which the loop and the daemon both read when they end what a life left.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.host.leftovers import Ownership, ProcessTree, find_spared
from hydra_daemon.host.process_table import HAS_PROC, read_table
from hydra_daemon.host.processes import Process
from hydra_daemon.sessions.session import TrackedSession
from hydra_shell.files import SessionFiles

log = logging.getLogger(__name__)

_PAUSES_AFTER_A_CHANGE = (0.5, 1, 2, 4)
_REST_FACTOR = 20
"""After a scan, the tracker rests this many times as long as the scan took."""
_INTERVALS_WHILE_QUIET = 10 if HAS_PROC else 1
"""With /proc nearly every descendant is found by its mark, and an idle daemon should cost nothing."""


class DescendantTracker:
    """Scans the process table a few times after any session changes, as at a tool call, and then seldom."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._sessions: set[TrackedSession] = set()
        self._due = trio.Event()

    async def follow_session(self, session: TrackedSession) -> None:
        """Includes the session in the scans while it is supervised and live. A change prompts one."""
        try:
            while True:
                if session.launch and not session.ended:
                    self._sessions.add(session)
                    self._due.set()
                else:
                    self._sessions.discard(session)
                await session.wakeup.upcoming().wait()
        finally:
            self._sessions.discard(session)

    async def run(self) -> None:
        pauses = iter(_PAUSES_AFTER_A_CHANGE)
        while True:
            quiet = self._config.current.health_interval * _INTERVALS_WHILE_QUIET
            with trio.move_on_after(next(pauses, quiet)):
                await self._due.wait()
            if self._due.is_set():
                pauses = iter(_PAUSES_AFTER_A_CHANGE)
                await trio.sleep(next(pauses))
            self._due, began = trio.Event(), trio.current_time()
            try:
                await record_descendants(self._sessions)
            except Exception:
                log.exception("A fault in the census of processes")
            await trio.sleep(min((trio.current_time() - began) * _REST_FACTOR, 10))


async def record_descendants(sessions: Iterable[TrackedSession]) -> None:
    """Adds the present descendants of each session's agent to its life's file."""
    lives = [(each.files, each.life, ownership_of(each)) for each in sessions if each.agent]
    if lives:
        await trio.to_thread.run_sync(_record_all, lives)


async def shared_servers_of(session: TrackedSession) -> list[str]:
    """Returns the labels of the shared servers that the session started and that still run."""
    rows = await trio.to_thread.run_sync(find_spared, ownership_of(session)) if session.launch else []
    return [row.label for row in rows]


def ownership_of(session: TrackedSession) -> Ownership:
    """Returns the signs by which the processes of the session's latest life are recognised."""
    ownership = Ownership(
        owner=session.id,
        spared=session.require_launch().spared,
        known=session.files.read_text(f"{session.life}.descendants").split(),
    )
    start = session.ledger.starts.get(session.life)
    if start is None:
        return ownership
    agent = Process.of(start)
    if not agent.is_of_this_boot():
        return ownership
    if not agent.alive() and Process.find(agent.pid):  # The pid, and so the group, is now another's.
        return ownership
    loops = {loop.pid for loop in session.ledger.loops.values()}
    return replace(ownership, group=agent.pid, terminal_sessions=loops, helper=start.keeper)


def _record_all(lives: list[tuple[SessionFiles, int, Ownership]]) -> None:
    tree = ProcessTree(read_table())
    for files, life, ownership in lives:
        tokens = [row.token for row in tree.of(ownership) if row.pid != ownership.group]
        if set(tokens) - set(ownership.known):
            with suppress(OSError):  # A full disk must not keep an agent from being stopped.
                files.replace(f"{life}.descendants", f"{' '.join(tokens)}\n".encode())
