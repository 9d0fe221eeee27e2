"""Messages, as an agent is shown them."""

from hydra_daemon.base.text import well_formed
from hydra_daemon.base.times import iso
from hydra_daemon.base.wire import LONGEST_INLINE
from hydra_daemon.model import Message
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.messages import HYDRA, Stored

WANTS_FINAL_ANSWER = {"wants": "final_answer"}


def meta_of(stored: Stored, session: TrackedSession) -> dict[str, str]:
    message = stored.message
    return {
        "chat_id": session.row.thread_id,
        "message_id": message.message_id,
        "user": message.sender,
        "user_id": message.sender,
        "ts": message.at,
        **stored.meta,
    }


def inline_text(message: Message, session: TrackedSession, *, for_an_argument: bool = False) -> str:
    """The text itself or, where that is too long for a model to be handed, a line that names its file."""
    content = well_formed(message.text).encode()
    if len(content) <= LONGEST_INLINE and not (for_an_argument and b"\0" in content):
        return content.decode()
    name = f"messages/{message.message_id}.txt"
    if not (session.files / name).exists():
        (session.files / "messages").mkdir(mode=0o700, parents=True, exist_ok=True)
        session.files.replace(name, content)
    why = "is long" if len(content) > LONGEST_INLINE else "holds a NUL"
    return f"This message {why}, so its text is in the file {session.files / name} . Read all of it."


def fitting(messages: list[Message]) -> int:
    """How many of them, from the first, can be shown together."""
    room = LONGEST_INLINE
    for count, message in enumerate(messages):
        size = len(message.text.encode(errors="surrogatepass"))
        room -= 200 + (size if size <= LONGEST_INLINE else 200)
        if room < 0:
            return max(count, 1)
    return len(messages)


def history(messages: list[Message], session: TrackedSession) -> str:
    return "\n".join(
        f"[{message.at}] {message.sender}: {inline_text(message, session)}  (id: {message.message_id})"
        for message in messages
    )


def as_one_text(batch: list[Stored], session: TrackedSession, *, for_an_argument: bool = False) -> str:
    """All in one, because an inbox drops a burst. No text can forge its own end: the id is drawn later."""
    parts = [
        f"[Hydra message {message.message_id} from {message.sender}]\n"
        f"{inline_text(message, session, for_an_argument=for_an_argument)}\n[end of {message.message_id}]"
        for message in (stored.message for stored in batch)
    ]
    if any(stored.sent_in for stored in batch):
        # The time also keeps the inbox from dropping this as a repeat.
        parts.append(f"Sent again at {iso()}. Skip any message whose id you have already seen.")
    from_people = [each for each in batch if each.message.sender != HYDRA and "from_session" not in each.meta]
    if any(each.meta == WANTS_FINAL_ANSWER for each in from_people):
        parts.append("The sender reads only the last message of your turn. Put your whole answer there.")
    if any(each.meta != WANTS_FINAL_ANSWER for each in from_people):
        parts.append(
            "The sender does not see your terminal. Answer with the hydra tool `reply`"
            f' (chat_id "{session.row.thread_id}"){session.kind.reply_caution}.'
        )
    if any("from_session" in stored.meta for stored in batch):
        parts.append("If another agent needs an answer, use the hydra tool `send_to_thread`.")
    return "\n\n".join(parts)
