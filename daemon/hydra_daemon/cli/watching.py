"""The commands that show what sessions and the daemon are doing: `attach`, `peek`, `logs` and `events`."""

import os
import sys
import time
from contextlib import suppress

import click
import msgspec

from hydra_daemon.api import table
from hydra_daemon.cli.arguments import name_argument
from hydra_daemon.cli.connecting import connections, request
from hydra_daemon.cli.flags import flag
from hydra_daemon.cli.output import json_option, local_time, print_json, report, say
from hydra_daemon.errors import DaemonUnavailable, HydraError
from hydra_daemon.model import Event

_LOGS = ("stderr", "debug")


@click.command(epilog="Example: hydra attach tests")
@name_argument
def attach(name: str) -> None:
    """Use a session's terminal. Ctrl-Q detaches, and the agent keeps running."""
    attach_to(name)


def attach_to(name: str) -> None:
    """Replaces this process with a tmux client that is attached to the session's pane."""
    command = request(table.ATTACH, name=name).command
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HydraError(f"Attaching needs a terminal. For the screen as text: hydra peek {name}")
    sys.stdout.flush()
    # With TMUX set, tmux refuses to attach from inside the user's own tmux.
    os.execve(command[0], command, {key: value for key, value in os.environ.items() if key != "TMUX"})


@click.command(epilog="Example: hydra peek tests --history 200")
@name_argument
@flag(table.PEEK, "history")
@json_option
def peek(name: str, history: int | None, as_json: bool) -> None:
    """Print a session's screen; for an ended one, its last."""
    data = request(table.PEEK, name=name, history=history)
    report(data, as_json, data.screen)


@click.command(epilog="Example: hydra logs tests --follow")
@name_argument
@flag(table.LOGS, "life")
@click.option("--follow", "-f", is_flag=True, help="Keep printing, also through later lives.")
@json_option
def logs(name: str, life: int | None, follow: bool, as_json: bool) -> None:
    """Print the ends of a session's stderr and debug log."""
    if follow and as_json:
        raise click.UsageError("--follow prints text; it cannot be combined with --json.")
    if follow:
        with suppress(KeyboardInterrupt):
            _follow_logs(name, life)
        return
    data = request(table.LOGS, name=name, life=life)
    texts = {"stderr": data.stderr, "debug": data.debug}
    parts = [f"==> life {data.life}, {kind} <==\n{text.rstrip()}" for kind, text in texts.items() if text]
    report(
        data,
        as_json,
        "\n".join(parts) or f"Life {data.life} logged nothing. Its output: hydra peek {name}",
    )


def _follow_logs(name: str, life: int | None) -> None:
    """Prints a life's logs as they grow, and then those of each later life.

    It reads the files themselves, so it goes on while the daemon is down.
    """
    first = request(table.LOGS, name=name, life=life)
    life, folder = first.life, os.path.dirname(first.stderr_path)
    offsets: dict[str, int] = {}
    last_heading = None
    while os.path.isdir(folder):
        superseded = os.path.exists(f"{folder}/{life + 1}.stderr")
        for kind in _LOGS:
            if text := _new_lines(f"{folder}/{life}.{kind}", offsets, whole=superseded):
                heading = f"==> life {life}, {kind} <=="
                if heading != last_heading:
                    say(heading)
                    last_heading = heading
                say(text.removesuffix("\n"))
        if superseded:
            life += 1
        else:
            time.sleep(0.2)


def _new_lines(path: str, offsets: dict[str, int], *, whole: bool) -> str:
    """Returns what the file has gained since its entry in `offsets`, and updates that entry.

    A first read takes the last 128 KiB. An unfinished last line is left for later, unless `whole` is set.
    """
    with suppress(FileNotFoundError), open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        start = offsets.get(path, max(0, size - (1 << 17)))
        start = file.seek(start if start <= size else 0)  # A log that has shrunk was cut to its limit.
        data = file.read()
        data = data if whole else data[: data.rfind(b"\n") + 1]
        offsets[path] = start + len(data)
        return data.decode(errors="replace")
    return ""


@click.command(epilog="Example: hydra events --follow")
@click.option("--since", type=click.IntRange(0), default=0, metavar="SEQ", help="Only those after this one.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing, also through a restart of the daemon.")
@json_option
def events(since: int, follow: bool, as_json: bool) -> None:
    """Print the journal: what the daemon saw and did."""
    with suppress(KeyboardInterrupt):
        for connection in connections():
            with suppress(DaemonUnavailable):
                if follow:
                    frames = connection.events(since)
                else:
                    frames = connection.pages(table.EVENTS.name, {"after": since})
                for frame in frames:
                    event = msgspec.convert(frame, Event)
                    since = event.seq
                    _print_event(event, as_json)
                return


def _print_event(event: Event, as_json: bool) -> None:
    if as_json:
        print_json(event, one_line=True)
    else:
        subject = event.session or event.task or event.run or "-"
        say(f"{event.seq:>5}  {local_time(event.at)}  {subject}  {event.kind}  {event.text}")
