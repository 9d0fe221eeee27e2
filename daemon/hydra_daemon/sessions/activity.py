"""Follows what an agent is doing, and notices when it stalls.

The observer of the agent's kind says what the activity is. No agent reports its own stall, so this module
adds that: a working agent has stalled when its reports, its transcript and its child processes have all been
still for `stall_after`. An idle agent costs nothing until it writes its activity file.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from hydra_daemon.agents.reports import ActivityState, Observation, ObserverInput
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.times import format_duration
from hydra_daemon.errors import HydraError
from hydra_daemon.host.processes import Process
from hydra_daemon.host.tmux import Tmux
from hydra_daemon.host.usage import ProcessUsage, measure, worked_between
from hydra_daemon.host.watcher import FileWatcher
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.sessions.session import TrackedSession

_LONGEST_STEP = 2.0
"""A longer gap between two looks is time in which the daemon, and probably the agent, did not run."""
_SCREEN_INTERVAL_AT_START = 0.25
_SCREEN_INTERVAL_LATER = 5.0


def unless_stalled(doing: ActivityState, *, since_progress: float, stall_after: float) -> ActivityState:
    """Returns `doing`, changed to "stalled" if the agent works and has made no progress for too long."""
    if doing.activity == "working" and since_progress >= stall_after:
        during = f" while {doing.detail}" if doing.detail else ""
        return replace(
            doing,
            activity="stalled",
            detail=f"no sign of progress for {format_duration(stall_after)}{during}",
        )
    return doing


@dataclass(slots=True)
class _Life:
    """What is remembered of one life between looks. Its times are on the tracker's own clock."""

    agent: Process | None
    began: float
    progress_at: float
    progress: object = None
    """The evidence of progress at the last look. Any change in it counts as progress."""
    usage: ProcessUsage | None = None
    usage_at: float = -math.inf
    wants_screen: bool = False
    screen: str = ""
    screen_at: float = -math.inf
    wants_title: bool = False
    title: str = ""


class ActivityTracker:
    """Keeps the activity of one session up to date."""

    def __init__(self, session: TrackedSession, config: LiveConfig, tmux: Tmux, watcher: FileWatcher) -> None:
        self._session = session
        self._config = config
        self._tmux = tmux
        self._watcher = watcher
        self._now = 0.0
        """The tracker's own clock, in seconds. It skips the time in which the daemon did not run."""
        self._looked_at = trio.current_time()
        self._life = _Life(None, 0, 0)
        self._watched: Path | None = None
        self._shown: tuple[ActivityState, object] = (ActivityState(), None)

    async def run(self) -> None:
        try:
            await keep_looking(self._session, self._look, "following")
        finally:
            self._watch(None)

    async def _look(self) -> float:
        """Updates the session's activity. Returns how many seconds the next look can wait."""
        session = self._session
        before, self._looked_at = self._looked_at, trio.current_time()
        self._now += min(self._looked_at - before, _LONGEST_STEP)
        followed = not session.ended and session.observer.tells_activity
        agent = session.agent if followed else None
        if agent != self._life.agent:
            self._life = _Life(agent, self._now, self._now)
            self._watch(session.observer.activity_file if agent else None)
        if followed:
            await session.read_transcript()
        if agent is None:
            self._show(ActivityState(), None)
            return math.inf
        await self._look_at_children(agent)
        await self._look_at_screen()
        await self._look_at_title()
        if agent != session.agent or session.ended:
            return 0
        life, config = self._life, self._config.current
        inputs = ObserverInput(
            self._now, self._now - life.began, life.screen, config.dialog_after, life.title
        )
        return self._publish(session.observer.observe(inputs), config.stall_after)

    def _publish(self, observation: Observation, stall_after: float) -> float:
        """Publishes what the observer saw. Returns how many seconds the next look can wait."""
        life, transcript = self._life, self._session.transcript
        progress = (observation.progress_token, transcript and (transcript.size, transcript.tokens))
        if progress != life.progress or self._shown[0].activity not in ("working", "stalled"):
            life.progress, life.progress_at = progress, self._now
        life.wants_screen, life.wants_title = observation.wants_screen, observation.wants_title
        if observation.turn_ended:
            self._session.note("session.idle", "finished its turn")
            if self._session.row.restored_at:
                self._session.update_regardless(restored_at=None)
        quiet = self._now - life.progress_at
        doing = unless_stalled(observation.doing, since_progress=quiet, stall_after=stall_after)
        self._show(doing, observation.progress_token, observation.since)
        return (
            math.inf
            if math.isinf(observation.next_poll_in)
            else min(observation.next_poll_in, stall_after / 4)
        )

    def _show(self, doing: ActivityState, progress_token: object, since: float | None = None) -> None:
        """Publishes the activity only if it is new, so that what the unblocker added to the last is kept."""
        if (doing, progress_token) != self._shown:
            self._shown = (doing, progress_token)
            self._session.set_doing(doing, since)

    def _watch(self, file: Path | None) -> None:
        if self._watched:
            self._watcher.forget(self._watched)
        self._watched = file
        if file:
            self._watcher.watch(file, self._session.wakeup.announce)

    async def _look_at_children(self, agent: Process) -> None:
        """Counts work by the agent's child processes as progress.

        Reading the process table is expensive, so it is done only once all else has been quiet for a while.
        """
        life, interval = self._life, self._config.current.stall_after / 4
        if self._now - max(life.progress_at, life.usage_at) < interval:
            return
        usage = (await trio.to_thread.run_sync(measure, [agent.pid])).get(agent.pid)
        if usage and life.usage and worked_between(life.usage, usage):
            life.progress_at = self._now
        life.usage, life.usage_at = usage, self._now

    async def _look_at_title(self) -> None:
        life, pane = self._life, self._session.pane
        with suppress(HydraError):  # The last title is kept.
            life.title = await self._tmux.title(pane) if pane and life.wants_title else ""

    async def _look_at_screen(self) -> None:
        """Captures the screen if the observer asked for it: often while a life starts, and seldom later."""
        life, pane = self._life, self._session.pane
        is_starting = self._now - life.began < self._config.current.dialog_after
        interval = _SCREEN_INTERVAL_AT_START if is_starting else _SCREEN_INTERVAL_LATER
        due = max(life.began, life.screen_at) + interval
        if pane and life.wants_screen and self._now >= due:
            life.screen_at = self._now
            with suppress(HydraError):
                life.screen = await self._tmux.capture(pane)
