"""Puts open questions on a phone, through ntfy, and takes the taps on their buttons for answers.

Each button has a secret of its own, stored with its question and dropped when that is settled. So a tap that
is repeated, made up or late matches nothing. What is owed to the server follows from the stored questions,
which is how an outage, or a restart, is caught up with.
"""

import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace

from hydra_daemon.agents.asking import Reply
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import one_line, visible
from hydra_daemon.errors import HydraError
from hydra_daemon.host import ntfy
from hydra_daemon.messages.questions import Inquiries
from hydra_daemon.model import Question
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.policy import doubled
from hydra_daemon.store.questions import StoredQuestion
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

MOST_BYTES = 2000
"""A push holds 4,000, with the title and the buttons. Past that, ntfy would cut the text itself."""
_MOST_BUTTONS = 3
_LONGEST_LABEL = 40
_LONGEST_PAUSE = 30.0


def fits(question: Question) -> bool:
    return len(question.shown.encode()) <= MOST_BYTES


def buttons_of(question: Question) -> list[tuple[str, Reply]]:
    """Nothing can be allowed or chosen that was not shown whole."""
    if not question.answerable:
        return []
    offered = []
    if fits(question) and question.kind in ("permission", "plan"):
        offered = [("Approve", Reply("approve"))]
    elif fits(question) and question.kind == "choice" and len(question.parts) == 1:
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
    def __init__(self, inquiries: Inquiries, fleet: Fleet, store: Store, config: LiveConfig) -> None:
        self._inquiries = inquiries
        self._fleet = fleet
        self._store = store
        self._config = config
        self._complaint = ""

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_at, self._owed, self._send)
            nursery.start_soon(self._keep_at, self._with_buttons, self._listen)

    async def _keep_at(
        self, work_left: Callable[[], object], work: Callable[[ntfy.Ntfy], Awaitable[None]]
    ) -> None:
        failures = 0
        while True:
            await self._inquiries.changes.until(lambda: work_left() and self._config.reload_quietly().ntfy)
            config = self._config.current
            try:
                async with ntfy.connected(config.ntfy, config.ntfy_token) as server:
                    await work(server)
                failures = 0
                continue
            except HydraError as error:
                if str(error) != self._complaint:
                    self._store.journal.note("notification.failed", f"HYDRA_NTFY: {error}")
                self._complaint = str(error)
            except Exception:
                log.exception("A fault in talking to ntfy")
            await trio.sleep(doubled(0.5, failures, most=_LONGEST_PAUSE))
            failures += 1

    def _owed(self) -> list[StoredQuestion]:
        return [
            each
            for each in self._inquiries.live.values()
            if each.question.status != "open" or each.phone != "yes"
        ]

    def _with_buttons(self) -> list[StoredQuestion]:
        return [each for each in self._inquiries.live.values() if each.buttons]

    async def _send(self, server: ntfy.Ntfy) -> None:
        while owed := self._owed():
            question = owed[0].question
            if question.status == "open":
                await self._put_up(server, owed[0])
            else:
                await server.take_down(question.question_id)
                self._inquiries.save(replace(owed[0], phone=None))
                if self._fleet.get(question.session_id) is None:
                    self._store.questions.delete(question.question_id)
            self._complaint = ""

    async def _put_up(self, server: ntfy.Ntfy, stored: StoredQuestion) -> None:
        question, session = stored.question, self._fleet.get(stored.question.session_id)
        if stored.phone is None:  # stored first, since a message may arrive although its request fails
            offered = buttons_of(question)
            buttons = {
                secrets.token_urlsafe(24): (label, msgspec.to_builtins(reply)) for label, reply in offered
            }
            self._inquiries.save(stored := replace(stored, buttons=buttons, phone="perhaps"))
        text = redact(question.shown, session.environment if session else {}, only_secrets=True)
        if not fits(question):
            text = f"{text.encode()[:MOST_BYTES].decode(errors='ignore')}…\n\nIt is too long to show here."
        if len(stored.buttons) < 2:
            text += f"\n\nSee: hydra questions {question.question_id}"
        title = f"{question.session} {question.headline}"
        labels = {secret: label for secret, (label, _) in stored.buttons.items()}
        await server.publish(question.question_id, title, text or "(no input)", labels)
        if latest := self._inquiries.live.get(question.question_id):
            self._inquiries.save(replace(latest, phone="yes"))

    async def _listen(self, server: ntfy.Ntfy) -> None:
        async def end_when_none_is_left() -> None:
            await self._inquiries.changes.until(lambda: not self._with_buttons())
            nursery.cancel_scope.cancel()

        failure: Exception = ntfy.NtfyError("the server closed the connection")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_when_none_is_left)
            try:
                await server.follow(self._tapped)
            except Exception as error:  # noqa: BLE001 - it is raised below, outside the nursery's group
                failure = error
            nursery.cancel_scope.cancel()
        if self._with_buttons():
            raise failure

    def _tapped(self, secret: str) -> None:
        for stored in (each for each in self._with_buttons() if secret in each.buttons):
            if session := self._fleet.get(stored.question.session_id):
                reply = msgspec.convert(stored.buttons[secret][1], Reply)
                with suppress(HydraError):  # it was settled in the pane at this moment
                    self._inquiries.answer(session, stored.question.question_id, reply, "ntfy")
