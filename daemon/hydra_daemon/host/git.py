"""What git says of a directory. Nothing here changes a repository or takes its locks."""

import os
from dataclasses import dataclass

from hydra_daemon.host import commands

_PATIENCE = 10
_MOST_FILES = 200


@dataclass(frozen=True, slots=True)
class WorkTree:
    branch: str | None
    diffstat: str | None
    uncommitted: list[str]
    """Lines of `git status --short`."""


async def head(directory: str) -> str | None:
    return await _ask(directory, "rev-parse", "--verify", "HEAD")


async def branch(directory: str) -> str | None:
    return await _ask(directory, "symbolic-ref", "--short", "HEAD")


async def work_tree(directory: str, since: str | None) -> WorkTree:
    """The diffstat is from the commit `since` to the files as they are. Empty outside a repository."""
    stat = f"--stat=100,60,{_MOST_FILES}"
    diffstat = (
        await _ask(directory, "diff", "--no-color", "--no-ext-diff", stat, since, "--") if since else None
    )
    status = await _ask(directory, "status", "--porcelain")
    files = status.split("\n") if status else []
    if len(files) > _MOST_FILES:
        files[_MOST_FILES:] = [f"and {len(files) - _MOST_FILES} more"]
    return WorkTree(await branch(directory), diffstat, files)


async def _ask(directory: str, *arguments: str) -> str | None:
    # A daemon that was started from a git hook has that repository's GIT_DIR.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    settings = (
        "-c",
        "core.fsmonitor=false",
        "-c",
        "core.quotePath=false",
        "-c",
        "diff.autoRefreshIndex=false",
    )
    command = ("git", "--no-optional-locks", *settings, *arguments)
    done = await commands.run(command, within=_PATIENCE, env=env, cwd=directory)
    return done.out.rstrip() or None if done and done.code == 0 else None
