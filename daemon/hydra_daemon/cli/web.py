"""The `web` command, which gets a login link for the page and opens it in a browser."""

import html
import os
import sys
import webbrowser

import click

from hydra_daemon.api import table
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.times import format_duration
from hydra_daemon.cli.connecting import request
from hydra_daemon.cli.output import json_option, print_json, report, say


@click.command(epilog="Example: hydra web")
@click.option("--no-open", is_flag=True, help="Only print the link.")
@click.option(
    "--local-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Print the link for the near end of an `ssh -L` tunnel.",
)
@click.option("--logout", is_flag=True, help="Log every browser out, and cancel unused links.")
@json_option
def web(no_open: bool, local_port: int | None, logout: bool, as_json: bool) -> None:
    """Open the live page, by a link that works once."""
    if logout:
        report(request(table.WEB_LOGOUT, start=True), as_json, "Every browser is logged out.")
        return
    link = request(table.WEB, start=True)
    port = link.port
    link.url = link.url.replace(f":{port}/", f":{local_port or port}/")
    if as_json:
        print_json(link)
        return
    say(link.url)
    say(f"The link works once, within {format_duration(link.expires_in)}.", err=True)
    if outside := link.outside_url:
        say(f"From elsewhere, through your proxy to port {port}: {outside}", err=True)
    if local_port or ("SSH_CONNECTION" in os.environ and not outside):
        say(f"On your own machine, first: ssh -N -L {local_port or port}:127.0.0.1:{port} HOST", err=True)
    elif not no_open and "SSH_CONNECTION" not in os.environ and _has_browser():
        _open(link.url)


def _has_browser() -> bool:
    """Returns whether a graphical browser is likely to open.

    Without a display, a text browser would take over the terminal, and it cannot run the page.
    """
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _open(url: str) -> None:
    """Opens the link through a private file, since other users can read a browser's arguments."""
    file = StateDir().root / "open-page.html"
    file.touch(mode=0o600)
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(url)}">\n')
    webbrowser.open(file.as_uri())
