"""Keeps track of the questions that agents ask, such as for a permission, and passes people's replies on.

The agent's own files decide whether a question is open, and the store follows them. So an answer is written
to those files first, and a daemon that dies before it has stored the answer loses nothing.
"""

import hashlib
import logging
import math
from functools import partial

from msgspec.structs import replace

from hydra_daemon.agents.asking import AgentQuestion, Reply, Settlement
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.errors import HydraError
from hydra_daemon.messages import replies
from hydra_daemon.model import Question
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.questions import StoredQuestion
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

_POLL_INTERVAL = 2.0
"""Open questions are polled, since nothing announces that one of several was answered in the pane."""
_NO_LONGER_ASKED = Settlement(1, withdrawn="the agent no longer waits for it")
_ASKS = {"permission": "asks permission for", "choice": "has a question", "plan": "has a plan to approve"}


class OpenQuestions:
    def __init__(self, store: Store) -> None:
        self.wakeup = Wakeup()
        self.live = {each.question.question_id: each for each in store.questions.live()}
        """The questions that are open, or settled but still on a phone, by id."""
        self._store = store

    def open(self, session: TrackedSession | None = None) -> list[Question]:
        """Returns the open questions of the session, or of all sessions, oldest first."""
        found = (each.question for each in self.live.values() if each.question.status == "open")
        return sorted(
            (e for e in found if session is None or e.session_id == session.id), key=lambda e: e.asked_at
        )

    async def follow_session(self, session: TrackedSession) -> None:
        """Follows the session's questions, for as long as the session exists."""

        async def look() -> float:
            return _POLL_INTERVAL if not self.catch_up(session) or session.questions else math.inf

        await keep_looking(session, look, "following the questions of")

    def catch_up(self, session: TrackedSession) -> bool:
        """Brings the store into line with the agent's files. Returns False if that has to be tried again."""
        if (found := session.observer.questions.current()) is None:
            return False
        try:
            self._reconcile(session, {_id_of(session, each.key): each for each in found})
        except StoreError as error:
            log.error("The questions of %s wait for the database. %s", session.name, error)
            return False
        return True

    def _reconcile(self, session: TrackedSession, present: dict[str, AgentQuestion]) -> None:
        for question in self.open(session):
            if question.question_id not in present:
                self._settle(self.live[question.question_id], _NO_LONGER_ASKED, session)
        for question_id, asked in present.items():
            stored = self.live.get(question_id) or self._store.questions.get(question_id)
            stored = stored or self._add(question_id, asked, session)
            if asked.settlement:
                if stored.question.status == "open":
                    self._settle(stored, asked.settlement, session)
                session.observer.questions.forget(asked.key)
        session.set_questions(tuple(each.question_id for each in self.open(session)))

    def answer(self, session: TrackedSession, question_id: str, reply: Reply, by: str) -> Question:
        """Passes the reply to the agent, and raises if the question was settled first."""
        self.catch_up(session)
        stored = require_open(self._store.questions.get(question_id), question_id)
        was_first = session.observer.questions.answer(stored.key, reply, by)
        self.catch_up(session)
        if not was_first:
            require_open(self._store.questions.get(question_id), question_id)
            raise HydraError(f"{question_id} has just been settled. Nothing was passed on.")
        # The result is not read from the store, since the disk may be full and the agent has its answer all
        # the same.
        return replace(
            stored.question, status="answered", answer=str(reply), answered_by=by, answered_at=iso()
        )

    def save(self, stored: StoredQuestion) -> None:
        def update_memory() -> None:
            if stored.is_live:
                self.live[stored.question.question_id] = stored
            else:
                self.live.pop(stored.question.question_id, None)
            self.wakeup.announce()

        with self._store.transaction():
            self._store.questions.save(stored)
            self._store.on_commit(update_memory)

    def _add(self, question_id: str, asked: AgentQuestion, session: TrackedSession) -> StoredQuestion:
        question = question_of(
            asked, question_id, session=session.name, session_id=session.id, task=session.row.task
        )
        if session.launch and session.launch.answer_within:
            question = replace(question, denied_at=iso(asked.at + session.launch.answer_within))
        stored = StoredQuestion(1, question, asked.key)
        with self._store.transaction():
            self.save(stored)
            self._journal(session, question, "asked", f"{question.headline}: {question.shown}")
        return stored

    def _settle(self, stored: StoredQuestion, how: Settlement, session: TrackedSession) -> None:
        settled = partial(replace, stored.question, answered_at=iso())
        if how.withdrawn:
            # A stop ends the question's hook before the agent, which would look like a No given in the pane.
            why = "its agent was stopped" if session.row.wanted != "run" else how.withdrawn
            question, text = settled(status="withdrawn", reason=why), f"withdrawn: {why}"
        else:
            question = settled(status="answered", answer=how.answer, answered_by=how.by)
            text = f"{how.by} answered {one_line(question.shown, 100)!r} with {how.answer}"
        with self._store.transaction():
            self.save(replace(stored, question=question, buttons={}))
            self._journal(session, question, question.status, text)

    def _journal(self, session: TrackedSession, question: Question, kind: str, text: str) -> None:
        text = one_line(
            redact(f"{question.question_id} {text}"[:8000], session.environment, only_secrets=True), 400
        )
        data = {"questionId": question.question_id} | (
            {"by": question.answered_by} if question.answered_by else {}
        )
        about = {
            "session": session.name,
            "session_id": session.id,
            "run": session.row.run,
            "task": question.task,
        }
        self._store.journal.add(f"question.{kind}", text, data=data, **about)


def question_of(
    asked: AgentQuestion, question_id: str, *, session: str, session_id: str, task: str | None
) -> Question:
    question = Question(
        question_id=question_id,
        session=session,
        session_id=session_id,
        task=task,
        kind=asked.kind,
        tool=asked.tool,
        input=dict(asked.input),
        text=asked.text,
        shown=replies.shown(asked),
        options=list(asked.parts[0].options) if asked.parts else [],
        parts=list(asked.parts),
        always=asked.always,
        subagent=asked.subagent,
        answerable=asked.is_answerable,
        asked_at=iso(asked.at),
    )
    return replace(question, headline=_headline(question), next=replies.how_to_answer(question))


def _headline(question: Question) -> str:
    tool = one_line(question.tool, 80)
    if question.kind == "form":
        return f"has a form from {tool}"
    return f"{_ASKS[question.kind]} {tool}" if question.kind == "permission" else _ASKS[question.kind]


def require_open(stored: StoredQuestion | None, question_id: str) -> StoredQuestion:
    if stored is None:
        raise HydraError(f"There is no question {one_line(question_id, 80)!r}. See `hydra questions`.")
    if (question := stored.question).status != "open":
        raise HydraError(f"{describe_settlement(question)} Nothing was passed on.")
    return stored


def describe_settlement(question: Question) -> str:
    """Says how a question that is no longer open was answered or withdrawn."""
    if question.status == "withdrawn":
        return f"{question.question_id} was withdrawn: {question.reason}."
    answer = one_line(question.answer or "")
    return f"{question.question_id} was already answered by {question.answered_by}: {answer}."


def _id_of(session: TrackedSession, key: str) -> str:
    return f"q-{hashlib.sha256(f'{session.id} {key}'.encode(errors='replace')).hexdigest()[:10]}"
