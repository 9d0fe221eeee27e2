"""Notes what each agent has started, while the family tree still shows it.

When the agent dies its descendants lose their parent, and one whose mark cannot be read could no longer be
told from a stranger. The loop and the daemon both read the notes when they end what a life left.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.host.leftovers import Claim, Family, find_spared
from hydra_daemon.host.process_table import HAS_PROC, read_table
from hydra_daemon.host.processes import Process
from hydra_daemon.sessions.session import TrackedSession
from hydra_shell.files import SessionFiles

log = logging.getLogger(__name__)

_PAUSES_AFTER_A_CHANGE = (0.5, 1, 2, 4)
_REST_PER_EFFORT = 20
_INTERVALS_WHILE_QUIET = 10 if HAS_PROC else 1
"""With /proc nearly every descendant is found by its mark, and an idle daemon should cost nothing."""


class Census:
    """Taken a few times after any session changes, as at each of an agent's tool calls, and then seldom."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._sessions: set[TrackedSession] = set()
        self._due = trio.Event()

    async def attend(self, session: TrackedSession) -> None:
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
                await note_descendants(self._sessions)
            except Exception:
                log.exception("A fault in the census of processes")
            await trio.sleep(min((trio.current_time() - began) * _REST_PER_EFFORT, 10))


async def note_descendants(sessions: Iterable[TrackedSession]) -> None:
    lives = [(each.files, each.life, claim_of(each)) for each in sessions if each.agent]
    if lives:
        await trio.to_thread.run_sync(_note_all, lives)


async def spared_by(session: TrackedSession) -> list[str]:
    """The shared servers that it started, and that still run."""
    rows = await trio.to_thread.run_sync(find_spared, claim_of(session)) if session.launch else []
    return [row.label for row in rows]


def claim_of(session: TrackedSession) -> Claim:
    """For its latest life."""
    claim = Claim(
        owner=session.id,
        spared=session.require_launch().spared,
        known=session.files.word(f"{session.life}.descendants").split(),
    )
    start, loops = (
        session.ledger.starts.get(session.life),
        {loop.pid for loop in session.ledger.loops.values()},
    )
    if not (start and (agent := Process.of(start)).is_of_this_boot()):
        return claim
    reused = not agent.alive() and Process.find(agent.pid)
    return claim if reused else replace(claim, group=agent.pid, terminal_sessions=loops, helper=start.keeper)


def _note_all(lives: list[tuple[SessionFiles, int, Claim]]) -> None:
    family = Family(read_table())
    for files, life, claim in lives:
        tokens = [row.token for row in family.of(claim) if row.pid != claim.group]
        if set(tokens) - set(claim.known):
            with suppress(OSError):  # a full disk must not keep an agent from being stopped
                files.replace(f"{life}.descendants", f"{' '.join(tokens)}\n".encode())
