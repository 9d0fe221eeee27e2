"""run, runs, cancel, protocols."""

import re
from collections.abc import Callable
from typing import Any

import click

from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import one_line
from hydra_daemon.base.wire import Frame, camel
from hydra_daemon.cli.arguments import complete_name, text_or_stdin
from hydra_daemon.cli.connecting import caller_environment, connect, request
from hydra_daemon.cli.output import json_option, local_time, print_table, report
from hydra_daemon.cli.run_reports import follow_to_end, print_run
from hydra_daemon.cli.starting import absolute, worktree_options

_FOR_ROLE = re.compile(r"([a-z][a-z0-9_-]*)=(.*)", re.DOTALL)
_LISTS = ("tools", "allowed_tools", "disallowed_tools", "args")
_RUNS_A_PAGE = 100


def _role_option(
    flag: str, value: str, text: str | None = None, name: str | None = None
) -> Callable[[Any], Any]:
    return click.option(flag, *([name] if name else []), metavar=f"[ROLE=]{value}", multiple=True, help=text)


@click.command(epilog='Example: hydra run review "the change on this branch" --check "pytest -q"')
@click.argument("protocol")
@click.argument("topic")
@click.option("--owner", metavar="SESSION", shell_complete=complete_name, help="Default: one is spawned.")
@click.option("--rounds", type=click.IntRange(1, 1000), metavar="N", help="Default: 3.")
@click.option("--check", metavar="COMMAND", help="Must pass before the run can complete.")
@click.option("--window", "windows", metavar="PHASE=TIME", multiple=True, help="The time for a phase.")
@click.option("--deadline", metavar="TIME", help="Cancel the run after this long.")
@click.option("--unattended", is_flag=True, default=None, help="Deny permission requests at once.")
@click.option("--cwd", metavar="DIRECTORY", help="Default: the owner's, or here.")
@worktree_options
@_role_option("--agent", "PROFILE", "Default: claude.")
@_role_option("--model", "MODEL")
@_role_option("--effort", "EFFORT")
@_role_option("--permission-mode", "MODE", "Default: the agent's own.")
@_role_option("--tools", "LIST", "The only built-in tools that it has.")
@_role_option("--allowed-tools", "LIST", "Tools that need no permission.")
@_role_option("--disallowed-tools", "LIST", "Tools that it does not get.")
@_role_option("--resume", "CONVERSATION", "Carry on an earlier conversation.")
@_role_option("--restart", "POLICY", "on-failure (the default), always or never.")
@_role_option("--max-restarts", "N", "The restart budget.")
@_role_option("--arg", "ARGUMENT", "One more argument for the agent.", name="args")
@click.option("--detach", is_flag=True, help="Start it, and do not follow it.")
@json_option
def run(protocol: str, topic: str, detach: bool, as_json: bool, **options: Any) -> None:
    """Start a run and follow it. Ctrl-C detaches, and the run goes on.

    PROTOCOL is a name from `hydra protocols`, or a path. A TOPIC of `-` is read from stdin. A setting without
    ROLE= holds for every role that is spawned. Exits 0 if complete, 3 if unresolved, 4 if cancelled.
    """
    params = _params(protocol, topic, options)
    with connect(start=True) as connection:
        started = connection.request("start-run", params, patience=None)  # --setup may take minutes
    run_id = started["runId"]
    if detach:
        report(started, as_json, f"Run {run_id} has started. Follow it: hydra runs {run_id} --follow")
    else:
        follow_to_end(started, as_json)


@click.command(epilog="Example: hydra runs r-5f3a9c1e")
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--follow", "-f", is_flag=True, help="Follow the run to its end, as `hydra run` does.")
@json_option
def runs(run_id: str | None, follow: bool, as_json: bool) -> None:
    """List the runs, or report on one."""
    if run_id is not None:
        found = request("runs", {"runId": run_id})
        if follow:
            follow_to_end(found, as_json)
        else:
            report(found, as_json, lambda: print_run(found))
        return
    if follow:
        raise click.UsageError("Name the run to follow.")
    with connect() as connection:
        every = list(connection.pages("runs", {"limit": _RUNS_A_PAGE}))
    headings = ("RUN", "PROTOCOL", "STATE", "ROUND", "STARTED", "TOPIC")
    report(
        every, as_json, (lambda: print_table(headings, map(_row, every))) if every else "There are no runs."
    )


@click.command(epilog="Example: hydra cancel r-5f3a9c1e")
@click.argument("run_id", metavar="ID")
@json_option
def cancel(run_id: str, as_json: bool) -> None:
    """Cancel a run, and stop the sessions that were spawned for it."""
    report(request("cancel-run", {"runId": run_id}), as_json, f"Run {run_id} is cancelled.")


@click.command(epilog="Example: hydra protocols --json")
@json_option
def protocols(as_json: bool) -> None:
    """List what can be run: the built-in protocols, and yours."""
    import msgspec

    from hydra_daemon.runs.catalogue import list_protocols

    found = list_protocols(StateDir().protocols)
    rows = [(each.name, ", ".join(each.roles) or None, each.error or each.description) for each in found]
    report(
        msgspec.to_builtins(found), as_json, lambda: print_table(("PROTOCOL", "ROLES", "DESCRIPTION"), rows)
    )


def _params(protocol: str, topic: str, options: dict[str, Any]) -> Frame:
    directory = options.pop("cwd") or (None if options["owner"] else ".")
    params: Frame = {
        "protocol": absolute(protocol) if "/" in protocol or protocol.endswith(".toml") else protocol,
        "topic": text_or_stdin(topic, "topic"),
        "cwd": directory and absolute(directory),
        "env": caller_environment(),
        "windows": dict(map(_window, options.pop("windows"))),
        "roles": {},
        **{name: options.pop(name) for name in ("owner", "rounds", "check", "deadline", "unattended")},
        **{name: options.pop(name) for name in ("worktree", "base", "setup")},
    }
    for name, values in options.items():
        key = camel(name)
        # Those for every role come first, so that a role's own list adds to theirs.
        for text in sorted(values, key=lambda text: bool(_FOR_ROLE.fullmatch(text))):
            settings, value = params, text
            if match := _FOR_ROLE.fullmatch(text):
                settings, value = params["roles"].setdefault(match[1], {}), match[2]
            if name in _LISTS:
                settings[key] = [*(settings.get(key) or params.get(key) or ()), value]
            else:
                settings[key] = click.INT(value) if name == "max_restarts" else value
    return params


def _window(text: str) -> tuple[str, str]:
    phase, equals, duration = text.partition("=")
    if not equals:
        raise click.UsageError(f"--window takes PHASE=TIME, as in owner_turn=2h, and not {text!r}.")
    return phase, duration


def _row(found: Frame) -> tuple[object, ...]:
    state, rounds = found["outcome"] or found["phase"], f"{found['round']}/{found['rounds']}"
    started, topic = local_time(found["startedAt"]), one_line(found["topic"], 80)
    return found["runId"], found["protocol"], state, rounds, started, topic
