"""Stores the final answer of each turn in the session's thread, and waits for a particular answer.

A final answer is the last thing that the agent says in a turn. Answers are read from the agent's transcript,
so those that were given while no daemon ran are stored too. For an agent that keeps no transcript, what it
sends with the `reply` tool counts as its answer.
"""

import hashlib
import logging
import math

import msgspec
import trio
from msgspec.structs import asdict

from hydra_daemon.base.text import activity_in_words, one_line
from hydra_daemon.base.wakeup import any_of
from hydra_daemon.errors import HydraError, NeedsPerson
from hydra_daemon.messages.questions import OpenQuestions
from hydra_daemon.model import Answer, Message
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

_BATCH = 200
_POLL_INTERVAL = 0.2
_TRANSCRIPT_LAG = 3.0
"""The transcript and the reported activity may lag this many seconds behind what has happened."""


class Answers:
    def __init__(self, store: Store, open_questions: OpenQuestions) -> None:
        self._store = store
        self._open_questions = open_questions

    async def follow_session(self, session: TrackedSession) -> None:
        """Stores the session's answers as they come, for as long as the session exists."""

        async def look() -> float:
            try:
                await self._store_new_answers(session)
            except StoreError as error:
                log.error("The answers of %s wait for the database. %s", session.name, error)
                return _TRANSCRIPT_LAG
            return math.inf

        await keep_looking(session, look, "keeping the answers of")

    async def collect(self, session: TrackedSession) -> None:
        """Reads the transcript now, and stores any new answers."""
        await session.read_transcript()
        await self._store_new_answers(session)

    async def latest(self, session: TrackedSession) -> Answer | None:
        """Returns the latest answer that is not empty. It is `outdated` if another turn has begun since."""
        await self.collect(session)
        messages, thread = self._store.messages, session.row.thread_id
        if not _keeps_a_transcript(session):
            reply = messages.reply_of(thread, session.name)
            return Answer(**asdict(reply)) if reply else None
        answer = messages.last_answer(thread, session.id, non_empty=True)
        is_the_last = answer == messages.last_answer(thread, session.id, non_empty=False)
        return Answer(**asdict(answer), outdated=_is_prompted(session) or not is_the_last) if answer else None

    async def to(self, session: TrackedSession, message_id: str | None) -> Answer:
        """Waits for the answer of the turn that took the message in or, without a message, the latest turn.

        It raises if the agent needs a person, or its turn or session ends without an answer.
        """
        failing_since = math.inf
        while True:
            wakeups = [session.wakeup.upcoming(), self._store.messages.wakeup.upcoming()]
            # This is read before the transcript, so that the agent's last words are not missed.
            has_ended = session.ended
            await self.collect(session)
            answer, is_final = (
                self._answer_so_far(session, message_id) if message_id else self._answer_of_last_turn(session)
            )
            if not (is_final and answer):
                self._require_no_question(session)
            if answer and answer.text and (is_final or has_ended or session.doing.activity == "idle"):
                return Answer(**asdict(answer), replies=self._replies(session, message_id, answer))
            if has_ended:
                raise HydraError(f"{session.name} ended without an answer: {session.end_reason()}")
            if answer and is_final:
                raise _no_answer(session)
            # The error is raised only once it has lasted for longer than the transcript can lag.
            error = self._error_if_unchanged(session, message_id)
            failing_since = min(failing_since, trio.current_time()) if error else math.inf
            if error and trio.current_time() > failing_since + _TRANSCRIPT_LAG:
                raise error
            with trio.move_on_after(_POLL_INTERVAL if error else math.inf):
                await any_of(wakeups)

    def _answer_of_last_turn(self, session: TrackedSession) -> tuple[Message | None, bool]:
        """Returns the latest turn's answer, and whether it is final. While a turn is due, there is none."""
        messages, thread = self._store.messages, session.row.thread_id
        if _is_prompted(session) or (messages.pending_count(session.id) and not session.ended):
            return None, False
        if _keeps_a_transcript(session):
            return messages.last_answer(thread, session.id, non_empty=False), False
        return messages.reply_of(thread, session.name), True

    def _answer_so_far(self, session: TrackedSession, message_id: str) -> tuple[Message | None, bool]:
        """Returns the answer to the message so far, and whether it is final.

        A turn may go on after an answer, when a subagent ends or a hook tells it to. The later answer then
        counts.
        """
        messages, thread = self._store.messages, session.row.thread_id
        if (asked := messages.get(message_id)) is None or asked.delivery == "withdrawn":
            raise HydraError(f"The message {message_id} was withdrawn, or its session removed.")
        if not _keeps_a_transcript(session):
            return messages.reply_of(thread, session.name, after=asked.seq), True
        answer = None
        for each in messages.answers_after(thread, session.id, asked.seq):
            if answer and not each.meta["follows_on"]:
                return answer, True
            if message_id in each.meta["messages"] or (answer and each.message.text):
                answer = each.message
        return answer, _is_prompted(session)

    def _replies(self, session: TrackedSession, message_id: str | None, answer: Message) -> tuple[str, ...]:
        """Returns what the agent sent with the `reply` tool between the message and the answer."""
        asked = self._store.messages.get(message_id) if message_id else None
        since = self._store.messages.thread(session.row.thread_id, asked.seq, _BATCH) if asked else []
        own = (each for each in since if each.sender == session.name and each.delivery is None)
        return tuple(each.text for each in own if each.seq < answer.seq)

    def _require_no_question(self, session: TrackedSession) -> None:
        self._open_questions.catch_up(session)
        for question in self._open_questions.open(session):
            asked = f"{session.name} {question.headline}: {one_line(question.shown)}"
            text = f"{asked}. See `{session.command_for_person}`."
            raise NeedsPerson(text, msgspec.to_builtins(question))

    def _error_if_unchanged(self, session: TrackedSession, message_id: str | None) -> HydraError | None:
        """Returns the error to raise if the session stays as it is, or None if an answer may still come."""
        doing, name = session.doing, session.name
        if doing.activity == "needs_input" or (doing.activity == "blocked" and doing.fault == "auth"):
            return NeedsPerson(
                f"{name} {activity_in_words(doing.activity, doing.detail)}. See `hydra attach {name}`."
            )
        awaited = self._store.messages.pending_ids(session.id)
        if doing.activity == "idle" and not (message_id in awaited if message_id else awaited):
            return _no_answer(session)
        return None

    async def _store_new_answers(self, session: TrackedSession) -> None:
        while (transcript := session.transcript) and transcript.answers:
            count = min(len(transcript.answers), _BATCH)
            with self._store.transaction(durable=False):
                for answer in (transcript.answers[number] for number in range(count)):
                    digest = hashlib.sha256(f"{session.id} {answer.key}".encode(errors="replace")).hexdigest()
                    meta = {
                        "messages": " ".join(answer.messages),
                        "follows_on": "yes" if answer.follows_on else "",
                    }
                    self._store.messages.keep_answer(
                        f"m-{digest[:16]}", session.row, answer.text, answer.at, meta
                    )
            for _ in range(count):
                transcript.answers.popleft()
            await trio.lowlevel.checkpoint()


def _no_answer(session: TrackedSession) -> HydraError:
    return HydraError(
        f"{session.name} has given no answer: its turn was interrupted, or ended without words."
        f" See `hydra peek {session.name}`."
    )


def _is_prompted(session: TrackedSession) -> bool:
    return session.transcript is not None and session.transcript.is_prompted


def _keeps_a_transcript(session: TrackedSession) -> bool:
    return session.kind.has_conversations
