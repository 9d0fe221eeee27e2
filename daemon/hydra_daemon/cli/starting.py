"""The commands that start a session, or start it again: `spawn`, `exec` and `respawn`."""

import os
import sys
from typing import Any

import click

from hydra_daemon.api import table
from hydra_daemon.base.wire import Frame
from hydra_daemon.cli.arguments import complete_name, text_or_stdin
from hydra_daemon.cli.connecting import caller_environment, request
from hydra_daemon.cli.flags import flag, flags, together
from hydra_daemon.cli.messages import await_answer
from hydra_daemon.cli.output import json_option, report, say
from hydra_daemon.cli.watching import attach_to
from hydra_daemon.errors import HydraError
from hydra_daemon.model import Session

_identity_options = flags(table.SPAWN, "name", "role", "idempotency_key")
_worktree_options = flags(table.SPAWN, "worktree", "base", "setup")
_supervision_options = together(
    flags(table.SPAWN, "cwd", "restart", "max_restarts"),
    click.option("--attach", is_flag=True, help="Attach to it at once."),
    json_option,
)
_agent_options = together(
    flags(table.SPAWN, "agent", "model", "effort", "permission_mode"),
    flags(table.SPAWN, "tools", "allowed_tools", "disallowed_tools", "resume"),
    flags(table.SPAWN, "max_cost", "max_tokens"),
    flag(table.SPAWN, "unattended", "--unattended/--attended", help="Deny permission requests, or wait."),
    flag(table.SPAWN, "answer_within"),
)


class _WithAgentArguments(click.Command):
    """A command that passes what follows `--` to the agent, and never takes it for the prompt."""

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
@flag(table.SPAWN, "fork", shell_complete=complete_name)
@_worktree_options
@click.option("--wait", is_flag=True, help="Print its answer to PROMPT. Exits 5 at a question.")
@_supervision_options
def spawn(attach: bool, wait: bool, as_json: bool, **options: Any) -> None:
    """Start an agent, and keep it alive. A PROMPT of `-` is read from stdin."""
    if wait and (attach or not options["prompt"]):
        raise click.UsageError("--wait needs a PROMPT, and cannot be combined with --attach.")
    session = request(table.SPAWN, start=True, **_params(options, cwd="."))
    if not wait or session.state == "failed":
        _report_started(session, attach, as_json)
        sys.exit(wait)
    say(_headline(session), err=True)
    await_answer(session.name, None, as_json)


@click.command(
    "exec",
    context_settings={"allow_interspersed_args": False},
    epilog="Example: hydra exec --name web -- npm start",
)
@click.argument("command", nargs=-1, required=True)
@_identity_options
@_worktree_options
@_supervision_options
def exec_command(attach: bool, as_json: bool, **options: Any) -> None:
    """Start any command, and keep it alive."""
    _report_started(request(table.SPAWN, start=True, **_params(options, cwd=".")), attach, as_json)


@click.command(cls=_WithAgentArguments, epilog="Example: hydra respawn tests --model opus")
@click.argument("name", required=False, shell_complete=complete_name)
@flags(table.RESPAWN, "all", "fresh", "keep_env")
@flag(table.RESPAWN, "prompt", help="A new prompt; `-` reads stdin.")
@_agent_options
@_supervision_options
def respawn(attach: bool, as_json: bool, **options: Any) -> None:
    """Give a session, running or ended, a new life now and a full budget. Settings not given stay."""
    result = request(table.RESPAWN, **_params(options, cwd=None))
    if isinstance(result, list):
        report(result, as_json, "\n".join(map(_headline, result)) or "There are no sessions.")
    else:
        _report_started(result, attach, as_json)


def absolute(directory: str) -> str:
    try:
        return os.path.abspath(os.path.expanduser(directory))
    except FileNotFoundError:
        raise HydraError("The current directory no longer exists. Change to one that does.") from None


def protocol_or_path(given: str) -> str:
    """Returns a protocol's name as it is, and the path of a protocol's file as an absolute one."""
    return absolute(given) if "/" in given or given.endswith(".toml") else given


def _params(options: dict[str, Any], cwd: str | None) -> Frame:
    """Returns the params for the command's options. `cwd` is the directory to use if none was given."""
    if options.get("prompt"):
        options["prompt"] = text_or_stdin(options["prompt"], "prompt")
    if directory := options.pop("cwd") or cwd:
        options["cwd"] = absolute(directory)
    given = {name: value for name, value in options.items() if value != ()}
    return {"env": caller_environment(), "settle": True, **given}


def _headline(session: Session) -> str:
    return f"{session.name} is {session.state}" + (f", pid {session.pid}." if session.pid else ".")


def _report_started(session: Session, attach: bool, as_json: bool) -> None:
    """Reports on a session that was just started, and attaches to it if asked.

    Raises if its launch failed.
    """
    name = session.name
    if session.state == "failed" and session.last_exit and session.last_exit.cause == "launch_failed":
        raise HydraError(f"{name} {session.last_exit.reason}\nSee `hydra why {name}`.")
    hint = f" See `hydra why {name}`." if session.ended_at else f" Watch it: hydra attach {name}"
    where = f"\nIts worktree: {session.worktree}" if session.worktree else ""
    report(session, as_json, _headline(session) + hint + where)
    if attach:
        attach_to(name)
    elif session.activity == "needs_input":
        how = f"See: hydra questions {name}" if session.questions else f"Answer it there: hydra attach {name}"
        say(f"{name} needs you: {session.activity_detail}. {how}", err=True)
