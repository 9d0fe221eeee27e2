"""What git says of a directory. Nothing here changes a repository or takes its locks."""

import os
from dataclasses import dataclass

from hydra_daemon.host import commands

_PATIENCE = 10
_MOST_FILES = 200
_SETTINGS = ("core.fsmonitor=false", "core.quotePath=false", "diff.autoRefreshIndex=false")


@dataclass(frozen=True, slots=True)
class Survey:
    branch: str | None
    diffstat: str | None
    uncommitted: list[str]
    """Lines of `git status --short`."""


async def head(directory: str) -> str | None:
    return await _ask(directory, "rev-parse", "--verify", "HEAD")


async def branch(directory: str) -> str | None:
    return await _ask(directory, "symbolic-ref", "--short", "HEAD")


async def survey(directory: str, since: str | None) -> Survey:
    """The diffstat is from the commit `since` to the files as they are. Empty outside a repository."""
    stat = f"--stat=100,60,{_MOST_FILES}"
    diffstat = (
        await _ask(directory, "diff", "--no-color", "--no-ext-diff", stat, since, "--") if since else None
    )
    status = await _ask(directory, "status", "--porcelain")
    files = status.split("\n") if status else []
    if len(files) > _MOST_FILES:
        files[_MOST_FILES:] = [f"and {len(files) - _MOST_FILES} more"]
    return Survey(await branch(directory), diffstat, files)


async def _ask(directory: str, *arguments: str) -> str | None:
    # A daemon that was started from a git hook has that repository's GIT_DIR.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    command = ("git", "--no-optional-locks", *settings, *arguments)
    done = await commands.run(command, within=_PATIENCE, env=env, cwd=directory)
    return done.out.rstrip() or None if done and done.code == 0 else None
