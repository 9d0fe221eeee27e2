"""A worktree and a branch for a session or a run. Whoever works in its directory shares it."""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.planning import Planner
from hydra_daemon.api.options import Options, WorktreeOptions
from hydra_daemon.api.results import Fate, Release
from hydra_daemon.base.config import Config, LiveConfig
from hydra_daemon.base.names import as_a_name, numbered
from hydra_daemon.base.text import last_lines, one_line, well_formed
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.host.checks import end_check, run_check
from hydra_daemon.host.git import Git, GitError, without_locators
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.worktrees import Worktree, WorktreeStore
from hydra_daemon.worktrees import removal
from hydra_daemon.worktrees.checking_out import check_out, checkout_of, furnish
from hydra_daemon.worktrees.litter import Litter
from hydra_daemon.worktrees.snapshots import Files

log = logging.getLogger(__name__)

_LONGEST_OPTION = 8192


W = TypeVar("W", bound=WorktreeOptions)


class Worktrees:
    def __init__(
        self,
        records: WorktreeStore,
        sessions: Iterable[TrackedSession],
        planner: Planner,
        config: LiveConfig,
        is_name_held: Callable[[str], bool],
    ) -> None:
        self.records = records
        self.changing = trio.Lock()
        """Held to add or remove one: git fails if it meets another worktree half made."""
        self._sessions = sessions
        self._planner = planner
        self._config = config
        self._is_name_held = is_name_held
        self._interrupted = [each for each in records.all() if not each.ready]

    # Making

    @asynccontextmanager
    async def provide(
        self, options: W, name: str, base: LaunchSettings | None, once_reserved: Callable[[str], None]
    ) -> AsyncIterator[W]:
        """The options, moved into a new worktree if they ask for one. It is taken back if the block fails."""
        check_options(options)
        if not options.worktree:
            yield options
            return
        options = await self.settle(options, base)
        worktree = await self.reserve(options, name)
        try:
            once_reserved(name)
            yield await self.make(worktree, options)
        except BaseException:
            await self.take_back(worktree)
            raise

    async def settle(self, options: W, base: LaunchSettings | None) -> W:
        """With the directory and the environment that an agent would get."""
        cwd = options.cwd or (base.cwd if base else None)
        env = base.env if base and options.env is None else options.env
        place = await self._planner.plan(Options(command=["/bin/sh"], cwd=cwd, env=env))  # any would do
        return replace(options, cwd=place.cwd, env=place.env)

    async def reserve(
        self,
        settled: WorktreeOptions,
        wish: str,
        *,
        run: str | None = None,
        exactly: bool = False,
        into: str | None = None,
    ) -> Worktree:
        """Stores its record, and changes nothing in the repository."""
        git = Git.at(settled.cwd or "/", settled.env or {})
        try:
            checkout = await checkout_of(git)
        except GitError as error:
            raise HydraError(
                f"--worktree needs a git checkout, and {git.directory} is none. {error}"
            ) from None
        commit, origin = await starting_point(git, settled.base)
        checkouts, branches = await git.checkouts(), await git.branches()
        # A bare repository has no files of its own to copy.
        source = checkout.root or next((path for path, on in checkouts.items() if on and on == origin), None)
        prefix = branch_prefix(branches)
        project = as_a_name(os.path.basename(checkout.root or git.directory))
        branches |= {each.branch for each in self.records.all() if each.git_dir == checkout.git_dir}
        taken = {branch.lower() for branch in branches}  # a file system may not tell cases apart
        paths = {session.row.worktree for session in self._sessions}

        def is_free(name: str) -> bool:
            is_held = self._is_name_held(name) or (run and any(e.name == name for e in self._sessions))
            return f"{prefix}{name}".lower() not in taken and not is_held

        def has_a_place(name: str) -> bool:
            return self.records.is_free(name) and str(self.records.root / name) not in paths

        if exactly and not is_free(wish):
            raise HydraError(f"There is already a branch {prefix}{wish}. Choose another --name.")
        names = numbered(as_a_name(wish))
        name = wish if exactly else next(n for n in names if is_free(n) and has_a_place(f"{project}-{n}"))
        worktree = Worktree(
            path=str(self.records.root / next(filter(has_a_place, numbered(f"{project}-{name}")))),
            git_dir=checkout.git_dir,
            branch=prefix + name,
            session=wish,
            id=f"w-{secrets.token_hex(6)}",
            base=commit,
            into=into or origin,
            source=source,
            inner=checkout.inner,
            setup=settled.setup,
            run=run,
        )
        self.records.save(worktree)
        return worktree

    async def make(self, worktree: Worktree, settled: W) -> W:
        """Returns the options, moved into it. It takes up what a killed daemon had begun."""
        env = without_locators(settled.env or {})
        repository = Git.of(worktree.git_dir, env)
        if not worktree.ready:
            async with self.changing:
                if not await repository.tip(worktree.branch):
                    reason = ("--create-reflog", "-m", f"{removal.MADE_FOR}{worktree.id}")
                    ref = f"refs/heads/{worktree.branch}"
                    await repository.run("update-ref", *reason, ref, worktree.base or "", "")
                if worktree.path not in await repository.checkouts():
                    await check_out(worktree.git_dir, worktree.path, worktree.branch, env)
            await set_up(worktree, worktree.path, env, worktree.mark, self._config.current)
            if worktree.run:  # or the first commit would take what the set-up has left
                await files_of(worktree, env).call_litter(beyond=worktree.base)
            self.records.save(replace(worktree, ready=True))
        return replace(settled, cwd=directory_in(worktree.path, worktree.inner), env=env)

    async def take_back(self, worktree: Worktree) -> None:
        """One in which no agent has started."""
        if not self.users(worktree):
            with trio.CancelScope(shield=True):
                await self.release(worktree, force=True)

    async def clear_interrupted(self, still_wanted: Callable[[str], bool]) -> None:
        """Those that a daemon was making when it died, but for a run's. One may have been worked in."""
        for worktree in [each for each in self._interrupted if not (each.run and still_wanted(each.run))]:
            await end_check(worktree.mark, self._config.current)
            if kept := (await self.release(worktree, force=False)).kept:
                log.warning("Kept the unfinished worktree %s: %s", worktree.path, kept)

    # Finding

    def of(self, session: TrackedSession) -> Worktree | None:
        row = session.row
        return self.records.owned(row.worktree or row.cwd, row.worktree_id, row.created_at)

    def named(self, name: str) -> Worktree | None:
        """By its own name or, once it has no session, by that of the one that it was kept from."""
        ready = [each for each in self.records.all() if each.ready]
        found = [each for each in ready if each.name == name] or [
            each for each in ready if each.session == name and not self.users(each)
        ]
        if len(found) > 1:
            raise HydraError(f"{name} left several worktrees. Name one: {', '.join(e.name for e in found)}.")
        return found[0] if found else None

    def users(self, worktree: Worktree) -> list[TrackedSession]:
        """An ended session counts, since it can be respawned. The guest of a run that is over does not."""
        return [
            session
            for session in self._sessions
            if not (session.ended and session.row.guest)
            and (
                session.row.worktree == worktree.path or f"{session.row.cwd}/".startswith(f"{worktree.path}/")
            )
        ]

    # Removing

    async def release(
        self,
        worktree: Worktree,
        *,
        force: bool,
        session: str | None = None,
        despite: Collection[TrackedSession] = (),
        env: Mapping[str, str] | None = None,
    ) -> Release:
        """Removes it and its branch, unless a session uses it or, without `force`, it holds work.

        The sessions in `despite` do not count while they are ended.
        """
        outcome = partial(Release, worktree.name, worktree.path, worktree.branch, into=worktree.into)
        env = env or self._environment_for(worktree)
        async with self.changing:
            if (latest := self.records.holding(worktree.path)) is None or latest.id != worktree.id:
                return outcome(None)  # another request has removed it
            worktree = latest
            try:
                kept, in_use = await self._why_kept(
                    worktree, env, lambda e: e.ended and e in despite, force=force
                )
                if in_use:
                    return outcome(kept, in_use=True)
                if kept is None:
                    await removal.remove(worktree, env, force=force)
                    self.records.delete(worktree)
            except (GitError, OSError) as error:
                kept = str(error).rstrip(".")
            if kept:
                with suppress(HydraError):
                    self.records.save(replace(worktree, session=session or worktree.session, ready=True))
        return outcome(kept)

    async def foresee(self, worktree: Worktree, *, without: Collection[TrackedSession]) -> Fate:
        """What `release` would do once those sessions are gone."""
        env, in_use, ignored = self._environment_for(worktree), False, []
        try:
            kept, in_use = await self._why_kept(worktree, env, lambda each: each in without, force=False)
            ignored = await removal.ignored_in(worktree, env)
        except (GitError, OSError) as error:
            kept = str(error).rstrip(".")
        return Fate(
            worktree.name, worktree.path, worktree.branch, kept, in_use, worktree.into, ignored=ignored
        )

    async def _why_kept(
        self,
        worktree: Worktree,
        env: Mapping[str, str],
        is_leaving: Callable[[TrackedSession], bool],
        *,
        force: bool,
    ) -> tuple[str | None, bool]:
        """And whether it is in use. That is looked at last, since a session may come while git is asked."""
        work = None if force else await removal.work_in(worktree, env)
        users = [each.name for each in self.users(worktree) if not is_leaving(each)]
        return f"it is also used by {', '.join(users)}" if users else work, bool(users)

    def _environment_for(self, worktree: Worktree) -> Mapping[str, str]:
        return next((each.launch.env for each in self.users(worktree) if each.launch), os.environ)


def branch_prefix(branches: Collection[str]) -> str:
    """Where a branch is called `hydra`, git allows none below that name."""
    return "hydra-" if "hydra" in branches else "hydra/"


def files_of(worktree: Worktree, env: Mapping[str, str]) -> Files:
    return Files(Git.at_root(worktree.path, env), Litter(worktree.path, worktree.litter))


async def set_up(like: Worktree, path: str, env: Mapping[str, str], owner: str, config: Config) -> None:
    """Makes the new checkout at `path` able to run the tests."""
    await furnish(path, like.source, env)
    cwd = directory_in(path, like.inner)
    if like.setup:
        env = inheritable({**env, "HYDRA_REPOSITORY": like.source or like.git_dir})
        done = await run_check(like.setup, owner=owner, cwd=cwd, env=env, config=config)
        if not done.passed:
            raise SetUpFailed(done.result, last_lines(done.output, 20))


class SetUpFailed(HydraError):
    def __init__(self, result: str, output: str) -> None:
        super().__init__(f"--setup {result}, so nothing was started.\n{output}".rstrip())
        self.result, self.output = result, output


def check_options(options: WorktreeOptions) -> None:
    for flag, text in (("--base", options.base), ("--setup", options.setup)):
        if text is None:
            continue
        if not options.worktree:
            raise UsageError(f"{flag} is for a worktree. Add --worktree.")
        if not text.strip() or len(text) > _LONGEST_OPTION or "\0" in text or text != well_formed(text):
            raise UsageError(f"{flag} must be text of 1 to {_LONGEST_OPTION} characters.")


def directory_in(path: str, inner: str) -> str:
    directory = os.path.realpath(os.path.join(path, inner))
    if not (os.path.isdir(directory) and f"{directory}/".startswith(f"{path}/")):
        raise HydraError(f"{inner} is not in the commit that the worktree starts from. Check --cwd.")
    return directory


async def starting_point(git: Git, base: str | None) -> tuple[str, str | None]:
    """The commit, and the branch that the work is to land on if there is a plain choice."""
    commit, present = await git.commit(base or "HEAD"), await git.branch()
    if commit is None and base:
        raise HydraError(f"There is no commit {one_line(base, 80)!r} in {git.directory}. Check --base.")
    if commit is None:
        raise HydraError(f"{git.directory} has no commit yet, and a worktree starts from one. Commit first.")
    for branch in (base, (base or "").partition("/")[2]):  # `main`, or `origin/main`
        if branch and await git.tip(branch):
            return commit, branch
    is_behind = present and await git.commit("HEAD") and await git.contains("HEAD", commit)
    return commit, present if is_behind else None
