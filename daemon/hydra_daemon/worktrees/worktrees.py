"""A worktree and a branch for a session or a run. Whoever works in its directory shares it."""

import hashlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.planning import Planner
from hydra_daemon.api.options import Options, WorktreeOptions
from hydra_daemon.api.results import Release
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.text import last_lines, one_line, well_formed
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.host.checks import end_check, run_check
from hydra_daemon.host.git import Checkout, Git, GitError, without_locators
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.worktrees import Worktree, WorktreeStore

log = logging.getLogger(__name__)

_LONGEST_OPTION = 8192


W = TypeVar("W", bound=WorktreeOptions)


class Worktrees:
    def __init__(
        self, records: WorktreeStore, sessions: Iterable[TrackedSession], planner: Planner, config: LiveConfig
    ) -> None:
        self._records = records
        self._sessions = sessions
        self._planner = planner
        self._config = config
        self._git = Git(os.environ)
        self._changing = trio.Lock()  # git fails if it meets another worktree half made
        self._interrupted = [each for each in self._records.all() if not each.ready]

    @asynccontextmanager
    async def provide(self, options: W, name: str, base: LaunchSettings | None = None) -> AsyncIterator[W]:
        """The options, moved into a new worktree if they ask for one. It is taken back if the block fails."""
        _check(options)
        if not options.worktree:
            yield options
            return
        # Any command would do: this settles and checks the directory and the environment alone.
        cwd = options.cwd or (base.cwd if base else None)
        env = base.env if base and options.env is None else options.env
        place = await self._planner.plan(Options(command=["/bin/sh"], cwd=cwd, env=env))
        git = Git(place.env)
        source = await git.checkout_of(place.cwd)
        commit = await git.commit(source.root, options.base or "HEAD")
        if commit is None and options.base:
            raise HydraError(
                f"There is no commit {one_line(options.base, 80)!r} in {source.root}. Check --base."
            )
        if commit is None:
            raise HydraError(
                f"{source.root} has no commit yet, and a worktree starts from one. Commit first."
            )
        worktree = None
        try:
            async with self._changing:
                worktree = self._reserve(source, name, await git.branches(source.git_dir))
                with trio.CancelScope(shield=True):  # killed half way, git leaves the worktree locked
                    await git.add(source.root, worktree.path, worktree.branch, commit)
            await git.copy_included(source.root, worktree.path)
            cwd, env = _directory_in(worktree, source), without_locators(place.env)
            if options.setup:
                await self._set_up(worktree, options.setup, cwd, env | {"HYDRA_REPOSITORY": source.root})
            self._records.save(replace(worktree, ready=True))
            yield replace(options, cwd=cwd, env=env)
        except BaseException:
            if worktree and not self._users(worktree):
                with trio.CancelScope(shield=True):
                    await self.release(worktree, force=True)
            raise

    def of(self, session: TrackedSession) -> Worktree | None:
        return self._records.holding(session.row.worktree or session.row.cwd)

    def left_behind(self, name: str) -> Worktree | None:
        """By its own name, or by that of the session that it was kept from."""
        unused = [each for each in self._records.all() if each.ready and not self._users(each)]
        found = [each for each in unused if each.name == name] or [e for e in unused if e.session == name]
        if len(found) > 1:
            raise HydraError(f"{name} left several worktrees. Name one: {', '.join(e.name for e in found)}.")
        return found[0] if found else None

    async def release(self, worktree: Worktree, *, force: bool, session: str | None = None) -> Release:
        """Removes it and its branch, unless a session uses it or, without `force`, it holds work."""
        outcome = partial(Release, worktree.name, worktree.path, worktree.branch)
        async with self._changing:
            try:
                kept = None if force else await self._work_in(worktree)
                if users := self._users(worktree):
                    return outcome(f"it is also used by {', '.join(users)}", in_use=True)
                if kept is None:
                    await self._remove(worktree, force=force)
            except (GitError, OSError) as error:
                kept = str(error).rstrip(".")
            if kept:
                with suppress(HydraError):
                    self._records.save(replace(worktree, session=session or worktree.session, ready=True))
        return outcome(kept)

    async def clear_interrupted(self) -> None:
        """Those that a daemon was making when it died. Someone may have worked in one since."""
        for worktree in self._interrupted:
            await end_check(_mark(worktree), self._config.current)
            if kept := (await self.release(worktree, force=False)).kept:
                log.warning("Kept the unfinished worktree %s: %s", worktree.path, kept)

    def _reserve(self, source: Checkout, wish: str, branches: set[str]) -> Worktree:
        # Where a branch is called `hydra`, git allows none below that name.
        prefix = "hydra-" if "hydra" in branches else "hydra/"
        stem, project = _plain(wish), _plain(os.path.basename(source.root))
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        taken = {branch.lower() for branch in branches}  # a file system may not tell cases apart
        name = next(
            name
            for name in names
            if f"{prefix}{name}".lower() not in taken and self._records.is_free(f"{project}-{name}")
        )
        worktree = Worktree(
            str(self._records.root / f"{project}-{name}"), source.git_dir, prefix + name, wish
        )
        self._records.save(worktree)
        return worktree

    async def _set_up(self, worktree: Worktree, command: str, cwd: str, env: dict[str, str]) -> None:
        done = await run_check(
            command, owner=_mark(worktree), cwd=cwd, env=inheritable(env), config=self._config.current
        )
        if not done.passed:
            output = last_lines(done.output, 20)
            raise HydraError(f"--setup {done.result}, so nothing was started.\n{output}".rstrip())

    async def _work_in(self, worktree: Worktree) -> str | None:
        git, files = self._git, 0
        tips = [await git.commit(worktree.git_dir, f"refs/heads/{worktree.branch}")]
        if await trio.Path(worktree.path).exists():
            files = await git.uncommitted(worktree.path)
            tips.append(await git.commit(worktree.path, "HEAD"))  # the agent may have left its branch
        commits = await git.unmerged(worktree.git_dir, list(filter(None, tips)), (worktree.branch, "hydra/*"))
        counts = ((files, "uncommitted file"), (commits, "unmerged commit"))
        work = " and ".join(f"{count} {what}{'s' * (count > 1)}" for count, what in counts if count)
        return f"it has {work}" if work else None

    async def _remove(self, worktree: Worktree, *, force: bool) -> None:
        if await trio.Path(worktree.git_dir).exists():
            await self._git.remove(worktree.git_dir, worktree.path, force=force)
            await self._git.delete_branch(worktree.git_dir, worktree.branch)
        if force and await trio.Path(worktree.path).exists():  # its repository no longer knows it
            await trio.to_thread.run_sync(shutil.rmtree, worktree.path)
        self._records.delete(worktree)

    def _users(self, worktree: Worktree) -> list[str]:
        """An ended session counts, since it can be respawned. The guest of a run that is over does not."""
        return [
            session.name
            for session in self._sessions
            if not (session.ended and session.row.guest)
            and (
                session.row.worktree == worktree.path or f"{session.row.cwd}/".startswith(f"{worktree.path}/")
            )
        ]


def _check(options: WorktreeOptions) -> None:
    for flag, text in (("--base", options.base), ("--setup", options.setup)):
        if text is None:
            continue
        if not options.worktree:
            raise UsageError(f"{flag} is for a worktree. Add --worktree.")
        if not text.strip() or len(text) > _LONGEST_OPTION or "\0" in text or text != well_formed(text):
            raise UsageError(f"{flag} must be text of 1 to {_LONGEST_OPTION} characters.")


def _directory_in(worktree: Worktree, source: Checkout) -> str:
    directory = os.path.realpath(os.path.join(worktree.path, source.inner))
    if not (os.path.isdir(directory) and f"{directory}/".startswith(f"{worktree.path}/")):
        raise HydraError(f"{source.inner} is not in the commit that the worktree starts from. Check --cwd.")
    return directory


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")[:64] or "work"


def _mark(worktree: Worktree) -> str:
    """Unlike any of another state directory."""
    return f"w-{hashlib.sha256(os.fsencode(worktree.path)).hexdigest()[:12]}"
