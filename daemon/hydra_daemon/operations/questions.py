"""Operations on agents' questions and final answers. Only a person may answer a question."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import trio
from msgspec.structs import asdict

from hydra_daemon.agents.asking import Reply
from hydra_daemon.api import params, table
from hydra_daemon.base.names import id_with_prefix
from hydra_daemon.base.text import some_of
from hydra_daemon.base.times import format_duration
from hydra_daemon.base.wakeup import at_most
from hydra_daemon.errors import HydraError, TimedOut
from hydra_daemon.messages import replies
from hydra_daemon.messages.answers import Answers
from hydra_daemon.messages.mailbox import Mailbox, sender_named
from hydra_daemon.messages.questions import OpenQuestions, describe_settlement, require_open
from hydra_daemon.messages.wording import WANTS_FINAL_ANSWER
from hydra_daemon.model import Answer, Question
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.sessions.waiting import describe
from hydra_daemon.store.store import Store


@dataclass(frozen=True, slots=True)
class QuestionOperations:
    store: Store
    fleet: Fleet
    open_questions: OpenQuestions
    answers: Answers
    mailbox: Mailbox

    # Final answers

    @handles(table.LAST)
    async def last(self, _: Caller, call: params.Last) -> Answer:
        session = self.fleet.find(call.name)
        if call.wait or call.message_id:
            return await self._wait_for_answer(session, call.message_id, call.timeout)
        if answer := await self.answers.latest(session):
            return answer
        raise HydraError(f"{session.name} has given no answer yet. Its screen: `hydra peek {session.name}`.")

    @handles(table.ASK)
    async def ask(self, _: Caller, call: params.Ask) -> Answer:
        session = _require_bridge(self.fleet.find(call.name))
        meta = WANTS_FINAL_ANSWER if session.kind.has_conversations else None
        sent = self.mailbox.post(
            session, sender_named(call.initiator), call.message, meta=meta, key=call.idempotency_key
        )
        return (
            await self._wait_for_answer(session, sent.message_id, call.timeout)
            if call.wait
            else Answer(**asdict(sent))
        )

    async def _wait_for_answer(
        self, session: TrackedSession, message_id: str | None, seconds: float | None
    ) -> Answer:
        with at_most(seconds):
            return await self.answers.to(_require_bridge(session), message_id)
        raise TimedOut(
            f"After {format_duration(seconds or 0)}, {describe(session)}."
            f" Read on: `hydra last {session.name} --wait`."
        )

    # Questions

    @handles(table.QUESTIONS)
    def listing(self, _: Caller, call: params.QuestionListing) -> list[Question]:
        name = call.name
        if name and self._is_an_id(name):
            return [self._by_id(name)]
        # Without a name every question is listed. A run's name stands for all of its sessions.
        if name is None:
            sessions = [each for each in self.fleet if each.questions]
        elif not self.fleet.named(name) and self.store.holds_name(name):
            sessions = [
                each for each in self.fleet if each.row.run and each.row.run == self.store.runs.named(name)
            ]
        else:
            sessions = [self.fleet.find(name)]
        for each in sessions:
            self.open_questions.catch_up(each)
        ids = {each.id for each in sessions}
        return [each for each in self.open_questions.open() if each.session_id in ids or name is None]

    @handles(table.APPROVE)
    async def approve(self, caller: Caller, call: params.Approve) -> Question:
        return await self._reply(
            caller, call.question_id, lambda question: replies.approval(question, always=call.always)
        )

    @handles(table.DENY)
    async def deny(self, caller: Caller, call: params.Deny) -> Question:
        return await self._reply(caller, call.question_id, lambda _: replies.denial(call.message))

    @handles(table.ANSWER)
    async def answer(self, caller: Caller, call: params.AnswerQuestion) -> Question:
        return await self._reply(
            caller, call.question_id, lambda question: replies.answer(question, call.answers)
        )

    async def _reply(self, caller: Caller, name: str, reply_to: Callable[[Question], Reply]) -> Question:
        # The question is found before any wait, so that a session's name cannot come to mean a later
        # question.
        question = self._find_question(name)
        await self._require_a_person(caller)
        require_open(self.store.questions.get(question.question_id), question.question_id)
        if not question.answerable:
            raise HydraError(f"Hydra cannot answer for this kind of agent. Answer it in `{question.next}`.")
        session = self.fleet.find(question.session_id)
        return self.open_questions.answer(session, question.question_id, reply_to(question), "user")

    def _is_an_id(self, name: str) -> bool:
        return bool(re.fullmatch("q-[0-9a-f]+|[0-9a-f]{10}", name)) and not self.fleet.named(name)

    def _find_question(self, name: str) -> Question:
        """Returns the question with that id, or the only open question of the session with that name."""
        if self._is_an_id(name):
            return self._by_id(name)
        session = self.fleet.find(name)
        self.open_questions.catch_up(session)
        match self.open_questions.open(session):
            case [question]:
                return question
            case [] if latest := self.store.questions.latest_of(session.id):
                raise HydraError(
                    f"{session.name} has no open question. {describe_settlement(latest.question)}"
                )
            case []:
                raise HydraError(f"{session.name} has no open question. See `hydra status {session.name}`.")
            case several:
                ids = some_of([each.question_id for each in several])
                raise HydraError(f"{session.name} has {len(several)} questions: {ids}. Name one of them.")

    def _by_id(self, question_id: str) -> Question:
        """Returns the question, brought up to date. For an open one, the beginning of its id is enough."""
        question_id = f"q-{question_id.removeprefix('q-')}"
        question_id = id_with_prefix(question_id, self.open_questions.live) or question_id
        if (stored := self.store.questions.get(question_id)) and (
            session := self.fleet.get(stored.question.session_id)
        ):
            self.open_questions.catch_up(session)
            stored = self.store.questions.get(question_id)
        return (stored or require_open(None, question_id)).question

    async def _require_a_person(self, caller: Caller) -> None:
        """Raises if the caller descends from the daemon, a loop or an agent, or carries Hydra's mark."""
        origin = await trio.to_thread.run_sync(caller.peer.origin)
        if origin is None:
            raise HydraError(
                "The process that sent this is gone, so it may have been an agent's. Nothing was answered."
            )
        own = (each for each in self.fleet if not each.ended)
        pids = {process.pid for each in own for process in (each.agent, each.loop) if process}
        if origin.owner or not {os.getpid(), *pids}.isdisjoint(origin.lineage):
            raise HydraError(
                "Only a person answers a question, and this came from a process that Hydra started."
            )


def _require_bridge(session: TrackedSession) -> TrackedSession:
    if not session.reads_messages:
        raise HydraError(
            f"{session.name} has no bridge, so it gives no answers. Its screen: `hydra peek {session.name}`."
        )
    return session
