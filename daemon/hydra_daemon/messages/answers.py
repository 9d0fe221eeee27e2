"""The final answer of each turn: keeping it in the session's thread, and waiting for a certain one.

They come from the agent's transcript, so those that were given while no daemon ran are kept too.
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

_AT_ONCE = 200
_LOOK_AGAIN = 0.2
_TIME_TO_SHOW = 3.0
"""The transcript, and the activity, follow what has happened by a moment."""


class Answers:
    def __init__(self, store: Store, open_questions: OpenQuestions) -> None:
        self._store = store
        self._open_questions = open_questions

    async def attend(self, session: TrackedSession) -> None:
        async def look() -> float:
            try:
                await self._keep(session)
            except StoreError as error:
                log.error("The answers of %s wait for the database. %s", session.name, error)
                return _TIME_TO_SHOW
            return math.inf

        await keep_looking(session, look, "keeping the answers of")

    async def collect(self, session: TrackedSession) -> None:
        await session.read_transcript()
        await self._keep(session)

    async def latest(self, session: TrackedSession) -> Answer | None:
        """The latest that has words. Of an agent that keeps no transcript, its latest reply."""
        await self.collect(session)
        messages, thread = self._store.messages, session.row.thread_id
        if not _has_answers(session):
            reply = messages.reply_of(thread, session.name)
            return Answer(**asdict(reply)) if reply else None
        answer = messages.last_answer(thread, session.id, with_words=True)
        is_the_last = answer == messages.last_answer(thread, session.id, with_words=False)
        return Answer(**asdict(answer), outdated=_is_prompted(session) or not is_the_last) if answer else None

    async def to(self, session: TrackedSession, message_id: str | None) -> Answer:
        """Waits for that of the turn that took the message in. Without one, for that of the latest turn."""
        doubts_since = math.inf
        while True:
            news = [session.wakeup.upcoming(), self._store.messages.wakeup.upcoming()]
            has_ended = session.ended  # first, so that its last words are not missed
            await self.collect(session)
            answer, stands = (
                self._so_far(session, message_id) if message_id else self._of_the_last_turn(session)
            )
            if not (stands and answer):
                self._require_no_question(session)
            if answer and answer.text and (stands or has_ended or session.doing.activity == "idle"):
                return Answer(**asdict(answer), replies=self._replies(session, message_id, answer))
            if has_ended:
                raise HydraError(f"{session.name} ended without an answer: {session.ending()}")
            if answer and stands:
                raise _no_answer(session)
            doubt = self._doubt(session, message_id)
            doubts_since = min(doubts_since, trio.current_time()) if doubt else math.inf
            if doubt and trio.current_time() > doubts_since + _TIME_TO_SHOW:
                raise doubt
            with trio.move_on_after(_LOOK_AGAIN if doubt else math.inf):
                await any_of(news)

    def _of_the_last_turn(self, session: TrackedSession) -> tuple[Message | None, bool]:
        messages, thread = self._store.messages, session.row.thread_id
        if _is_prompted(session) or (messages.pending_count(session.id) and not session.ended):
            return None, False
        if _has_answers(session):
            return messages.last_answer(thread, session.id, with_words=False), False
        return messages.reply_of(thread, session.name), True

    def _so_far(self, session: TrackedSession, message_id: str) -> tuple[Message | None, bool]:
        """With whether it stands. A turn goes on after a subagent's end, or at a hook's word."""
        messages, thread = self._store.messages, session.row.thread_id
        if (asked := messages.get(message_id)) is None or asked.delivery == "withdrawn":
            raise HydraError(f"The message {message_id} was withdrawn, or its session removed.")
        if not _has_answers(session):
            return messages.reply_of(thread, session.name, after=asked.seq), True
        answer = None
        for each in messages.answers_after(thread, session.id, asked.seq):
            if answer and not each.meta["follows_on"]:
                return answer, True
            if message_id in each.meta["messages"] or (answer and each.message.text):
                answer = each.message
        return answer, _is_prompted(session)

    def _replies(self, session: TrackedSession, message_id: str | None, answer: Message) -> tuple[str, ...]:
        asked = self._store.messages.get(message_id) if message_id else None
        since = self._store.messages.thread(session.row.thread_id, asked.seq, _AT_ONCE) if asked else []
        own = (each for each in since if each.sender == session.name and each.delivery is None)
        return tuple(each.text for each in own if each.seq < answer.seq)

    def _require_no_question(self, session: TrackedSession) -> None:
        self._open_questions.catch_up(session)
        for question in self._open_questions.open(session):
            asked = f"{session.name} {question.headline}: {one_line(question.shown)}"
            text = f"{asked}. See `{session.how_to_attend}`."
            raise NeedsPerson(text, msgspec.to_builtins(question))

    def _doubt(self, session: TrackedSession, message_id: str | None) -> HydraError | None:
        """What to raise if things stay as they are."""
        doing, name = session.doing, session.name
        if doing.activity == "needs_input" or (doing.activity == "blocked" and doing.fault == "auth"):
            return NeedsPerson(
                f"{name} {activity_in_words(doing.activity, doing.detail)}. See `hydra attach {name}`."
            )
        awaited = self._store.messages.pending_ids(session.id)
        if doing.activity == "idle" and not (message_id in awaited if message_id else awaited):
            return _no_answer(session)
        return None

    async def _keep(self, session: TrackedSession) -> None:
        while (transcript := session.transcript) and transcript.answers:
            count = min(len(transcript.answers), _AT_ONCE)
            with self._store.transaction(durable=False):
                for answer in (transcript.answers[number] for number in range(count)):
                    digest = hashlib.sha256(f"{session.id} {answer.key}".encode(errors="replace")).hexdigest()
                    meta = {"messages": " ".join(answer.messages), "follows_on": "yes" * answer.follows_on}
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


def _has_answers(session: TrackedSession) -> bool:
    return session.kind.has_conversations
