"""spawn, exec, respawn."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from hydra_daemon.base.wire import Frame, camel
from hydra_daemon.cli.arguments import complete_name, text_or_stdin
from hydra_daemon.cli.connecting import caller_environment, connect, request
from hydra_daemon.cli.output import json_option, report, say
from hydra_daemon.cli.watching import attach_to
from hydra_daemon.errors import HydraError

F = TypeVar("F", bound=Callable[..., Any])

PERMISSION_MODES = ("manual", "acceptEdits", "auto", "plan", "dontAsk", "bypassPermissions", "default")


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_identity_options = _together(
    click.option("--name", help="Default: the agent's name and a number."),
    click.option("--role", help="A label. Default: worker."),
    click.option(
        "--idempotency-key", metavar="KEY", help="Exit 2, starting nothing, if KEY was used before."
    ),
)
worktree_options = _together(
    click.option("--worktree", is_flag=True, help="Work in a new git worktree, on a new branch."),
    click.option("--base", metavar="REF", help="Where that branch starts. Default: HEAD."),
    click.option("--setup", metavar="COMMAND", help="Run in the new worktree first, as in 'npm ci'."),
)
_supervision_options = _together(
    click.option("--cwd", metavar="DIRECTORY", help="Where it runs. Default: here."),
    click.option(
        "--restart", type=click.Choice(("on-failure", "always", "never")), help="Default: on-failure."
    ),
    click.option(
        "--max-restarts", type=click.IntRange(0, 1_000_000), metavar="N", help="The restart budget."
    ),
    click.option("--attach", is_flag=True, help="Attach to it at once."),
    json_option,
)
_agent_options = _together(
    click.option("--agent", metavar="PROFILE", help="Default: claude."),
    click.option("--model"),
    click.option("--effort"),
    click.option("--permission-mode", type=click.Choice(PERMISSION_MODES), help="Default: the agent's own."),
    click.option("--tools", metavar="LIST", multiple=True, help="The only built-in tools that it has."),
    click.option("--allowed-tools", metavar="LIST", multiple=True, help="Tools that need no permission."),
    click.option("--disallowed-tools", metavar="LIST", multiple=True, help="Tools that it does not get."),
    click.option("--resume", metavar="CONVERSATION", help="Carry on an earlier conversation."),
    click.option("--unattended/--attended", default=None, help="Deny permission requests at once, or wait."),
)


class _WithAgentArguments(click.Command):
    """What follows `--` goes to the agent, and is never taken for the prompt."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["args"] = args[split + 1 :] if split < len(args) else None
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- AGENT ARGUMENTS]"]


@click.command(cls=_WithAgentArguments, epilog='Example: hydra spawn --name tests "Make the test suite pass"')
@click.argument("prompt", required=False)
@_identity_options
@_agent_options
@click.option(
    "--fork", metavar="SESSION", shell_complete=complete_name, help="Copy a session's conversation."
)
@worktree_options
@_supervision_options
def spawn(attach: bool, as_json: bool, **options: Any) -> None:
    """Start an agent, and keep it alive. A PROMPT of `-` is read from stdin."""
    _announce(request("spawn", _params(options, cwd="."), start=True), attach, as_json)


@click.command(
    "exec",
    context_settings={"allow_interspersed_args": False},
    epilog="Example: hydra exec --name web -- npm start",
)
@click.argument("command", nargs=-1, required=True)
@_identity_options
@worktree_options
@_supervision_options
def exec_command(attach: bool, as_json: bool, **options: Any) -> None:
    """Start any command, and keep it alive."""
    _announce(request("spawn", _params(options, cwd="."), start=True), attach, as_json)


@click.command(cls=_WithAgentArguments, epilog="Example: hydra respawn tests --model opus")
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--all", is_flag=True, help="Every session that `hydra list` shows, in place of NAME.")
@click.option("--fresh", is_flag=True, help="Drop the conversation, and give the first prompt again.")
@click.option("--prompt", help="A new prompt; `-` reads stdin.")
@click.option("--keep-env", is_flag=True, help="Keep its environment, in place of the present one.")
@_agent_options
@_supervision_options
def respawn(attach: bool, as_json: bool, **options: Any) -> None:
    """Give a session, running or ended, a new life now and a full budget. Settings not given stay."""
    params = _params(options, cwd=None)
    with connect() as connection:
        result = connection.request("respawn", params, patience=None)
    if options["all"]:
        report(result, as_json, "\n".join(map(_headline, result)) or "There are no sessions.")
    else:
        _announce(result, attach, as_json)


def absolute(directory: str) -> str:
    try:
        return os.path.abspath(os.path.expanduser(directory))
    except FileNotFoundError:
        raise HydraError("The current directory no longer exists. Change to one that does.") from None


def _params(options: dict[str, Any], cwd: str | None) -> Frame:
    if options.get("prompt"):
        options["prompt"] = text_or_stdin(options["prompt"], "prompt")
    if directory := options.pop("cwd") or cwd:
        options["cwd"] = absolute(directory)
    params = {"env": caller_environment(), "settle": True}
    for name, value in options.items():
        params[camel(name)] = None if value == () else value
    return params


def _headline(session: Frame) -> str:
    return f"{session['name']} is {session['state']}" + (
        f", pid {session['pid']}." if session["pid"] else "."
    )


def _announce(session: Frame, attach: bool, as_json: bool) -> None:
    name = session["name"]
    if session["state"] == "failed" and session["lastExit"]["cause"] == "launch_failed":
        raise HydraError(f"{name} {session['lastExit']['reason']}\nSee `hydra why {name}`.")
    hint = f" See `hydra why {name}`." if session["endedAt"] else f" Watch it: hydra attach {name}"
    where = f"\nIts worktree: {session['worktree']}" if session["worktree"] else ""
    report(session, as_json, _headline(session) + hint + where)
    if attach:
        attach_to(name)
    elif session["activity"] == "needs_input":
        say(f"{name} needs you: {session['activityDetail']}. Answer it there: hydra attach {name}", err=True)
