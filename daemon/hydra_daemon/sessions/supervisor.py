"""The trio task that owns a supervised session: it feeds events to the lifecycle and carries out the effects.

Events come through one queue. Before each is applied, the loop's ledger is read, so that the lifecycle
decides on the latest records. An effect that takes time, such as a probe or a launch, runs as the session's
one job, and its result comes back through the queue. All decisions are in `lifecycle.py`.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, assert_never

import trio

from hydra_daemon.agents.install import refresh_bridge_files
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.text import last_lines
from hydra_daemon.base.times import format_duration
from hydra_daemon.host.processes import Process
from hydra_daemon.host.watcher import FileWatcher
from hydra_daemon.model import ENDED
from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.pacing import Pacing
from hydra_daemon.sessions.panes import LaunchFailed, Panes
from hydra_daemon.sessions.policy import Policy
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.containment import contained
from hydra_daemon.store.store import Store
from hydra_shell.files import STOP, tail

_TIME_TO_RESTART = 0.03
"""The seconds that the loop is left alone after an exit, to start the next life."""
_FIRST_LAUNCH_TRIES = 3
"""A failed first launch ends the session, so it is tried again in case tmux died at just that moment."""

_FINDINGS: dict[lc.ProbeFinding, tuple[str, str]] = {
    "waiting": ("bridge.waiting", "the agent is alive without its bridge; waiting {wait} for it"),
    "unreachable": ("session.unreachable", "no bridge after {wait}; the agent is alive, and is left running"),
    "unanswered": ("probe.unanswered", "tmux gave no clear answer; concluding nothing, and asking again"),
    "pane_dead": ("pane.dead", "the loop in its pane has ended"),
    "vanished": ("session.vanished", "tmux no longer reports the session"),
}


@dataclass(slots=True)
class _Attempt:
    """The latest launch: the life that it was to begin, the restarts used, and why it failed if it did."""

    life: int
    spent: int
    failure: LaunchFailed | None = None


class ExitReader(Protocol):
    async def catch_up(self, session: TrackedSession, *, settled: bool, vanished: bool) -> None:
        """Stores the starts and exits that the session's ledger has gained."""


class Supervisor:
    """Supervises one session. `on_end` is called each time that the session ends."""

    def __init__(
        self,
        session: TrackedSession,
        on_end: Callable[[TrackedSession], None],
        *,
        store: Store,
        config: LiveConfig,
        panes: Panes,
        exits: ExitReader,
        pacing: Pacing,
        watcher: FileWatcher,
    ) -> None:
        self._session = session
        self._on_end = on_end
        self._store = store
        self._config = config
        self._panes = panes
        self._exits = exits
        self._pacing = pacing
        self._watcher = watcher
        # None in the queue only asks for the ledger to be read.
        self._send, self._events = trio.open_memory_channel[lc.Event | None](math.inf)
        self._timer: tuple[float, lc.TimerFired] | None = None
        self._job = trio.CancelScope()
        self._recording = trio.Lock()
        self._watched_loop: Process | None = None
        self._attempt: _Attempt | None = None
        row = session.row
        self._state = lc.Lifecycle(
            self._policy(),
            expects_bridge=self._launch.profile.bridge or row.had_bridge,
            phase=lc.SessionPhase.ENDED if row.ended else lc.SessionPhase.WATCHING,
            generation=row.generation,
            outcome=row.ended or "stopped",
        )

    @property
    def lifecycle(self) -> lc.Lifecycle:
        """The present state, with the policy read afresh, and with `wanted` from the row, its one home."""
        return replace(self._state, policy=self._policy(), wanted=self._session.row.wanted)

    def tell(self, event: lc.Event) -> None:
        self._send.send_nowait(event)

    def adopt(self) -> None:
        """Takes over from an earlier daemon, wherever that one was cut off."""
        session = self._session
        session.ledger.refresh()
        if session.row.ended:
            return
        with suppress(OSError):  # The disk is full, or the session was never launched.
            refresh_bridge_files(self._launch, session.files)
        # A stop that a full disk kept out of the database is still in the file `launch`.
        if session.row.wanted == "run" and session.files.fence() == STOP:
            session.update_regardless(wanted="stop")
        self._state = replace(
            self._state,
            recorded=self._recorded_lives(),
            bridge="dropped" if session.row.had_bridge else "awaited",
        )
        self._find_loop()
        session.set_state(lc.public_state(self.lifecycle))
        self.tell(lc.LossSuspected() if session.row.wanted == "run" else lc.Requested(session.row.wanted))

    def ask(
        self,
        wanted: Literal["stop", "respawn"],
        reason: str,
        launch: LaunchSettings | None = None,
        **row: Any,
    ) -> None:
        """Stores a request to stop or respawn, with the changes in `row`.

        It joins the open transaction, and nothing is done about the request before that commits.
        """
        session = self._session
        row.update(wanted=wanted, stop_reason=reason, ended=None, ended_at=None)

        def act() -> None:
            self._panes.revoke_launch(session)
            session.set_state("stopping" if wanted == "stop" else "restarting")
            self.tell(lc.Requested(wanted))

        if wanted == "stop":
            # An agent that has filled the disk must still be stoppable. The file `launch` keeps the request.
            session.update_regardless(durable=True, **row)
        else:
            session.update(launch, **row)
        self._store.on_commit(act)

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._watch_ledger()
            try:
                while True:
                    await self._contained(self._handle, await self._next_event())
            finally:
                self._watcher.forget(self._session.ledger.path)

    async def _next_event(self) -> lc.Event | None:
        """Waits for an event. Returns None if only the ledger or the timer needs attention."""
        with trio.move_on_at(self._timer[0] if self._timer else math.inf):
            return await self._events.receive()
        return None

    async def _handle(self, event: lc.Event | None) -> None:
        await self._contained(self._read_records)
        if (recorded := self._recorded_lives()) != self.lifecycle.recorded:
            self._apply(lc.Recorded(recorded))
        # A request that an earlier step has already acted on is not carried out twice.
        is_outdated = isinstance(event, lc.Requested) and event.wanted != self._session.row.wanted
        if event is not None and not is_outdated:
            self._apply(event)
        # The timer comes last, since a new life in the records replaces the wait for the old one's bridge.
        if self._timer and self._timer[0] <= trio.current_time():
            (_, fired), self._timer = self._timer, None
            self._apply(fired)
        self._follow_loop()

    async def _read_records(self) -> None:
        self._session.ledger.refresh()
        self._find_loop()
        await self._record_exits()

    async def _record_exits(self, *, settled: bool = False, vanished: bool = False) -> None:
        async with self._recording:
            await self._exits.catch_up(self._session, settled=settled, vanished=vanished)

    def _apply(self, event: lc.Event) -> None:
        self._state, effects = lc.step(self.lifecycle, event)
        for effect in effects:
            self._perform(effect)
        self._publish()

    def _perform(self, effect: lc.Effect) -> None:
        match effect:
            case lc.Probe():
                self._start_job(lambda: self._probe(effect.generation))
            case lc.Clear():
                self._start_job(lambda: self._clear(effect.vanished))
            case lc.BackOff():
                self._start_job(lambda: self._back_off(effect.seconds))
            case lc.Launch():
                if effect.is_respawn:
                    self._begin_respawn()
                self._start_job(lambda: self._start_loop(effect))
            case lc.RemovePane():
                self._start_job(self._remove)
            case lc.SetTimer(seconds, then):
                self._timer = (trio.current_time() + seconds, then)
            case lc.RecordSessionEvent(what):
                kind, text = _FINDINGS[what]
                self._session.note(
                    kind, text.format(wait=format_duration(self.lifecycle.policy.disconnect_wait))
                )
                if what == "vanished":
                    self._pacing.count_loss(self._session.name)
            case _:
                assert_never(effect)

    def _publish(self) -> None:
        """Shows the lifecycle's state on the session, and calls `on_end` if it has just ended."""
        session, state = self._session, lc.public_state(self.lifecycle)
        newly_ended = state in ENDED and not session.row.ended
        session.set_state(state, self._state.generation)
        if newly_ended:
            self._watcher.forget(session.ledger.path)
            self._on_end(session)

    def _start_job(self, job: Callable[[], Awaitable[lc.Result]]) -> None:
        """Cancels the present job and starts this one, which is tried again after any fault.

        Only a probe or a back-off is ever cancelled: the lifecycle waits for any other job's result.
        """

        async def attempt() -> None:
            self.tell(await job())

        async def persist(scope: trio.CancelScope) -> None:
            with scope:
                while not await self._contained(attempt):  # noqa: ASYNC110 - a retry, not a poll
                    await trio.sleep(1)

        self._timer = None  # The job's result sets whatever timer is still called for.
        self._job.cancel()
        self._job = trio.CancelScope()
        self._nursery.start_soon(persist, self._job)

    async def _contained(self, work: Callable[..., Awaitable[object]], *arguments: object) -> bool:
        """Runs `work`, and logs a fault instead of raising it. Returns whether there was no fault."""
        with contained(f"the supervision of {self._session.name}"):
            await work(*arguments)
            return True
        return False

    async def _probe(self, generation: int) -> lc.Probed:
        session = self._session
        pane = await self._panes.probe(session)
        session.ledger.refresh()
        self._find_loop()
        loop_alive, agent_alive = (
            bool(process and process.alive()) for process in (session.loop, session.agent)
        )
        return lc.Probed(generation, pane, loop_alive, agent_alive)

    async def _clear(self, vanished: bool) -> lc.Cleared:
        await self._panes.clear(self._session, self._launch)
        self._record_failed_attempt()
        # This is contained by itself, so that a fault in collecting evidence changes nothing that follows.
        await self._contained(lambda: self._record_exits(settled=True, vanished=vanished))
        return lc.Cleared(self._recorded_lives())

    def _record_failed_attempt(self) -> None:
        """Records a launch that led to no life as a life that could not start, unless it is to be retried."""
        session, attempt, self._attempt = self._session, self._attempt, None
        if not attempt or session.ledger.latest_life >= attempt.life or session.row.wanted != "run":
            return
        failure = attempt.failure
        if failure and failure.is_transient:
            return
        certain = failure and not failure.came_from_tmux
        tried = self._state.launches_without_life >= _FIRST_LAUNCH_TRIES
        if certain or tried or session.ledger.has_run(session.row.first_life):
            last_line = last_lines(tail(session.files / "loop.log", 1024), 1)
            ended_at_once = f"its loop ended at once: {last_line}" if last_line else "its loop ended at once"
            complaint = str(failure or ended_at_once)
            self._panes.record_failed_launch(session, attempt.life, attempt.spent, complaint)

    async def _back_off(self, seconds: float) -> lc.BackOffEnded:
        await trio.sleep(seconds)
        await self._pacing.wait_turn(heavy=self.lifecycle.expects_bridge)
        return lc.BackOffEnded()

    def _begin_respawn(self) -> None:
        session = self._session
        session.begin_respawn(self._next_life())
        expects_bridge = self._launch.profile.bridge or session.row.had_bridge
        self._state = replace(self._state, expects_bridge=expects_bridge)

    async def _start_loop(self, effect: lc.Launch) -> lc.LoopLaunched:
        session = self._session
        if session.row.wanted != "run":
            return lc.LoopLaunched(confirmed=False)
        if effect.is_respawn:
            # This comes before the row is stored, or a crash here would be read as a stop.
            self._panes.revoke_launch(session)
            session.update()
        elif self.lifecycle.recorded.exit:
            where = "in the same pane" if session.pane else "in a new tmux session"
            session.note("session.relaunching", f"starting the loop again {where}")
        attempt = self._attempt = _Attempt(self._next_life(), effect.spent)
        try:
            confirmed = await self._panes.launch(session, self._launch, attempt.life, attempt.spent)
        except LaunchFailed as failure:
            confirmed, attempt.failure = False, failure
            session.note("launch.delayed", f"could not be started: {failure}")
        session.set_launch_error(str(attempt.failure or ""))
        self._watch_ledger()
        return lc.LoopLaunched(confirmed)

    async def _remove(self) -> lc.Removed:
        await self._contained(self._session.read_transcript)
        await self._panes.remove(self._session)
        return lc.Removed()

    def _watch_ledger(self) -> None:
        if self.lifecycle.phase is not lc.SessionPhase.ENDED and self._session.ledger.path.exists():
            self._watcher.watch(self._session.ledger.path, self._ledger_written)

    def _ledger_written(self) -> None:
        async def read_after(pause: float) -> None:
            await trio.sleep(pause)
            self._send.send_nowait(None)

        # While an agent runs, a write is its exit, and the loop needs the processor to start the next life.
        self._nursery.start_soon(read_after, _TIME_TO_RESTART if self._session.agent else 0)

    def _find_loop(self) -> None:
        """Learns the loop's process from the ledger's record of the valid launch id, if it is not known."""
        session = self._session
        if session.loop is None and (record := session.ledger.loops.get(session.files.fence())):
            session.set_loop(Process.of(record))

    def _follow_loop(self) -> None:
        """Has the end of the loop's process lead to a probe."""

        async def report_death(loop: Process) -> None:
            await loop.death()
            self.tell(lc.LossSuspected())

        loop = self._session.loop
        if (
            loop
            and loop != self._watched_loop
            and self.lifecycle.phase in (lc.SessionPhase.WATCHING, lc.SessionPhase.PROBING)
        ):
            self._watched_loop = loop
            self._nursery.start_soon(report_death, loop)

    def _next_life(self) -> int:
        session = self._session
        return session.life + 1 if session.ledger.latest_life >= 0 or session.last_exit else 0

    def _recorded_lives(self) -> lc.RecordedLives:
        ledger = self._session.ledger
        lives = max(0, ledger.latest_life + 1 - self._session.row.first_life)
        return lc.RecordedLives(lives, ledger.exits.get(ledger.latest_life) if lives else None)

    def _policy(self) -> Policy:
        launch, wait = self._launch, self._config.current.disconnect_wait
        return Policy(launch.restart, launch.max_restarts, launch.restart_delay, wait)

    @property
    def _launch(self) -> LaunchSettings:
        return self._session.require_launch()
