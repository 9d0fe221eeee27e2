"""Follows what each Claude Code is doing. A supervised one that is idle costs nothing until its next hook."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from hydra_daemon.agents.claude.activity import STATUS_LAG, Signs, judge
from hydra_daemon.diagnosis.crash_logs import redact
from hydra_daemon.diagnosis.exits import environment_of
from hydra_daemon.errors import HydraError
from hydra_daemon.host.processes import Process
from hydra_daemon.host.usage import Usage, measure, worked_between
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import Doing, Outsider, TrackedSession
from hydra_daemon.store.database import StoreError
from hydra_shell.records import HookRecord, latest_hook

log = logging.getLogger(__name__)

TROUBLE = ("needs_input", "blocked", "stalled")

_TICK = 1.0
_QUICK_TICK = 0.25
_LONGEST_STEP = 2 * _TICK
"""More than this between two looks is time that the daemon, and probably the agent, did not get."""


def track_activity(fleet: Fleet, nursery: trio.Nursery) -> None:
    followed: set[TrackedSession] = set()

    async def follow(session: TrackedSession) -> None:
        try:
            await Tracker(session, fleet).run()
        finally:
            followed.discard(session)

    def begin(session: TrackedSession) -> None:
        if _tells_what_it_does(session) and session not in followed:
            followed.add(session)
            nursery.start_soon(follow, session, name=f"activity of {session.name}")

    fleet.on_life.append(begin)


def show_doing(session: TrackedSession, doing: Doing) -> None:
    before, session.doing = session.doing, doing
    if doing.activity in TROUBLE and (doing.activity, doing.fault) != (before.activity, before.fault):
        session.note(f"session.{doing.activity}", doing.detail or "", fault=doing.fault)
    elif before.activity in TROUBLE and doing.activity == "working":
        session.note("session.working", "is working again")
    session.changes.announce()


def _tells_what_it_does(session: TrackedSession) -> bool:
    return not session.ended and (session.launch is None or session.runs_claude)


@dataclass(slots=True)
class _Life:
    """What is remembered of one process between looks. Times are on the tracker's own clock."""

    agent: Process | None
    began: float
    hook_at: float
    progress_at: float
    hook: HookRecord | None = None
    transcript_size: int = 0
    usage: Usage | None = None
    usage_at: float = -math.inf
    screen: str = ""
    screen_at: float = -math.inf


class Tracker:
    def __init__(self, session: TrackedSession, fleet: Fleet) -> None:
        self._session = session
        self._fleet = fleet
        self._now = 0.0
        self._life = _Life(None, 0, 0, 0)
        self._shown: tuple[Doing, HookRecord | None] = (Doing(), None)
        self._stored_tokens = dict(session.row.tokens)
        self._old_news = latest_hook(session.files, session.life)

    async def run(self) -> None:
        session = self._session
        try:
            while _tells_what_it_does(session):
                changed, before = session.changes.upcoming(), trio.current_time()
                try:
                    pause = await self._look()
                except Exception:
                    log.exception("A fault in following %s", session.name)
                    changed, pause = trio.Event(), _TICK
                with trio.move_on_after(pause):
                    await changed.wait()
                self._now += min(trio.current_time() - before, _LONGEST_STEP)
            session.doing = Doing()
        finally:
            self._fleet.watcher.forget(session.files / "activity")

    async def _look(self) -> float:
        """Returns how long the next look can wait if nothing is announced."""
        session, agent = self._session, self._session.agent
        if agent != self._life.agent:
            self._life = _Life(agent, self._now, self._now, self._now)
            if session.launch:
                self._fleet.watcher.watch(session.files / "activity", session.changes.announce)
        await self._keep_books()
        if agent != session.agent or session.ended:
            return 0
        if agent is None:
            self._show(Doing())
            return math.inf
        if session.launch is None and not agent.alive():
            session.outsider = Outsider(claude_home=session.outsider.claude_home)
            self._fleet.end_external(session)
            return 0
        await self._look_at_children(agent)
        await self._look_at_screen()
        if agent != session.agent or session.ended:
            return 0
        config, signs = self._fleet.config.current, self._signs()
        self._show(judge(signs, dialog_after=config.dialog_after, stall_after=config.stall_after))
        if signs.since_hook < STATUS_LAG or (not signs.started and signs.age < config.dialog_after):
            return _QUICK_TICK
        turn_is_over = signs.hook is not None and self._shown[0].activity not in ("working", "stalled")
        at_a_prompt = self._shown[0].activity == "needs_input"
        return math.inf if turn_is_over and not at_a_prompt else min(_TICK, config.stall_after / 4)

    def _signs(self) -> Signs:
        session, life = self._session, self._life
        files, number = session.files, session.life
        # In the order in which the hooks hand over from one to the next, so that a turn is never missed.
        asked = files.of_life(number, "asked").exists() or files.word("turn").startswith(f"{number} ")
        hook = latest_hook(files, number)
        if hook != life.hook:
            life.hook, life.hook_at, life.progress_at = hook, self._now, self._now
        if self._shown[0].activity not in ("working", "stalled"):
            life.progress_at = self._now
        started = self._has_started()
        return Signs(
            hook=hook and self._without_secrets(hook),
            # Its SessionStart hook holds it back until its tools are there, whatever it says of itself.
            status=None if session.launch and started and hook is None else session.claude_status(),
            started=started,
            asked=asked,
            screen=life.screen,
            has_history=bool(life.transcript_size or (session.launch and session.launch.fork_from)),
            age=self._now - life.began,
            since_hook=self._now - life.hook_at,
            since_progress=self._now - life.progress_at,
        )

    def _without_secrets(self, hook: HookRecord) -> HookRecord:
        """A server's refusal may quote the key."""
        launch, row = self._session.launch, self._session.row
        if launch is None or hook.event != "StopFailure":
            return hook
        return replace(hook, detail=redact(hook.detail, environment_of(launch, row), only_secrets=True))

    def _has_started(self) -> bool:
        session = self._session
        return session.launch is None or session.files.of_life(session.life, "ready").exists()

    def _show(self, doing: Doing) -> None:
        """Only a new judgement, so that what the unblocker has added to the last one stands."""
        (before, earlier_hook), hook = self._shown, self._life.hook
        if (doing, hook) == self._shown:
            return
        self._shown = (doing, hook)
        stopped = hook is not None and hook.event == "Stop" and hook not in (earlier_hook, self._old_news)
        went_idle = doing.activity == "idle" and before.activity in ("working", "stalled")
        if stopped or (hook is None and went_idle):
            self._session.note("session.idle", "finished its turn")
        show_doing(self._session, doing)

    async def _keep_books(self) -> None:
        session, life = self._session, self._life
        with suppress(StoreError, OSError):  # the files still have it for the next look
            if (conversation := self._conversation()) and conversation != session.row.conversation:
                await session.read_transcript()
                session.update(durable=False, conversation=self._conversation() or session.row.conversation)
                life.transcript_size = 0
            path = session.transcript_path()
            if path and (size := path.stat().st_size) != life.transcript_size:
                life.transcript_size, life.progress_at = size, self._now
                await session.read_transcript()
            if session.row.tokens != self._stored_tokens and self._fleet.get(session.id):
                session.update(durable=False)
                self._stored_tokens = dict(session.row.tokens)

    def _conversation(self) -> str | None:
        session = self._session
        if session.launch is None:
            status = session.claude_status()
            return status.conversation if status else None
        return session.noted_conversation()

    async def _look_at_children(self, agent: Process) -> None:
        """Reading the process table is dear, so it waits until all else has been quiet for a while."""
        life, interval = self._life, self._fleet.config.current.stall_after / 4
        if self._now - max(life.progress_at, life.usage_at) < interval:
            return
        usage = (await trio.to_thread.run_sync(measure, [agent.pid])).get(agent.pid)
        if usage and life.usage and worked_between(life.usage, usage):
            life.progress_at = self._now
        life.usage, life.usage_at = usage, self._now

    async def _look_at_screen(self) -> None:
        life, pane = self._life, self._session.pane
        expected = self._now - life.began < self._fleet.config.current.dialog_after
        due = max(life.began, life.screen_at) + (_QUICK_TICK if expected else 5 * _TICK)
        if pane and self._now >= due and not self._has_started():
            life.screen_at = self._now
            with suppress(HydraError):
                life.screen = await self._fleet.tmux.capture(pane)
