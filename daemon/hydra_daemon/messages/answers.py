"""The final answer of each turn: keeping it in the session's thread, and waiting for a certain one.

They come from the agent's transcript, so those that were given while no daemon ran are kept too.
"""

import hashlib
import logging
import math

import trio

from hydra_daemon.base.changes import any_of
from hydra_daemon.base.text import activity_in_words
from hydra_daemon.errors import HydraError, NeedsPerson
from hydra_daemon.messages.questions import Inquiries
from hydra_daemon.model import Message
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
    def __init__(self, store: Store, inquiries: Inquiries) -> None:
        self._store = store
        self._inquiries = inquiries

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

    async def latest(self, session: TrackedSession) -> Message | None:
        """Of an agent that keeps no transcript, its latest reply."""
        await self.collect(session)
        messages, thread = self._store.messages, session.row.thread_id
        return (
            messages.last_answer(thread, session.id)
            if _has_answers(session)
            else messages.reply_of(thread, session.name)
        )

    async def to(self, session: TrackedSession, message_id: str | None) -> Message:
        """Waits for that of the turn that took the message in. Without one, for the agent to be at rest."""
        doubts_since = math.inf
        while True:
            news = [session.changes.upcoming(), self._store.messages.changes.upcoming()]
            has_ended = session.ended  # first, so that its last words are not missed
            await self.collect(session)
            answer, is_final = await self._so_far(session, message_id)
            if answer and (is_final or has_ended):
                return answer
            if has_ended:
                raise HydraError(f"{session.name} ended without an answer: {session.ending()}")
            self._require_no_question(session)
            activity = session.doing.activity
            if answer and activity == "idle":
                return answer
            doubt = self._doubt(session, message_id)
            doubts_since = min(doubts_since, trio.current_time()) if doubt else math.inf
            if doubt and trio.current_time() > doubts_since + _TIME_TO_SHOW:
                if message_id is None and activity == "idle" and (answer := await self.latest(session)):
                    return answer
                raise doubt
            with trio.move_on_after(_LOOK_AGAIN if doubt else math.inf):
                await any_of(news)

    async def _so_far(self, session: TrackedSession, message_id: str | None) -> tuple[Message | None, bool]:
        """With whether it stands. A turn goes on after a subagent's end, or at a hook's word."""
        messages, transcript = self._store.messages, session.transcript
        if message_id is None:
            is_owed = messages.pending_count(session.id) or (transcript and transcript.is_prompted)
            return None if is_owed and not session.ended else await self.latest(session), not _has_answers(
                session
            )
        if (asked := messages.get(message_id)) is None or asked.delivery == "withdrawn":
            raise HydraError(f"The message {message_id} was withdrawn, or its session removed.")
        if not _has_answers(session):
            return messages.reply_of(session.row.thread_id, session.name, after=asked.seq), True
        answer = None
        for each in messages.answers_after(session.row.thread_id, session.id, asked.seq):
            if answer and not each.meta.get("follows_on"):
                return answer, True
            if message_id in each.meta["messages"] or (answer and each.message.text):
                answer = each.message
        return answer, bool(transcript and transcript.is_prompted)

    def _require_no_question(self, session: TrackedSession) -> None:
        self._inquiries.catch_up(session)
        for question in self._inquiries.open(session):
            raise NeedsPerson(
                f"{session.name} {question.headline}:\n{question.shown}\nAnswer it (`{question.next}`),"
                f" then read on with `hydra last {session.name} --wait`."
            )

    def _doubt(self, session: TrackedSession, message_id: str | None) -> HydraError | None:
        """What to raise if things stay as they are."""
        doing, name = session.doing, session.name
        if doing.activity == "needs_input" or (doing.activity == "blocked" and doing.fault == "auth"):
            return NeedsPerson(
                f"{name} {activity_in_words(doing.activity, doing.detail)}. See `hydra attach {name}`."
            )
        awaited = self._store.messages.pending_ids(session.id)
        if doing.activity == "idle" and not (message_id in awaited if message_id else awaited):
            return HydraError(
                f"{name} is at rest, and has given no answer. Its turn may have been interrupted."
            )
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


def _has_answers(session: TrackedSession) -> bool:
    return session.kind.has_conversations
