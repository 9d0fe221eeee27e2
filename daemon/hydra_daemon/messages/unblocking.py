"""Claude Code sits still after an API error. This prompts it to go on, once waiting may have helped."""

import logging
import time
from dataclasses import replace

import trio

from hydra_daemon.agents.claude.limits import back_off, reset_time
from hydra_daemon.base.times import spoken
from hydra_daemon.diagnosis.reasons import FAULT_WORDS
from hydra_daemon.errors import HydraError
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.sessions.activity import show_doing
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import Doing, TrackedSession
from hydra_daemon.store.messages import HYDRA
from hydra_shell.records import HookRecord, latest_hook

log = logging.getLogger(__name__)

GO_ON = "Your last turn was cut short by {fault}. It may have passed by now: carry on from where you were."

_PASSING = ("rate_limit", "server", "network")
_CLOCK_CHECK = 30.0


def unblock_agents(fleet: Fleet, mailbox: Mailbox, nursery: trio.Nursery) -> None:
    fleet.on_life.append(Unblocker(fleet, mailbox, nursery).attend)


class Unblocker:
    def __init__(self, fleet: Fleet, mailbox: Mailbox, nursery: trio.Nursery) -> None:
        self._fleet = fleet
        self._mailbox = mailbox
        self._nursery = nursery
        self._attended: set[TrackedSession] = set()
        self._queue = trio.StrictFIFOLock()
        self._next_turn = 0.0

    def attend(self, session: TrackedSession) -> None:
        if session.runs_claude and session not in self._attended:
            self._attended.add(session)
            self._nursery.start_soon(self._attend, session, name=f"unblocker of {session.name}")

    async def _attend(self, session: TrackedSession) -> None:
        attempts, tokens = 0, 0
        while not session.ended:
            if session.doing.activity == "blocked" and session.doing.fault in _PASSING:
                tokens, before = sum(session.row.tokens.values()), tokens
                attempts = 0 if tokens > before else attempts  # the model has answered since
                try:
                    attempts += await self._see_through(session, attempts)
                except Exception:
                    log.exception("A fault in unblocking %s", session.name)
                    await trio.sleep(self._fleet.config.current.retry_delay)
                continue
            if session.doing.activity == "idle":
                attempts = 0
            await session.changes.upcoming().wait()
        self._attended.discard(session)

    async def _see_through(self, session: TrackedSession, attempts: int) -> bool:
        """Returns when this block is over, saying whether that took a prompt."""
        hook = latest_hook(session.files, session.life)
        if hook is None or hook.event != "StopFailure":  # it has moved on, and the tracker is about to say so
            await session.changes.upcoming().wait()
            return False
        prompts: list[str] = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._prompt_in_time, session, hook, attempts, prompts)
            await session.changes.until(lambda: not _still_at(session, hook))
            nursery.cancel_scope.cancel()
        # One that has not even left would start a turn that nobody wants any more.
        waiting = (self._fleet.store.messages.get(message_id) for message_id in prompts)
        self._mailbox.withdraw(session, [m.message_id for m in waiting if m and m.delivery == "queued"])
        return bool(prompts)

    async def _prompt_in_time(
        self, session: TrackedSession, hook: HookRecord, attempts: int, sent: list[str]
    ) -> None:
        blocked, config = session.doing, self._fleet.config.current
        assert blocked.fault
        since = session.files.of_life(hook.life, "hook").stat().st_mtime
        # The key keeps a daemon that restarts from prompting twice for one error.
        key = f"unblock:{session.id}:{hook.life}:{hook.id}:{since}"
        if earlier := self._fleet.store.repeats.look_up(key):
            sent.append(earlier["messageId"])
        else:
            due = max(since + back_off(config.retry_delay, attempts), reset_time(hook.detail, since) or 0)
            show_doing(
                session, replace(blocked, detail=f"{blocked.detail}; will be prompted at {_clock(due)}")
            )
            await _sleep_until(due)
            # A limit lifts for all sessions at once, and they would run into it again together.
            async with self._queue:
                await trio.sleep_until(self._next_turn)
                sent.append(await self._post(session, GO_ON.format(fault=FAULT_WORDS[blocked.fault]), key))
                self._next_turn = trio.current_time() + config.retry_delay / 10
            session.note("session.prompted", f"prompted to go on after {FAULT_WORDS[blocked.fault]}")
        show_doing(session, replace(blocked, detail=f"{blocked.detail}; has been prompted to go on"))
        # In steps, so that a pause of the whole machine uses up only one.
        for _ in range(10):
            await trio.sleep(config.dialog_after / 10)
        unheeded = (
            f"did not take in a prompt to go on within {spoken(config.dialog_after)}, so a menu may be open"
        )
        show_doing(session, Doing("needs_input", f"{unheeded}, after {blocked.detail}", blocked.fault))

    async def _post(self, session: TrackedSession, text: str, key: str) -> str:
        while True:
            try:
                return self._mailbox.post(session, HYDRA, text, key=key, capped=False).message_id
            except HydraError as error:
                log.error("Could not prompt %s yet. %s", session.name, error)
                await trio.sleep(self._fleet.config.current.retry_delay)


def _still_at(session: TrackedSession, hook: HookRecord) -> bool:
    return session.doing.fault in _PASSING and latest_hook(session.files, session.life) == hook


async def _sleep_until(due: float) -> None:
    """By either clock: trio's stops while the machine sleeps, and the wall's can be set back."""
    with trio.move_on_after(max(0, due - time.time())):
        while (left := due - time.time()) > 0:  # noqa: ASYNC110 - nothing announces a wake from sleep
            await trio.sleep(min(left, _CLOCK_CHECK))


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S" if moment - time.time() < 43200 else "%a %H:%M", time.localtime(moment))
