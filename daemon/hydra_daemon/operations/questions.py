"""Operations on agents' questions and final answers. An agent has no tool to answer with."""

from collections.abc import Callable
from dataclasses import dataclass

import trio

from hydra_daemon.agents.asking import Reply
from hydra_daemon.api import params, table
from hydra_daemon.base.changes import at_most
from hydra_daemon.base.names import begun_by
from hydra_daemon.base.text import some_of
from hydra_daemon.base.times import spoken
from hydra_daemon.errors import HydraError, TimedOut
from hydra_daemon.messages import replies
from hydra_daemon.messages.answers import Answers
from hydra_daemon.messages.mailbox import Mailbox, sender_named
from hydra_daemon.messages.questions import Inquiries, fate_of, require_open
from hydra_daemon.messages.wording import WANTS_FINAL_ANSWER
from hydra_daemon.model import Message, Question
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.sessions.waiting import in_words
from hydra_daemon.store.store import Store


@dataclass(frozen=True, slots=True)
class QuestionOperations:
    store: Store
    fleet: Fleet
    inquiries: Inquiries
    answers: Answers
    mailbox: Mailbox

    # Final answers

    @handles(table.LAST)
    async def last(self, _: Caller, call: params.Last) -> Message:
        session = self.fleet.find(call.name)
        if call.wait or call.message_id:
            return await self._awaited(session, call.message_id, call.timeout)
        if answer := await self.answers.latest(session):
            return answer
        raise HydraError(f"{session.name} has given no answer yet. Its screen: `hydra peek {session.name}`.")

    @handles(table.ASK)
    async def ask(self, _: Caller, call: params.Ask) -> Message:
        session = _with_a_voice(self.fleet.find(call.name))
        meta = WANTS_FINAL_ANSWER if session.kind.has_conversations else None
        sent = self.mailbox.post(
            session, sender_named(call.initiator), call.message, meta=meta, key=call.idempotency_key
        )
        return await self._awaited(session, sent.message_id, call.timeout) if call.wait else sent

    async def _awaited(
        self, session: TrackedSession, message_id: str | None, seconds: float | None
    ) -> Message:
        with at_most(seconds):
            return await self.answers.to(_with_a_voice(session), message_id)
        raise TimedOut(
            f"After {spoken(seconds or 0)}, {in_words(session)}. Read on: `hydra last {session.name} --wait`."
        )

    # Questions

    @handles(table.QUESTIONS)
    def listing(self, _: Caller, call: params.QuestionListing) -> list[Question]:
        if call.name and call.name.startswith("q-") and not self.fleet.named(call.name):
            return [self._by_id(call.name)]
        session = self.fleet.find(call.name) if call.name else None
        for each in [session] if session else (each for each in self.fleet if each.questions):
            self.inquiries.catch_up(each)
        return self.inquiries.open(session)

    @handles(table.APPROVE)
    async def approve(self, caller: Caller, call: params.Approve) -> Question:
        return await self._reply(
            caller, call.question_id, lambda it: replies.approval(it, always=call.always)
        )

    @handles(table.DENY)
    async def deny(self, caller: Caller, call: params.Deny) -> Question:
        return await self._reply(caller, call.question_id, lambda _: replies.denial(call.message))

    @handles(table.ANSWER)
    async def answer(self, caller: Caller, call: params.AnswerQuestion) -> Question:
        return await self._reply(caller, call.question_id, lambda it: replies.answer(it, call.answers))

    async def _reply(self, caller: Caller, name: str, reply_to: Callable[[Question], Reply]) -> Question:
        question = self._meant_by(name)  # at once, so that NAME cannot come to mean a later question
        await self._require_a_person(caller)
        require_open(self.store.questions.get(question.question_id), question.question_id)
        reply = reply_to(question) if question.answerable else Reply("deny")
        return self.inquiries.answer(
            self.fleet.find(question.session_id), question.question_id, reply, "user"
        )

    def _meant_by(self, name: str) -> Question:
        if name.startswith("q-") and not self.fleet.named(name):
            return self._by_id(name)
        session = self.fleet.find(name)
        self.inquiries.catch_up(session)
        found = self.inquiries.open(session)
        if len(found) > 1:
            ids = some_of([each.question_id for each in found])
            raise HydraError(
                f"{session.name} has {len(found)} questions: {ids}. Name one; `hydra questions` shows them."
            )
        if not found:
            latest = self.store.questions.latest_of(session.id)
            waits = f" It waits at something else: `hydra attach {session.name}`." * (
                session.doing.activity == "needs_input" and not latest
            )
            raise HydraError(
                f"{session.name} has no open question.{f' {fate_of(latest.question)}' if latest else waits}"
            )
        return found[0]

    def _by_id(self, question_id: str) -> Question:
        question_id = begun_by(question_id, self.inquiries.live) or question_id
        if (stored := self.store.questions.get(question_id)) and (
            session := self.fleet.get(stored.question.session_id)
        ):
            self.inquiries.catch_up(session)
            stored = self.store.questions.get(question_id)
        return (stored or require_open(None, question_id)).question

    async def _require_a_person(self, caller: Caller) -> None:
        origin = await trio.to_thread.run_sync(caller.peer.origin)
        if origin is None and caller.peer.pid is None:
            return
        if origin is None:
            raise HydraError(
                "The process that sent this is gone, so it may have been an agent's. Nothing was answered."
            )
        own = (each for each in self.fleet if not each.ended)
        pids = {process.pid for each in own for process in (each.agent, each.loop) if process}
        if (
            self.fleet.get(origin.owner)
            or self.store.runs.get(origin.owner)
            or pids.intersection(origin.lineage)
        ):
            raise HydraError(
                "Only a person answers a question, and this came from a process of a session or a run."
            )


def _with_a_voice(session: TrackedSession) -> TrackedSession:
    if session.launch and not (
        session.launch.profile.bridge or session.kind.has_conversations or session.row.had_bridge
    ):
        raise HydraError(
            f"{session.name} has no bridge, so it gives no answers. Its screen: `hydra peek {session.name}`."
        )
    return session
