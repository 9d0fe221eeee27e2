"""The commands that show, merge or discard agents' work: `diff`, `land` and `rm`."""

import os
import sys

import click

from hydra_daemon.api import table
from hydra_daemon.api.results import ReleasedWorktree, Removal
from hydra_daemon.base.text import some_of
from hydra_daemon.cli.arguments import complete_name, name_argument
from hydra_daemon.cli.connecting import caller_environment, connect, request
from hydra_daemon.cli.flags import flag, flags
from hydra_daemon.cli.output import json_option, print_json, report, say
from hydra_daemon.errors import DaemonUnavailable, HydraError


@click.command(epilog="Example: hydra diff build --stat")
@name_argument
@flags(table.DIFF, "stat", "into")
@json_option
def diff(name: str, stat: bool, into: str | None, as_json: bool) -> None:
    """Show what a task, a run or a session's worktree changed, new files included."""
    found = request(table.DIFF, name=name, stat=stat or not as_json, into=into, env=caller_environment())
    if as_json:
        print_json(found)
    elif not found.stat:
        say("No changes.", err=True)
    else:  # git itself prints the diff, so that the user's pager and colours apply.
        form = ["--stat"] if stat else []
        os.execvp(
            "git",
            ["git", f"--git-dir={found.git_dir}", "diff", *form, found.base, found.commit, "--"],
        )


@click.command(epilog="Example: hydra land build --squash")
@name_argument
@flags(table.LAND, "into", "squash", "message", "check", "force")
@json_option
def land(name: str, as_json: bool, **options: object) -> None:
    """Merge a task, a run or a session's worktree into a branch, and clear it away.

    The check runs on a fresh checkout of the result, unless those very files have passed it. Exits 3, with
    nothing changed, at a conflict or a failed check.
    """
    with connect() as connection:
        try:
            result = table.LAND.call(connection, name=name, env=caller_environment(), **options)
        except DaemonUnavailable:
            raise HydraError(
                "The daemon went away during the landing, which happened whole or not at all."
                " Run `hydra up` and this command again: nothing lands twice."
            ) from None
    into, commit = result.landed.into, result.landed.commit[:12]
    lines = [
        f"Landed {name} on {into}, at {commit}." if result.moved else f"{into} has all of {name} already.",
        *_describe_worktree(result.worktree, forced=False),
        *result.remarks,
    ]
    if result.set_aside:
        lines.append(
            f"Changes made after the review were set aside, and have not landed: git show {result.set_aside}"
        )
    report(result, as_json, "\n".join(lines))


@click.command("rm", epilog="Example: hydra rm tests build")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_name)
@flag(table.REMOVE, "force")
@json_option
def remove(names: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Forget ended sessions, tasks or runs, with their logs, threads and worktrees. Work is kept."""
    removals, failed = [], False
    with connect() as connection:
        for name in names:
            try:
                removals.append(table.REMOVE.call(connection, name=name, force=force))
            except HydraError as error:
                if len(names) == 1 or isinstance(error, DaemonUnavailable):
                    raise
                say(f"hydra: {error}", err=True)
                failed = True
            else:
                if not as_json:
                    say("\n".join(_describe_removal(removals[-1], force)))
    if as_json:
        print_json(removals if len(names) > 1 else removals[0])
    sys.exit(failed)


def _describe_removal(removal: Removal, forced: bool) -> list[str]:
    if tasks := removal.tasks:
        return [f"Forgot {some_of(tasks.removed)}.", *tasks.remarks]
    withdrawn = f" Messages that never reached it: {removal.withdrawn}." if removal.withdrawn else ""
    lines = [f"Forgot {removal.name}.{withdrawn}"] if removal.session_id else []
    if removal.run_id:
        sessions = f", with {some_of(removal.sessions)}" if removal.sessions else ""
        lines.append(f"Forgot the run {removal.name}{sessions}.")
    lines += [
        f"Kept {ref}, whose files exist nowhere else. To discard them: `git update-ref -d {ref}`."
        for ref in removal.kept_refs
    ]
    return lines + _describe_worktree(removal.worktree, forced)


def _describe_worktree(worktree: ReleasedWorktree | None, forced: bool) -> list[str]:
    """Returns lines that say whether the worktree was removed or kept, and what to do with a kept one."""
    if worktree is None:
        return []
    if not worktree.kept:
        saved = [f"The files that no commit has are saved in {folder}."] if (folder := worktree.saved) else []
        return [f"Removed its worktree and the branch {worktree.branch}.", *saved]
    name = worktree.name
    kept = f"Kept {worktree.path} and the branch {worktree.branch}: {worktree.kept}."
    if forced or worktree.in_use:
        return [kept]
    target = "" if worktree.into else " --into BRANCH"
    can_land = worktree.kept.startswith("it has") and "submodule" not in worktree.kept
    landing = f"To land it: `hydra land {name}{target}`. " if can_land else ""
    return [kept, f"{landing}To discard it: `hydra rm --force {name}`."]
