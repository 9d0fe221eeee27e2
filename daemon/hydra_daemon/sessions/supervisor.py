"""One task for each session: it feeds events to the lifecycle and carries out the effects."""

import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal, assert_never

import msgspec
import trio

from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.times import iso, spoken
from hydra_daemon.diagnosis.exits import ExitRecorder
from hydra_daemon.host.processes import Process
from hydra_daemon.host.watcher import FileWatcher
from hydra_daemon.model import ENDED
from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.pacing import Pacing
from hydra_daemon.sessions.panes import Panes
from hydra_daemon.sessions.policy import Policy
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.database import StoreError
from hydra_shell.files import STOP

log = logging.getLogger(__name__)

_TIME_TO_RESTART = 0.03

_FINDINGS: dict[lc.Finding, tuple[str, str]] = {
    "waiting": ("bridge.waiting", "the agent is alive without its bridge; waiting {wait} for it"),
    "unreachable": ("session.unreachable", "no bridge after {wait}; the agent is alive, and is left running"),
    "unanswered": ("probe.unanswered", "tmux gave no clear answer; concluding nothing, and asking again"),
    "pane_dead": ("pane.dead", "the loop in its pane has ended"),
    "vanished": ("session.vanished", "tmux no longer reports the session"),
}


@dataclass(frozen=True, slots=True)
class Services:
    config: LiveConfig
    panes: Panes
    coroner: ExitRecorder
    recovery: Pacing
    watcher: FileWatcher
    on_end: Callable[[TrackedSession], None]


class Supervisor:
    def __init__(self, session: TrackedSession, services: Services) -> None:
        self._session = session
        self._services = services
        self._send, self._events = trio.open_memory_channel[lc.Event | None](math.inf)
        self._timer: tuple[float, lc.TimerFired] | None = None
        self._job = trio.CancelScope()
        self._watched_loop: Process | None = None
        self._scope = trio.CancelScope()
        row = session.row
        self.lifecycle = lc.Lifecycle(
            self._policy(),
            expects_bridge=self._launch.profile.bridge or row.had_bridge,
            wanted=row.wanted,
            phase=lc.Phase.ENDED if row.ended else lc.Phase.WATCHING,
            generation=row.generation,
            outcome=row.ended or "stopped",
        )

    def tell(self, event: lc.Event) -> None:
        self._send.send_nowait(event)

    def adopt(self) -> None:
        """Takes over from an earlier daemon, wherever that one was cut off."""
        session = self._session
        session.ledger.refresh()
        if session.row.ended:
            return
        if session.row.wanted == "run" and session.files.fence() == STOP:  # a stop on a full disk
            session.row.wanted = "stop"
        self.lifecycle = replace(
            self.lifecycle,
            standing=self._standing(),
            bridge="dropped" if session.row.had_bridge else "awaited",
        )
        self._find_loop()
        session.show(lc.public_state(self.lifecycle))
        self.tell(lc.Doubted() if session.row.wanted == "run" else lc.Asked(session.row.wanted))

    def ask(
        self, wanted: Literal["stop", "respawn"], reason: str, launch: LaunchSettings | None = None
    ) -> None:
        session = self._session
        try:
            session.update(launch, wanted=wanted, stop_reason=reason, ended=None, ended_at=None)
        except StoreError:
            if wanted == "respawn":
                raise
            # An agent that is filling the disk must still be stoppable. The fence keeps the request.
            session.row = msgspec.structs.replace(session.row, wanted=wanted, stop_reason=reason)
        self._services.panes.fence(session)
        session.show("stopping" if wanted == "stop" else "restarting")
        self.tell(lc.Asked(wanted))

    def close(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        with self._scope:
            async with trio.open_nursery() as self._nursery:
                self._watch_ledger()
                try:
                    while True:
                        await self._contained(self._handle, await self._next_event())
                finally:
                    self._services.watcher.forget(self._session.ledger.path)

    async def _next_event(self) -> lc.Event | None:
        """None if there is only the ledger or the timer to look at."""
        with trio.move_on_at(self._timer[0] if self._timer else math.inf):
            return await self._events.receive()
        return None

    async def _handle(self, event: lc.Event | None) -> None:
        await self._contained(self._read_records)
        if (standing := self._standing()) != self.lifecycle.standing:
            self._apply(lc.Recorded(standing))
        # A request that an earlier step has already acted on is not carried out twice.
        if event is not None and not (
            isinstance(event, lc.Asked) and event.wanted != self._session.row.wanted
        ):
            self._apply(event)
        # Last, since a new life in the records has by now replaced the wait for the old one's bridge.
        if self._timer and self._timer[0] <= trio.current_time():
            (_, fired), self._timer = self._timer, None
            self._apply(fired)
        self._follow_loop()

    async def _read_records(self) -> None:
        self._session.ledger.refresh()
        self._find_loop()
        await self._services.coroner.catch_up(self._session)

    def _apply(self, event: lc.Event) -> None:
        # A request may be stored and still be on its way through the channel.
        before = replace(self.lifecycle, policy=self._policy(), wanted=self._session.row.wanted)
        self.lifecycle, effects = lc.step(before, event)
        for effect in effects:
            self._perform(effect)
        self._publish()

    def _perform(self, effect: lc.Effect) -> None:
        match effect:
            case lc.Probe():
                self._begin(lambda: self._probe(effect.generation))
            case lc.Clear():
                self._begin(lambda: self._clear(effect.vanished))
            case lc.BackOff():
                self._begin(lambda: self._back_off(effect.seconds))
            case lc.Launch():
                if effect.renewed:
                    self._renew()
                self._begin(lambda: self._start_loop(effect))
            case lc.Remove():
                self._begin(self._remove)
            case lc.SetTimer(seconds, then):
                self._timer = (trio.current_time() + seconds, then)
            case lc.Report(what):
                kind, text = _FINDINGS[what]
                self._session.note(kind, text.format(wait=spoken(self.lifecycle.policy.disconnect_wait)))
                if what == "vanished":
                    self._services.recovery.count_loss(self._session.name)
            case _:
                assert_never(effect)

    def _publish(self) -> None:
        session, state = self._session, lc.public_state(self.lifecycle)
        newly_ended = state in ENDED and not session.row.ended
        session.row.generation = self.lifecycle.generation
        if newly_ended:
            session.row = msgspec.structs.replace(session.row, ended=state, ended_at=iso())
            self._services.watcher.forget(session.ledger.path)
        session.show(state)
        if newly_ended:
            self._services.on_end(session)

    def _begin(self, job: Callable[[], Awaitable[lc.Result]]) -> None:
        """Only a probe or a back-off is ever overtaken: the lifecycle waits for any other job's result."""

        async def attempt() -> None:
            self.tell(await job())

        async def persist(scope: trio.CancelScope) -> None:
            with scope:
                while not await self._contained(attempt):  # noqa: ASYNC110 - a retry, not a poll
                    await trio.sleep(1)

        self._timer = None  # the job's result sets whatever timer is still called for
        self._job.cancel()
        self._job = trio.CancelScope()
        self._nursery.start_soon(persist, self._job)

    async def _contained(self, work: Callable[..., Awaitable[object]], *arguments: object) -> bool:
        try:
            await work(*arguments)
        except Exception:
            log.exception("A fault in the supervision of %s", self._session.name)
            return False
        return True

    async def _probe(self, generation: int) -> lc.Probed:
        session = self._session
        pane = await self._services.panes.look(session)
        session.ledger.refresh()
        self._find_loop()
        loop_alive, agent_alive = (
            bool(process and process.alive()) for process in (session.loop, session.agent)
        )
        return lc.Probed(generation, pane, loop_alive, agent_alive)

    async def _clear(self, vanished: bool) -> lc.Cleared:
        await self._services.panes.clear(self._session, self._launch)
        # Contained by itself, so that a fault in collecting evidence changes nothing that follows.
        await self._contained(
            lambda: self._services.coroner.catch_up(self._session, settled=True, vanished=vanished)
        )
        return lc.Cleared(self._standing())

    async def _back_off(self, seconds: float) -> lc.Rested:
        await trio.sleep(seconds)
        await self._services.recovery.wait_turn(heavy=self.lifecycle.expects_bridge)
        return lc.Rested()

    def _renew(self) -> None:
        session = self._session
        had_bridge = session.row.had_bridge and session.connected
        session.row = msgspec.structs.replace(
            session.row, wanted="run", first_life=self._next_life(), had_bridge=had_bridge
        )
        self.lifecycle = replace(self.lifecycle, expects_bridge=self._launch.profile.bridge or had_bridge)

    async def _start_loop(self, effect: lc.Launch) -> lc.Launched:
        session = self._session
        if session.row.wanted != "run":
            return lc.Launched(confirmed=False)
        if effect.renewed:
            self._services.panes.fence(session)  # before the row, or a crash here would read as a stop
            session.update()
        elif self.lifecycle.standing.exit:
            where = "in the same pane" if session.pane else "in a new tmux session"
            session.note("session.relaunching", f"starting the loop again {where}")
        confirmed = await self._services.panes.launch(session, self._launch, self._next_life(), effect.spent)
        self._watch_ledger()
        return lc.Launched(confirmed)

    async def _remove(self) -> lc.Removed:
        await self._contained(self._session.read_transcript)
        await self._services.panes.remove(self._session)
        return lc.Removed()

    def _watch_ledger(self) -> None:
        if self.lifecycle.phase is not lc.Phase.ENDED and self._session.ledger.path.exists():
            self._services.watcher.watch(self._session.ledger.path, self._ledger_written)

    def _ledger_written(self) -> None:
        async def read_after(pause: float) -> None:
            await trio.sleep(pause)
            self._send.send_nowait(None)

        # Once a life has run, the news is an exit, and the loop needs the processor to start the next.
        self._nursery.start_soon(read_after, _TIME_TO_RESTART if self._session.agent else 0)

    def _find_loop(self) -> None:
        session = self._session
        if session.loop is None and (record := session.ledger.loops.get(session.files.fence())):
            session.loop = Process.of(record)

    def _follow_loop(self) -> None:
        async def doubt_at_death(loop: Process) -> None:
            await loop.death()
            self.tell(lc.Doubted())

        loop = self._session.loop
        if (
            loop
            and loop != self._watched_loop
            and self.lifecycle.phase in (lc.Phase.WATCHING, lc.Phase.PROBING)
        ):
            self._watched_loop = loop
            self._nursery.start_soon(doubt_at_death, loop)

    def _next_life(self) -> int:
        session = self._session
        return session.life + 1 if session.ledger.latest_life >= 0 or session.last_exit else 0

    def _standing(self) -> lc.Standing:
        ledger = self._session.ledger
        lives = max(0, ledger.latest_life + 1 - self._session.row.first_life)
        return lc.Standing(lives, ledger.exits.get(ledger.latest_life) if lives else None)

    def _policy(self) -> Policy:
        launch, wait = self._launch, self._services.config.current.disconnect_wait
        return Policy(launch.restart, launch.max_restarts, launch.restart_delay, wait)

    @property
    def _launch(self) -> LaunchSettings:
        assert self._session.launch, "an external session has no supervisor"
        return self._session.launch
