"""Puts open questions on a phone through ntfy, and takes taps on their buttons as answers.

Each button has a secret of its own, which is stored with its question and dropped when that is settled. So a
tap that is repeated, made up or late matches nothing. What must still be published or taken down is worked
out from the stored questions, so nothing is lost in an outage or a restart.
"""

import hashlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping

import msgspec
import trio
from msgspec.structs import replace

from hydra_daemon.agents.asking import Reply
from hydra_daemon.base.config import Config, LiveConfig
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import one_line, visible
from hydra_daemon.errors import HydraError
from hydra_daemon.host import ntfy
from hydra_daemon.messages.questions import OpenQuestions
from hydra_daemon.model import Question
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.policy import doubled
from hydra_daemon.store.questions import StoredQuestion
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

MOST_BYTES = 2000
"""The longest text that is sent.

A push holds 4,000 bytes, with the title and the buttons. Past that, ntfy would cut the text itself.
"""
_MOST_BUTTONS = 3
_LONGEST_LABEL = 40
_LONGEST_PAUSE = 30.0
_SETTINGS_POLL_INTERVAL = 5.0


def text_of(question: Question, environment: Mapping[str, str]) -> str:
    """Returns the question's text for a phone: `shown`, with secrets redacted, and cut if it is too long."""
    text = redact(
        question.shown, {name: visible(value) for name, value in environment.items()}, only_secrets=True
    )
    if len(text.encode()) > MOST_BYTES:
        return f"{text.encode()[:MOST_BYTES].decode(errors='ignore')}…\n\nIt is too long to show here."
    return text if text == question.shown else f"{text}\n\nThe name of a secret stands for its value."


def buttons_of(question: Question, text: str) -> list[tuple[str, Reply]]:
    """Returns each button's label and reply. Unless `text` is the whole question, it can only be denied."""
    if not question.answerable:
        return []
    offered = []
    if text == question.shown and question.kind in ("permission", "plan"):
        offered = [("Approve", Reply("approve"))]
    elif text == question.shown and question.kind == "choice" and len(question.parts) == 1:
        part = question.parts[0]
        if not part.multiple and len(part.options) <= _MOST_BUTTONS:
            offered = [
                (
                    one_line(f"{number}. {visible(label)}", _LONGEST_LABEL),
                    Reply("answer", values={part.name: label}),
                )
                for number, label in enumerate(part.options, start=1)
            ]
    return [*offered, ("Deny", Reply("deny"))][:_MOST_BUTTONS]


class Phone:
    def __init__(self, open_questions: OpenQuestions, fleet: Fleet, store: Store, config: LiveConfig) -> None:
        self._open_questions = open_questions
        self._fleet = fleet
        self._store = store
        self._config = config
        self._last_failure = ""

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._retry_while, self._unsynced, self._send)
            nursery.start_soon(self._retry_while, self._with_buttons, self._listen)

    async def _retry_while(
        self, work_left: Callable[[], object], work: Callable[[ntfy.Ntfy], Awaitable[None]]
    ) -> None:
        """Runs `work` on a connection to ntfy whenever there is `work_left`. After a failure it backs off."""
        failures = 0
        while True:
            await self._open_questions.wakeup.until(lambda: self._open_questions.live)
            if not (self._config.reload_quietly().ntfy and work_left()):
                with trio.move_on_after(_SETTINGS_POLL_INTERVAL):
                    await self._open_questions.wakeup.upcoming().wait()
                continue
            async with trio.open_nursery() as nursery:
                nursery.start_soon(
                    self._end_when_not_wanted, work_left, self._config.current, nursery.cancel_scope
                )
                failures = failures + 1 if await self._fails(work) else 0
                await trio.sleep(doubled(0.5, failures - 1, most=_LONGEST_PAUSE) if failures else 0)
                nursery.cancel_scope.cancel()

    async def _end_when_not_wanted(
        self, work_left: Callable[[], object], began: Config, scope: trio.CancelScope
    ) -> None:
        """Cancels the scope once no work is left, or the settings for ntfy have changed."""

        def is_unchanged(config: Config) -> bool:
            return (config.ntfy, config.ntfy_token) == (began.ntfy, began.ntfy_token)

        while work_left() and is_unchanged(self._config.reload_quietly()):
            with trio.move_on_after(_SETTINGS_POLL_INTERVAL):
                await self._open_questions.wakeup.upcoming().wait()
        scope.cancel()

    async def _fails(self, work: Callable[[ntfy.Ntfy], Awaitable[None]]) -> bool:
        """Connects and runs `work`. Returns whether that failed."""
        try:
            async with ntfy.connected(self._config.current.ntfy, self._config.current.ntfy_token) as server:
                await work(server)
        except HydraError as error:
            self._report_failure(error)
        except Exception:
            log.exception("A fault in talking to ntfy")
        else:
            return False
        return True

    def _report_failure(self, error: HydraError) -> None:
        """Notes the failure in the journal, unless it is the same as the last."""
        if str(error) != self._last_failure:
            self._store.journal.note("notification.failed", f"HYDRA_NTFY: {error}")
        self._last_failure = str(error)

    def _topic(self) -> str:
        """Returns a digest of the ntfy address, which shows whether a stored question was sent there."""
        return hashlib.sha256(self._config.current.ntfy.encode()).hexdigest()[:16]

    def _unsynced(self) -> list[StoredQuestion]:
        """Returns the open questions that are not on the phone, and then the settled ones that still are."""
        live, topic = self._open_questions.live.values(), self._topic()
        unsent = [e for e in live if e.question.status == "open" and (e.phone, e.topic) != ("yes", topic)]
        return unsent + [each for each in live if each.question.status != "open"]

    def _with_buttons(self) -> list[StoredQuestion]:
        return [
            each
            for each in self._open_questions.live.values()
            if each.buttons and each.topic == self._topic()
        ]

    async def _send(self, server: ntfy.Ntfy) -> None:
        while unsynced := self._unsynced():
            question = unsynced[0].question
            try:
                if question.status == "open":
                    await self._publish(server, unsynced[0])
                else:
                    await server.take_down(question.question_id)
                self._last_failure = ""
            # A message that the server will never take must not hold back the others.
            except ntfy.RequestRejected as error:
                self._report_failure(error)
            latest = self._open_questions.live[question.question_id]
            self._open_questions.save(replace(latest, phone="yes" if question.status == "open" else None))
            if question.status != "open" and self._fleet.get(question.session_id) is None:
                self._store.questions.delete(question.question_id)

    async def _publish(self, server: ntfy.Ntfy, stored: StoredQuestion) -> None:
        question, session = stored.question, self._fleet.get(stored.question.session_id)
        text = text_of(question, session.environment if session else {})
        if stored.topic != self._topic():
            # The buttons are stored first, since a message may arrive although its request fails.
            offered = buttons_of(question, text)
            buttons = {
                secrets.token_urlsafe(24): (label, msgspec.to_builtins(reply)) for label, reply in offered
            }
            self._open_questions.save(
                stored := replace(stored, buttons=buttons, topic=self._topic(), phone="perhaps")
            )
        if len(stored.buttons) < 2:
            text += f"\n\nSee: hydra questions {question.question_id}"
        labels = {secret: label for secret, (label, _) in stored.buttons.items()}
        title, page = f"{question.session} {question.headline}", self._config.current.web_url
        link = f"{page}/#/session/{question.session_id}" if page else None
        await server.publish(question.question_id, title, text or "(no input)", labels, link)

    async def _listen(self, server: ntfy.Ntfy) -> None:
        await server.follow(self._tapped)
        raise ntfy.NtfyError("the server closed the connection")

    def _tapped(self, secret: str) -> None:
        for stored in (each for each in self._with_buttons() if secret in each.buttons):
            if session := self._fleet.get(stored.question.session_id):
                reply = msgspec.convert(stored.buttons[secret][1], Reply)
                try:
                    self._open_questions.answer(session, stored.question.question_id, reply, "ntfy")
                except HydraError as error:
                    session.note("question.not_answered", f"a tap came to nothing. {error}")
