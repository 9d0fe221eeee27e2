"""Landing a commit on a branch: one at a time for each branch, exactly once or not at all.

    merge in a private worktree --> set-up and check --> move the branch, if it is still where it was
       ^                                                       |
       +----------------------- it had moved ------------------+

Only the last step changes anything of the user's, and git does it in one command. The commit that it moves
to is stored first, so a new daemon can read from git whether it happened. It then finishes the landing or
forgets it, and never moves a branch itself.
"""

import logging
import secrets
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.text import did_you_mean, last_lines, one_line, some_of
from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.host.checks import end_check, marked, run_check
from hydra_daemon.host.git import Git, GitError
from hydra_daemon.run_model import Landed
from hydra_daemon.store.landings import Landing
from hydra_daemon.store.store import Store
from hydra_daemon.worktrees import moving
from hydra_daemon.worktrees.checking_out import check_out
from hydra_daemon.worktrees.snapshots import commit_tree
from hydra_daemon.worktrees.worktrees import SetUpFailed, Worktrees, directory_in, set_up

log = logging.getLogger(__name__)

_MOST_TRIES = 5
_TIME_FOR_AN_ORPHAN = 30.0


class Lander:
    def __init__(
        self,
        store: Store,
        folder: Path,
        worktrees: Worktrees,
        config: LiveConfig,
        on_landed: Callable[[str, Landed], None],
    ) -> None:
        """`on_landed` is called with a run's id, in the transaction that stores a landing's end."""
        self._store = store
        self._folder = folder.resolve()
        self._worktrees = worktrees
        self._config = config
        self._on_landed = on_landed
        self._turns: defaultdict[tuple[str, str], trio.Lock] = defaultdict(trio.Lock)
        self._interrupted = store.landings.all()
        self.recovered = trio.Event()

    async def land(self, request: Landing, env: Mapping[str, str]) -> tuple[Landed, bool]:
        """With whether the branch had to move."""
        await self.recovered.wait()
        async with self._turns[request.git_dir, request.into], self._stored(request, env) as landing:
            for _ in range(_MOST_TRIES):
                if landed := await self._try(landing, env):
                    return landed
        raise HydraError(
            f"{request.into} moved {_MOST_TRIES} times during the landing. Try again when it is quiet."
        )

    async def merge_with(self, request: Landing, other: str, env: Mapping[str, str]) -> str:
        """A commit with both as ancestors, which is not checked and is on no branch."""
        async with self._stored(request, env) as landing:
            merged = await self._merge(landing, other, env)
        if merged != other:
            return merged
        repository = Git.of(request.git_dir, env)
        return await commit_tree(
            repository, await repository.tree(other), [other, request.commit], request.message
        )

    async def passes(self, request: Landing, env: Mapping[str, str]) -> bool:
        """Whether its commit, as it is, passes the set-up and the check."""
        with suppress(LandingRefused):
            async with self._stored(request, env) as landing:
                await self._check(landing, landing.commit, env)
            return True
        return False

    @asynccontextmanager
    async def _stored(self, request: Landing, env: Mapping[str, str]) -> AsyncIterator[Landing]:
        """So that the next daemon clears up, if this one cannot."""
        landing = replace(request, id=f"l-{secrets.token_hex(6)}")
        self._store.landings.save(landing)
        try:
            yield landing
        finally:
            with trio.CancelScope(shield=True):
                await self._clear(landing, env)
                self._store.landings.delete(landing.id)

    async def recover(self, env: Mapping[str, str]) -> None:
        for landing in self._interrupted:
            try:
                await self._clear(landing, env)
                if landing.candidate and await _has_moved(landing, Git.of(landing.git_dir, env)):
                    self._finish(landing, landing.candidate)
                self._store.landings.delete(landing.id)
            except HydraError as error:
                log.error("Could not look into the interrupted landing of %s. %s", landing.name, error)
        self.recovered.set()

    async def _try(self, landing: Landing, env: Mapping[str, str]) -> tuple[Landed, bool] | None:
        repository, source = Git.of(landing.git_dir, env), landing.worktree.source
        tip = await require_branch(repository, landing.into)
        if await repository.contains(tip, landing.commit):
            return self._finish(landing, tip), False
        checkout = await moving.checkout_with(repository, landing.into, source)
        candidate = await self._merge(landing, tip, env)
        if checkout:  # before a check that may take minutes
            await moving.require_room(checkout, tip, candidate)
        if candidate != tip and landing.check and await repository.tree(candidate) != landing.passed_tree:
            await self._check(landing, candidate, env)
        await self._clear(landing, env)
        self._store.landings.save(replace(landing, candidate=candidate))
        with trio.CancelScope(shield=True):
            if candidate == tip or await moving.move(repository, landing.into, tip, candidate, source):
                return self._finish(landing, candidate), candidate != tip
        return None

    async def _merge(self, landing: Landing, tip: str, env: Mapping[str, str]) -> str:
        """The commit that the branch is to move to. It is `tip` for a squash that adds nothing."""
        repository = Git.of(landing.git_dir, env)
        if await repository.contains(landing.commit, tip):
            if not landing.squash:
                return landing.commit
            tree = await repository.tree(landing.commit)
        else:
            git = await (await self._private(landing, tip, env)).with_identity()
            await git.run("merge", "--quiet", "--no-ff", "--no-commit", landing.commit, fine=(0, 1))
            if conflicts := await git.conflicts():
                raise LandingRefused(f"{landing.name} conflicts with {landing.into} in {some_of(conflicts)}.")
            if not await git.commit("MERGE_HEAD"):
                raise GitError(f"git could not merge {landing.name} with {landing.into}.")
            tree = await git.run("write-tree")
        if tree == await repository.tree(tip):  # as after an earlier squash
            return tip
        if landing.squash:
            return await commit_tree(repository, tree, [tip], landing.message)
        return await commit_tree(
            repository, tree, [tip, landing.commit], f"Merge {landing.name}: {landing.message}"
        )

    async def _check(self, landing: Landing, candidate: str, env: Mapping[str, str]) -> None:
        assert landing.check
        await self._clear(landing, env)
        path, config = (await self._private(landing, candidate, env)).directory, self._config.reload_quietly()
        merged = f"on {landing.name} merged with {landing.into}"
        try:
            await set_up(landing.worktree, path, env, landing.id, config)
        except SetUpFailed as failure:
            raise LandingRefused(f"The set-up {failure.result} {merged}:\n{failure.output}") from None
        cwd = directory_in(path, landing.inner)
        done = await run_check(landing.check, owner=landing.id, cwd=cwd, env=env, config=config)
        if not done.passed:
            output = last_lines(done.output, 40) or "(no output)"
            raise LandingRefused(f"The check `{one_line(landing.check)}` {done.result} {merged}:\n{output}")

    async def _private(self, landing: Landing, commit: str, env: Mapping[str, str]) -> Git:
        path, env = str(self._folder / landing.id), marked(env, landing.id)
        async with self._worktrees.changing:
            await check_out(landing.git_dir, path, commit, env)
        return Git.at_root(path, env)

    async def _clear(self, landing: Landing, env: Mapping[str, str]) -> None:
        """Its private worktree, and whatever still runs there."""
        path = self._folder / landing.id
        await end_check(landing.id, self._config.current)
        async with self._worktrees.changing:
            with suppress(GitError):  # it may never have been made. Twice, since a half-made one is locked
                await Git.of(landing.git_dir, env).run("worktree", "remove", "--force", "--force", str(path))
        await trio.to_thread.run_sync(partial(shutil.rmtree, path, ignore_errors=True))

    def _finish(self, landing: Landing, commit: str) -> Landed:
        landed = Landed(landing.into, commit, iso())
        records, known = self._worktrees.records, landing.worktree
        if (worktree := records.holding(known.path)) and worktree.id == known.id:
            records.save(replace(worktree, landed=landing.commit))
        with self._store.transaction():
            if landing.run:
                self._on_landed(landing.run, landed)
            self._store.landings.delete(landing.id)
        return landed


async def require_branch(repository: Git, branch: str) -> str:
    """Returns its tip."""
    if "\0" not in branch and (tip := await repository.tip(branch)):
        return tip
    if await repository.branch() == branch:
        raise HydraError(f"The branch {branch} has no commit yet. Name another with --into.")
    hint = did_you_mean(branch, await repository.branches())
    raise HydraError(f"There is no branch {one_line(branch, 80)!r} to land on. Name one with --into.{hint}")


async def _has_moved(landing: Landing, repository: Git) -> bool:
    """The git of the killed daemon may still be at it."""
    assert landing.candidate
    for path, branch in (await repository.checkouts()).items():
        if branch == landing.into:
            with suppress(GitError):
                git, locks = Git.at_root(path, repository.env), ("index", f"refs/heads/{branch}")
                await git.await_unlocked(*locks, within=_TIME_FOR_AN_ORPHAN)
    tip = await repository.tip(landing.into)
    return tip is not None and await repository.contains(tip, landing.candidate)
