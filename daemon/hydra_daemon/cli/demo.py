"""The `demo` command, which runs the tour in the `demo` package and prints it."""

import signal

import click

from hydra_daemon.base.text import one_line
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.output import local_time


class _Terminal:
    """Prints the tour's headings, remarks and events."""

    def heading(self, text: str) -> None:
        click.secho(f"\n{text}", bold=True)

    def remark(self, text: str) -> None:
        click.echo(f"  {text}")

    def event(self, event: Frame) -> None:
        subject = event.get("session") or event.get("task") or ("run" if event.get("run") else "daemon")
        when = click.style(f"{local_time(event['at'])}  {subject:<11}", dim=True)
        click.echo(f"    {when}  {one_line(event['text'])}")


@click.command(epilog="Example: hydra demo")
def demo() -> None:
    """Watch scripted agents come through faults: a review, then a night of tasks. It needs no account."""
    from hydra_daemon.demo.tour import tour

    # These signals are treated as Ctrl-C, so that the demo cleans up after itself.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    tour(_Terminal())
