"""The commands that talk to an agent and read what it says: `send`, `ask`, `last` and `thread`."""

import os
import textwrap
from contextlib import suppress

import click
import msgspec

from hydra_daemon.api import table
from hydra_daemon.api.results import PostedMessage
from hydra_daemon.base.text import one_line
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import duration, name_argument, text_or_stdin
from hydra_daemon.cli.connecting import connect, connections, request, wait_for
from hydra_daemon.cli.flags import flag
from hydra_daemon.cli.output import json_option, local_time, print_json, report, say
from hydra_daemon.cli.questions import format_question
from hydra_daemon.errors import DaemonUnavailable, HydraError, NeedsPerson
from hydra_daemon.model import Answer, Message, Question

_OUTCOMES = {
    "queued": "Queued for {to} as {id}.",
    "sent": "Sent to {to} as {id}. Its bridge gives no receipts.",
    "received": "{to} has received {id}.",
}
_timeout_option = click.option(
    "--timeout", callback=duration, metavar="TIME", help="Exit 124 after this long."
)


@click.command(epilog='Example: hydra send tests --wait "Leave the slow ones out"')
@name_argument
@click.argument("text")
@click.option("--wait", is_flag=True, help="Return only once its delivery is final.")
@click.option("--timeout", callback=duration, metavar="TIME", help="Wait, but exit 124 after this long.")
@flag(table.DELIVER, "idempotency_key")
@json_option
def send(
    name: str, text: str, wait: bool, timeout: float | None, idempotency_key: str | None, as_json: bool
) -> None:
    """Store a message for an agent, delivered in order, or amend a run's topic. TEXT `-` reads stdin."""
    params = {"message": text_or_stdin(text, "message"), "initiator": _sending_agent()}
    with connect() as connection:
        # Only the daemon knows whether the name is a session's or a run's.
        stored = table.DELIVER.ask(connection, session=name, idempotency_key=idempotency_key, **params)
    if "runId" in stored:
        report(stored, as_json, f"Added to the topic of {name}, for every role.")
        return
    message = msgspec.convert(stored, PostedMessage)
    if message.questions:
        say(f"{name} is at a question, which this does not answer. See: hydra questions {name}", err=True)
    if wait or timeout is not None:
        settled = wait_for(table.MESSAGE, timeout, message_id=message.message_id, wait=True)
        message.delivery, message.final = settled.delivery, settled.final
    if message.delivery == "withdrawn":
        raise HydraError(f"The message {message.message_id} was withdrawn before it arrived.")
    outcome = _OUTCOMES[message.delivery or "queued"].format(to=message.to, id=message.message_id)
    if message.delivery == "queued" and message.bridge == "disconnected":
        outcome += " No bridge is connected, and it waits until one is."
    report(message, as_json, outcome)


@click.command(epilog='Example: hydra ask tests "Which ones are still failing?"')
@name_argument
@click.argument("text")
@_timeout_option
@flag(table.ASK, "idempotency_key")
@json_option
def ask(name: str, text: str, timeout: float | None, idempotency_key: str | None, as_json: bool) -> None:
    """Send a message, and print the answer to it. Exits 5 if the agent stops to ask you something."""
    params: Frame = {"message": text_or_stdin(text, "message"), "initiator": _sending_agent()}
    sent = request(
        table.ASK.returning(Message), name=name, wait=False, idempotency_key=idempotency_key, **params
    )
    await_answer(name, timeout, as_json, sent.message_id)


@click.command(epilog="Example: hydra last tests")
@name_argument
@click.option("--wait", is_flag=True, help="First wait until it is at rest. Exits 5 at a question.")
@_timeout_option
@json_option
def last(name: str, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Print an agent's latest final answer, whole."""
    if wait or timeout is not None:
        await_answer(name, timeout, as_json)
    else:
        _print_answer(request(table.LAST, name=name), as_json)


def await_answer(name: str, timeout: float | None, as_json: bool, message_id: str | None = None) -> None:
    """Waits for the agent's final answer, to the message `message_id` if that is given, and prints it.

    If the agent stops at a question, this raises NeedsPerson with the question in full.
    """
    kept = "Your message is kept, so do not send it again. " if message_id else ""
    read_on = f"{kept}To read on: `hydra last {name} --wait`."
    try:
        _print_answer(wait_for(table.LAST, timeout, name=name, wait=True, message_id=message_id), as_json)
    except NeedsPerson as error:
        if error.question and as_json:
            print_json(error.question)
        asked = format_question(msgspec.convert(error.question, Question)) if error.question else error
        raise NeedsPerson(f"{asked}\n{read_on}") from None
    except KeyboardInterrupt:
        say(f"\n{read_on}", err=True)
        raise


def _print_answer(answer: Answer, as_json: bool) -> None:
    if answer.outdated:
        say(f"This is from {local_time(answer.at)}. A later turn has given no answer so far.", err=True)
    for reply in answer.replies:
        say(f"Before its answer it replied:\n{textwrap.indent(reply, '  | ', lambda _: True)}", err=True)
    report(answer, as_json, answer.text)


@click.command(epilog="Example: hydra thread tests --follow")
@name_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing; with --json, one message a line.")
@flag(table.THREAD, "answers")
@json_option
def thread(name: str, follow: bool, answers: bool | None, as_json: bool) -> None:
    """Show a session's messages, replies and final answers, oldest first."""
    params: Frame = {"name": name, "answers": answers or not as_json}
    if follow:
        return _follow(params, as_json)
    with connect() as connection:
        messages = msgspec.convert(list(connection.pages(table.THREAD.name, params)), list[Message])
    return report(
        messages, as_json, "\n".join(map(_format_message, messages)) or f"{name} has no messages yet."
    )


def _sending_agent() -> str | None:
    """Returns the name of the session that this command runs in, or None if a person runs it.

    Inside tmux or screen the variable is not believed. A server that an agent was first to start hands the
    agent's variables to the person who works there.
    """
    return None if {"TMUX", "STY"} & os.environ.keys() else os.environ.get("HYDRA_SESSION_NAME")


def _follow(params: Frame, as_json: bool) -> None:
    """Prints the thread and then each new message, also through a restart of the daemon."""
    params |= {"name": request(table.STATUS, name=params["name"]).session_id, "after": 0, "wait": True}
    for connection in connections():
        with suppress(DaemonUnavailable):
            while True:
                for message in table.THREAD.call(connection, **params):
                    if as_json:
                        print_json(message, one_line=True)
                    else:
                        say(_format_message(message))
                    params["after"] = message.seq


def _format_message(message: Message) -> str:
    """Formats a message. Its text is indented, so that it cannot pass for another message's heading."""
    heading = f"{local_time(message.at)}  {one_line(message.sender)}"
    if message.answer:
        heading += "  (final answer)"
    if message.delivery:
        note = ", no receipts" if message.final else ", awaiting its receipt"
        heading += f" -> {message.to}  ({message.delivery}{note if message.delivery == 'sent' else ''})"
    return "\n  ".join((heading, *message.text.rstrip().split("\n")))
