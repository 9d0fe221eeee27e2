"""The commands on runs: `run`, `runs`, `continue`, `cancel` and `protocols`."""

from typing import Any

import click

from hydra_daemon.api import table
from hydra_daemon.base.connection import Connection
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import complete_name, text_or_stdin
from hydra_daemon.cli.connecting import caller_environment, connect, request
from hydra_daemon.cli.flags import flag, flags
from hydra_daemon.cli.output import json_option, print_json, print_table, report, say
from hydra_daemon.cli.role_flags import as_params, role_flags, window_option
from hydra_daemon.cli.run_reports import follow_to_end, print_run, print_runs
from hydra_daemon.cli.starting import absolute, protocol_or_path
from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.run_model import Run, RunBrief

_RUNS_A_PAGE = 100
_BRIEFS_A_PAGE = 1000

_detach_option = click.option("--detach", is_flag=True, help="Start it, and do not follow it.")
_verbose_option = click.option("--verbose", "-v", is_flag=True, help="Follow its processes and bridges too.")


@click.command(epilog='Example: hydra run review "the change on this branch" --check "pytest -q"')
@click.argument("protocol")
@click.argument("topic")
@flag(table.START_RUN, "name")
@flag(table.START_RUN, "owner", shell_complete=complete_name)
@flags(table.START_RUN, "rounds", "check")
@window_option
@flags(table.START_RUN, "deadline", "max_cost", "max_tokens", "unattended", "answer_within")
@flag(table.START_RUN, "cwd", help="Default: the owner's, or here.")
@flags(table.START_RUN, "worktree", "base", "setup")
@role_flags()
@flag(table.START_RUN, "idempotency_key")
@_detach_option
@_verbose_option
@json_option
def run(protocol: str, topic: str, detach: bool, verbose: bool, as_json: bool, **options: Any) -> None:
    """Start a run and follow it. Ctrl-C detaches, and the run goes on.

    PROTOCOL is a name from `hydra protocols`, or a path. A TOPIC of `-` is read from stdin. A setting without
    ROLE= holds for every role that is spawned. Exits 0 if complete, 3 if unresolved, 4 if cancelled.
    """
    params = _params(protocol, topic, options)
    try:
        started = request(table.START_RUN, start=True, **params)
    except KeyboardInterrupt:
        if options["worktree"]:
            say(
                "\nA run that is being set up goes on. `hydra runs` lists it, and `hydra cancel` ends it.",
                err=True,
            )
        raise
    _detach_or_follow(started, "has started", detach, verbose, as_json)


@click.command("continue", epilog='Example: hydra continue build "Use the csv module"')
@click.argument("run_id", metavar="RUN", shell_complete=complete_name)
@click.argument("hint", required=False)
@flags(table.CONTINUE_RUN, "rounds", "deadline", "max_cost", "max_tokens")
@_detach_option
@_verbose_option
@json_option
def continue_run(
    run_id: str, hint: str | None, detach: bool, verbose: bool, as_json: bool, **options: Any
) -> None:
    """Go on with a run that has ended, with the same agents, conversations and branch.

    HINT is added to its topic. After a refused landing, the target is merged in for the builder to mend.
    """
    params = {"run_id": run_id, "hint": hint and text_or_stdin(hint, "hint"), "env": caller_environment()}
    _detach_or_follow(
        request(table.CONTINUE_RUN, start=True, **params, **options), "goes on", detach, verbose, as_json
    )


def _detach_or_follow(found: Run, verb: str, detach: bool, verbose: bool, as_json: bool) -> None:
    """Follows the run to its end or, with `detach`, says how to. `verb` follows the run's name there."""
    if not detach:
        follow_to_end(found, as_json, verbose)
        return
    where = f", on the branch {found.branch}" if found.worktree else ""
    report(
        found,
        as_json,
        f"Run {found.name} ({found.run_id}) {verb}{where}. Follow it: hydra runs {found.name} --follow",
    )


@click.command(epilog="Example: hydra runs build")
@click.argument("run_id", metavar="[RUN]", required=False, shell_complete=complete_name)
@click.option("--follow", "-f", is_flag=True, help="Follow the run to its end, as `hydra run` does.")
@click.option("--all", "every", is_flag=True, help="List every run that is kept, as --json does.")
@_verbose_option
@json_option
def runs(run_id: str | None, follow: bool, every: bool, verbose: bool, as_json: bool) -> None:
    """List the runs under way and the latest that ended, or report on one."""
    if run_id is not None:
        found = request(table.RUNS.returning(Run), run_id=run_id)
        if follow:
            follow_to_end(found, as_json, verbose)
        else:
            report(found, as_json, lambda: print_run(found))
        return
    if follow:
        raise click.UsageError("Name the run to follow.")
    with connect() as connection:
        if as_json:
            print_json(list(connection.pages(table.RUNS.name, {"limit": _RUNS_A_PAGE})))
            return
        listed, earlier = _runs_to_list(connection, every)
    if not listed:
        say("There are no runs.")
        return
    print_runs(sorted(listed, key=lambda each: each.seq, reverse=True))
    if earlier:
        say(f"And {earlier:,} earlier. See them: hydra runs --all", err=True)


def _runs_to_list(connection: Connection, every: bool) -> tuple[list[RunBrief], int]:
    """Returns the runs to list, and how many earlier ones are left out."""
    page = table.LATEST_RUNS.call(connection)
    listed = page.runs
    while every and page.earlier:
        page = table.LATEST_RUNS.call(connection, before=page.before, limit=_BRIEFS_A_PAGE)
        listed += page.runs
    return listed, page.earlier


@click.command(epilog="Example: hydra cancel build")
@click.argument("run_id", metavar="RUN", shell_complete=complete_name)
@json_option
def cancel(run_id: str, as_json: bool) -> None:
    """Cancel a run, and stop the sessions that were spawned for it."""
    report(request(table.CANCEL_RUN, run_id=run_id), as_json, f"Run {run_id} is cancelled.")


@click.command(epilog="Example: hydra protocols --json")
@json_option
def protocols(as_json: bool) -> None:
    """List what can be run: the built-in protocols, and yours."""
    try:
        found = request(table.PROTOCOLS)
    except DaemonUnavailable:
        from hydra_daemon.runs.catalogue import list_protocols

        found = list_protocols(StateDir().protocols)
    rows = [(each.name, ", ".join(each.roles) or None, each.error or each.description) for each in found]
    report(found, as_json, lambda: print_table(("PROTOCOL", "ROLES", "DESCRIPTION"), rows))


def _params(protocol: str, topic: str, options: dict[str, Any]) -> Frame:
    directory = options["cwd"] or (None if options["owner"] else ".")
    return as_params(options) | {
        "protocol": protocol_or_path(protocol),
        "topic": text_or_stdin(topic, "topic"),
        "cwd": directory and absolute(directory),
        "env": caller_environment(),
    }
