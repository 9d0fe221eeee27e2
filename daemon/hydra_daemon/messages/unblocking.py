"""Prompts an agent to go on when it sits still after an API error that may pass, such as a rate limit.

The prompt is sent when the limit lifts, or after a delay that doubles with each prompt that did not help. If
the agent does not take the prompt in, the session is shown as needing input.
"""

import logging
import time
from dataclasses import replace

import trio

from hydra_daemon.agents.faults import FAULT_WORDS
from hydra_daemon.agents.reports import ActivityState, Block
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.times import format_duration
from hydra_daemon.errors import HydraError
from hydra_daemon.host.tmux import Tmux
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.sessions.policy import doubled
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.containment import contained
from hydra_daemon.store.messages import HYDRA
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

GO_ON = "Your last turn was cut short by {fault}. It may have passed by now: carry on from where you were."

_TRANSIENT_FAULTS = ("rate_limit", "server", "network")
_LONGEST_BACK_OFF = 30  # The longest back-off is this many times the first delay.
_CLOCK_CHECK = 30.0
_AFTER_THE_MENU = 1.0
_TIME_TO_GO_ON_ALONE = 180.0


def back_off(first: float, attempts: int) -> float:
    return doubled(first, attempts, most=first * _LONGEST_BACK_OFF)


class Unblocker:
    """There is one Unblocker for all sessions, so that it can space its prompts apart."""

    def __init__(self, store: Store, mailbox: Mailbox, tmux: Tmux, config: LiveConfig) -> None:
        self._tmux = tmux
        self._store = store
        self._mailbox = mailbox
        self._config = config
        self._prompt_lock = trio.StrictFIFOLock()
        self._next_prompt_at = 0.0

    async def follow_session(self, session: TrackedSession) -> None:
        """Watches the session for such errors, for as long as the session exists."""
        attempts, tokens = 0, 0
        while True:
            if session.doing.activity == "blocked" and session.doing.fault in _TRANSIENT_FAULTS:
                tokens, before = session.tokens, tokens
                # More tokens mean that the model has answered since the last prompt.
                attempts = 0 if tokens > before else attempts
                with contained(f"unblocking {session.name}"):
                    attempts += await self._wait_out(session, attempts)
                    continue
                await trio.sleep(self._config.current.retry_delay)
                continue
            if session.doing.activity == "idle" or session.ended:
                attempts = 0
            await session.wakeup.upcoming().wait()

    async def _wait_out(self, session: TrackedSession, attempts: int) -> bool:
        """Waits until the present block is over. Returns whether the agent was prompted."""
        # The agent has moved on, and the activity tracker is about to say so.
        if (block := session.observer.block()) is None:
            await session.wakeup.upcoming().wait()
            return False
        prompts: list[str] = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._prompt_when_due, session, block, attempts, prompts)
            await session.wakeup.until(lambda: not _is_still_blocked_by(session, block))
            nursery.cancel_scope.cancel()
        # A prompt that is still unsent would start a turn that nobody wants any more.
        waiting = (self._store.messages.get(message_id) for message_id in prompts)
        unsent = [message.message_id for message in waiting if message and message.delivery == "queued"]
        self._mailbox.mark(session, unsent, "withdrawn")
        return bool(prompts)

    async def _prompt_when_due(
        self, session: TrackedSession, block: Block, attempts: int, sent: list[str]
    ) -> None:
        """Prompts the agent once the wait is over, and adds the prompt's id to `sent`.

        It is cancelled as soon as the block ends, so it gets to its last line only if the prompt did not
        help.
        """
        blocked, config = session.doing, self._config.current
        assert blocked.fault
        # The key keeps a daemon that restarts from prompting twice for one error.
        key = f"unblock:{session.id}:{block.id}"
        if earlier := self._store.idempotency.look_up(key):
            sent.append(earlier["messageId"])
        else:
            due = max(block.since + back_off(config.retry_delay, attempts), block.lifts_at or 0)
            then = "goes on" if block.may_resume_by_itself else "will be prompted"
            session.set_doing(replace(blocked, detail=f"{blocked.detail}; {then} at {_time_in_words(due)}"))
            await _sleep_until(due)
            if await self._close_menu(session):
                # A message that waited behind the menu may get the agent going by itself.
                await trio.sleep(_AFTER_THE_MENU)
            elif block.may_resume_by_itself:
                await _sleep_until(due + _TIME_TO_GO_ON_ALONE)
            # A limit lifts for all sessions at once, and they would run into it again together.
            async with self._prompt_lock:
                await trio.sleep_until(self._next_prompt_at)
                sent.append(await self._post(session, GO_ON.format(fault=FAULT_WORDS[blocked.fault]), key))
                self._next_prompt_at = trio.current_time() + config.retry_delay / 10
            session.note("session.prompted", f"prompted to go on after {FAULT_WORDS[blocked.fault]}")
        session.set_doing(replace(blocked, detail=f"{blocked.detail}; has been prompted to go on"))
        timeout = max(config.dialog_after, session.message_input.min_idle_timeout)
        # The wait is in ten steps, so that a pause of the whole machine uses up only one.
        for _ in range(10):
            await trio.sleep(timeout / 10)
        unheeded = (
            f"did not take in a prompt to go on within {format_duration(timeout)}, so a menu may be open"
        )
        session.set_doing(ActivityState("needs_input", f"{unheeded}, after {blocked.detail}", blocked.fault))

    async def _close_menu(self, session: TrackedSession) -> bool:
        """Closes the agent's menu for a usage limit, if that is open, and returns whether it was.

        This is left until the prompt is due, so that a person can still choose from the menu meanwhile.
        """
        closed = session.pane is not None and await session.message_input.close_limit_menu(
            self._tmux, session.pane
        )
        if closed:
            session.note("session.menu_closed", "closed the menu of its usage limit with Esc")
        return closed

    async def _post(self, session: TrackedSession, text: str, key: str) -> str:
        while True:
            try:
                return self._mailbox.post(session, HYDRA, text, key=key, capped=False).message_id
            except HydraError as error:
                log.error("Could not prompt %s yet. %s", session.name, error)
                await trio.sleep(self._config.current.retry_delay)


def _is_still_blocked_by(session: TrackedSession, block: Block) -> bool:
    return session.doing.fault in _TRANSIENT_FAULTS and session.observer.block() == block


async def _sleep_until(due: float) -> None:
    """Sleeps until either clock says that the time has come.

    trio's clock stops while the machine sleeps, and the wall clock can be set back.
    """
    with trio.move_on_after(max(0, due - time.time())):
        while (left := due - time.time()) > 0:  # noqa: ASYNC110 - nothing announces a wake from sleep
            await trio.sleep(min(left, _CLOCK_CHECK))


def _time_in_words(moment: float) -> str:
    return time.strftime(
        "%H:%M:%S" if moment - time.time() < 43200 else "%a %b %d %H:%M", time.localtime(moment)
    )
