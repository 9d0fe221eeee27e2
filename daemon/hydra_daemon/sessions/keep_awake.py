"""Keeps a Mac from falling asleep while there is work to do, through its `caffeinate`."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.model import ENDED, Activity, State
from hydra_daemon.sessions.session import TrackedSession

log = logging.getLogger(__name__)

_PAUSE_AFTER_A_FAILURE = 60


def has_work(state: State, activity: Activity) -> bool:
    """Returns whether a session in this state is a reason to stay awake.

    A program that reports no activity may be working, and a blocked agent is to be prompted again.
    """
    return state not in ENDED and activity not in ("idle", "needs_input")


class SleepBlocker:
    """Runs `caffeinate` while any session has work. Without that program it does nothing.

    It lets go only at a health interval, so that the gap between one turn and the next does not count.
    """

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._program = shutil.which("caffeinate")
        self._busy: set[TrackedSession] = set()
        self._wakeup = Wakeup()

    async def follow_session(self, session: TrackedSession) -> None:
        """Keeps track of whether this session has work."""
        try:
            while self._program:
                known = session.launch or session.doing.activity != "unknown"
                if known and has_work(session.state, session.doing.activity):
                    self._busy.add(session)
                    self._wakeup.announce()
                else:
                    self._busy.discard(session)
                await session.wakeup.upcoming().wait()
        finally:
            self._busy.discard(session)

    async def run(self, other_work: Callable[[], bool]) -> None:
        """Keeps the machine awake whenever a session has work or `other_work` returns true."""

        def wanted() -> bool:
            return self._config.current.keep_awake and (bool(self._busy) or other_work())

        while self._program:
            with trio.move_on_after(self._config.current.health_interval):
                await self._wakeup.until(wanted)
            if wanted():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_caffeinate, self._program)
                    while wanted():  # noqa: ASYNC110 - the delay is the point
                        await trio.sleep(self._config.current.health_interval)
                    nursery.cancel_scope.cancel()


async def _caffeinate(program: str) -> None:
    """Runs `caffeinate` until cancelled. With -w it ends with the daemon, even one that is killed."""
    command = (program, "-i", "-w", str(os.getpid()))
    while True:
        try:
            await trio.run_process(command, stdin=subprocess.DEVNULL, capture_stderr=True)
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning("Cannot keep the machine awake: %s", error)
        await trio.sleep(_PAUSE_AFTER_A_FAILURE)
