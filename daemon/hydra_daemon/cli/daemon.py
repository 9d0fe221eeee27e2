"""The commands that control the daemon: `up`, `down`, `restart` and `health`. `bridge` is here too."""

from contextlib import suppress

import click

from hydra_daemon.api import table
from hydra_daemon.api.results import DownResult
from hydra_daemon.base.paths import StateDir
from hydra_daemon.cli.connecting import connect_to_any_version, request
from hydra_daemon.cli.flags import flag
from hydra_daemon.cli.output import json_option, print_fields, report
from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.host.instance import end_daemon, running_pid
from hydra_daemon.model import Counts


@click.command(epilog="Example: hydra up")
@click.option("--foreground", is_flag=True, help="Run it here, until Ctrl-C.")
@json_option
def up(foreground: bool, as_json: bool) -> None:
    """Start the daemon. It adopts the agents that are running."""
    if not foreground:
        _start_and_report(as_json)
        return
    from hydra_daemon.app import run_daemon

    run_daemon(StateDir())


@click.command(epilog="Example: hydra down --all")
@flag(table.DOWN, "all")
@json_option
def down(all: bool, as_json: bool) -> None:
    """Stop the daemon. Agents keep running, and are still restarted."""
    state = StateDir()
    was_running = running_pid(state) is not None
    text = "The daemon is down. Agents keep running." if was_running else "The daemon was not running."
    data = DownResult(stopped=0)
    if all and state.database.exists():
        with connect_to_any_version(start=True) as connection, suppress(DaemonUnavailable):
            data = table.DOWN.call(connection, all=True)
        text = f"The daemon and tmux are down. Sessions stopped: {data.stopped}."
    end_daemon(state)
    report(data, as_json, text)


@click.command(epilog="Example: hydra restart")
@json_option
def restart(as_json: bool) -> None:
    """Replace the daemon, after an upgrade for instance. Agents keep running."""
    from hydra_daemon.base.config import load_config

    state = StateDir()
    load_config(state)  # A bad setting raises here, before the daemon that works is ended.
    end_daemon(state)
    _start_and_report(as_json)


@click.command(epilog="Example: hydra health --json")
@json_option
def health(as_json: bool) -> None:
    """Show the daemon's status."""
    data = request(table.HEALTH)

    def counted(counts: Counts) -> str:
        return f"{counts.total} ({counts.connected} with a bridge)"

    fields = [
        ("daemon", f"version {data.version}, pid {data.pid}"),
        ("socket", data.socket),
        ("websocket", data.ws_url),
        ("tmux", f"{data.tmux}, at {data.tmux_socket}"),
        ("sessions", counted(data.sessions)),
        *((f"  {role}", counted(counts)) for role, counts in data.roles.items()),
    ]
    report(data, as_json, lambda: print_fields(fields))


@click.command(epilog="Example: claude mcp add --scope user hydra -- hydra bridge")
@click.option("--url", help="Connect over the WebSocket, with HYDRA_TOKEN or the token file.")
@click.option("--name", help="The session's name, for an agent that Hydra did not start.")
@click.option("--hold", metavar="SECONDS", help="How long an outage a tool call sits out. Default: 30.")
def bridge(**_read_by_serve: str | None) -> None:
    """Run the MCP server that connects an agent to the daemon, on stdio."""
    from hydra_daemon.bridge.main import serve

    serve()


def _start_and_report(as_json: bool) -> None:
    data = request(table.HEALTH, start=True)
    report(data, as_json, f"The daemon is up, pid {data.pid}. Live sessions: {data.sessions.total}.")
