"""The tools with which an agent talks: to people in its own thread, and to other agents in theirs."""

import json
import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.messages.mailbox import Mailbox, check_text
from hydra_daemon.messages.routes import life_epoch
from hydra_daemon.messages.wording import fitting, history
from hydra_daemon.operations.delegation import add_delegation, kin
from hydra_daemon.operations.toolbox import Toolbox
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession

SEND_LIMITS = ((20, 60, "minute"), (100, 86400, "day"))
"""From one agent to another. The second ends an exchange that is too slow for the first to notice."""

_MOST_FETCHED = 100
_LISTED = (
    "name",
    "sessionId",
    "threadId",
    "role",
    "description",
    "state",
    "activity",
    "status",
    "parent",
    "cwd",
)

_Thread = Annotated[str, Meta(description="The thread's id; your own if left out.")]
_Files = Annotated[list[str], Meta(description="Paths of files to point the reader to.")]


class Reply(Struct):
    text: str
    chat_id: _Thread | None = None
    reply_to: str | None = None
    files: _Files | None = None


class Fetch(Struct):
    channel: _Thread | None = None
    limit: int = 20


class Describe(Struct):
    description: str
    session_id: Annotated[str, Meta(description="Your own if left out.")] | None = None


class List(Struct):
    include_ended: bool = False


class Send(Struct):
    target: Annotated[str, Meta(description="A session's name, or `parent`.")]
    type: Literal["progress", "question", "result"]
    text: str
    files: _Files | None = None


def add_basic_tools(toolbox: Toolbox, fleet: Fleet, mailbox: Mailbox) -> None:
    tools = _Tools(fleet, mailbox)
    toolbox.add(
        "reply", "Answer the people in your thread. They do not see your terminal.", Reply, tools.reply
    )
    toolbox.add(
        "fetch_messages",
        "Read your thread, oldest first: the messages that are waiting for you, or else the latest.",
        Fetch,
        tools.fetch,
        repeatable=True,
    )
    toolbox.add("set_description", "Say in one line what you are working on.", Describe, tools.describe)
    toolbox.add("list_sessions", "List Hydra's sessions, as JSON.", List, tools.list, repeatable=True)
    toolbox.add(
        "send_to_thread",
        "Send a message to another agent. Do not answer a message that needs no answer.",
        Send,
        tools.send,
        offered=lambda session: not session.row.guest,
    )
    add_delegation(toolbox, fleet, mailbox)


class _Tools:
    def __init__(self, fleet: Fleet, mailbox: Mailbox) -> None:
        self._fleet = fleet
        self._mailbox = mailbox
        self._messages = fleet.store.messages

    def reply(self, session: TrackedSession, call: Reply) -> str:
        if call.chat_id and call.chat_id not in (session.row.thread_id, session.id, session.name):
            raise HydraError(
                f"your thread is {session.row.thread_id}. To write to another agent, use send_to_thread."
            )
        return f"sent (id: {self._mailbox.reply(session, _with_files(call.text, call.files)).message_id})"

    def fetch(self, session: TrackedSession, call: Fetch) -> str:
        owner = kin(self._fleet, session, call.channel) if call.channel else session
        thread, limit = owner.row.thread_id, min(max(call.limit, 1), _MOST_FETCHED)
        pending = self._messages.pending(session.id, limit) if owner is session else []
        waiting = [stored.message for stored in pending]
        del waiting[fitting(waiting) :]
        # Nothing later than these is shown, since an id in the transcript counts as its receipt.
        earlier = (
            self._messages.before(thread, waiting[0].seq, limit - len(waiting))
            if waiting
            else self._messages.latest(thread, limit)
        )
        newest_first = (earlier + waiting)[::-1]
        shown = history(newest_first[: max(len(waiting), fitting(newest_first))][::-1], session)
        if not waiting:
            return shown or "(no messages)"
        left = self._messages.pending_count(session.id) - len(waiting)
        self._hand_over(session, [stored.message.message_id for stored in pending[: len(waiting)]])
        return shown + (f"\n({left} more are waiting: call fetch_messages again)" if left else "")

    def _hand_over(self, session: TrackedSession, ids: list[str]) -> None:
        """A bridge that acknowledges will still do so; for Claude Code the transcript will."""
        if session.claude_home:
            self._messages.mark(session.id, ids, "sent", life_epoch(session))
            session.changes.announce()

    def describe(self, session: TrackedSession, call: Describe) -> str:
        subject = kin(self._fleet, session, call.session_id) if call.session_id else session
        subject.update(description=one_line(call.description, 120) or None)
        return f"description set for {subject.name}"

    def list(self, session: TrackedSession, call: List) -> str:
        listed = (each for each in self._fleet if call.include_ended or not each.ended)
        views = (msgspec.to_builtins(self._fleet.view(each)) for each in listed)
        return json.dumps([{key: view[key] for key in _LISTED} for view in views])

    def send(self, session: TrackedSession, call: Send) -> str:
        fleet = self._fleet
        target = fleet.get(session.row.parent) if call.target == "parent" else fleet.find(call.target)
        if target is None:
            raise HydraError("this session has no parent. Answer people with reply.")
        if target is session:
            raise HydraError("that is this session. Answer people with reply.")
        for most, seconds, period in SEND_LIMITS:
            since = iso(time.time() - seconds)
            if self._messages.count_from(session.id, target.row.thread_id, target.id, since) >= most:
                raise HydraError(
                    f"the rate limit is {most} messages a {period} from one agent to another, and you have"
                    f" reached it with {target.name}. Do not try again; tell a person with reply."
                )
        check_text(call.text)
        text = f"[{call.type} from {session.name}] {_with_files(call.text, call.files)}"
        message = self._mailbox.post(target, session.name, text, meta={"from_session": session.id})
        return f"queued for {target.name} (id: {message.message_id})"


def _with_files(text: str, files: list[str] | None) -> str:
    return text + "".join(f"\nFile: {path}" for path in files or ())
