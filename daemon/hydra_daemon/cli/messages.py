"""send, thread."""

import os
from contextlib import suppress

import click

from hydra_daemon.api import table
from hydra_daemon.base.text import one_line
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import duration, name_argument, text_or_stdin
from hydra_daemon.cli.connecting import connect, connections, request, wait_for
from hydra_daemon.cli.flags import flag
from hydra_daemon.cli.output import json_option, local_time, print_json, report, say
from hydra_daemon.errors import DaemonUnavailable, HydraError

_OUTCOMES = {
    "queued": "Queued for {to} as {messageId}.",
    "sent": "Sent to {to} as {messageId}. Its bridge gives no receipts.",
    "received": "{to} has received {messageId}.",
}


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
    message = request(
        table.DELIVER,
        session=name,
        message=text_or_stdin(text, "message"),
        initiator=_sending_agent(),
        idempotency_key=idempotency_key,
    )
    if "runId" in message:
        report(message, as_json, f"Added to the topic of {name}, for every role.")
        return
    if wait or timeout is not None:
        message |= wait_for(table.MESSAGE, timeout, message_id=message["messageId"], wait=True)
    if message["delivery"] == "withdrawn":
        raise HydraError(f"The message {message['messageId']} was withdrawn before it arrived.")
    outcome = _OUTCOMES[message["delivery"]].format_map(message)
    if message["delivery"] == "queued" and message.get("bridge") == "disconnected":
        outcome += " No bridge is connected, and it waits until one is."
    report(message, as_json, outcome)


@click.command(epilog="Example: hydra thread tests --follow")
@name_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing; with --json, one message a line.")
@json_option
def thread(name: str, follow: bool, as_json: bool) -> None:
    """Show a session's messages and replies, oldest first."""
    if follow:
        return _follow(name, as_json)
    with connect() as connection:
        messages = list(connection.pages(table.THREAD.name, {"name": name}))
    return report(messages, as_json, "\n".join(map(_shown, messages)) or f"{name} has no messages yet.")


def _sending_agent() -> str | None:
    """A tmux or screen that an agent was first to start hands its variables to the person who works there."""
    return None if {"TMUX", "STY"} & os.environ.keys() else os.environ.get("HYDRA_SESSION_NAME")


def _follow(name: str, as_json: bool) -> None:
    params = {"name": request(table.STATUS, name=name)["sessionId"], "after": 0, "wait": True}
    for connection in connections():
        with suppress(DaemonUnavailable):
            while True:
                for message in table.THREAD.ask(connection, **params):
                    if as_json:
                        print_json(message, one_line=True)
                    else:
                        say(_shown(message))
                    params["after"] = message["seq"]


def _shown(message: Frame) -> str:
    """The text is indented, so that it cannot pass for another message's heading."""
    heading = f"{local_time(message['at'])}  {one_line(message['from'])}"
    if message["delivery"]:
        note = {True: ", no receipts", False: ", awaiting its receipt"}[message["final"]]
        heading += (
            f" -> {message['to']}  ({message['delivery']}{note if message['delivery'] == 'sent' else ''})"
        )
    return "\n  ".join((heading, *message["text"].rstrip().split("\n")))
