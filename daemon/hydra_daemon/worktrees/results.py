"""Showing and landing what is in a worktree that no run answers for."""

import os
from dataclasses import dataclass

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.api.params import Diff, Land
from hydra_daemon.api.results import Arrival, Changes
from hydra_daemon.base import wire
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.text import one_line, well_formed
from hydra_daemon.errors import HydraError
from hydra_daemon.host.git import Git, without_locators
from hydra_daemon.store.landings import Landing
from hydra_daemon.store.worktrees import Worktree
from hydra_daemon.worktrees.committing import CommitRefused, Shelves, Workbench
from hydra_daemon.worktrees.landing import Lander, require_branch
from hydra_daemon.worktrees.worktrees import Worktrees, files_of


@dataclass(frozen=True, slots=True)
class WorktreeResults:
    worktrees: Worktrees
    lander: Lander
    config: LiveConfig

    async def diff(self, worktree: Worktree, params: Diff) -> Changes:
        env = self._environment(worktree, params.env)
        repository, files = Git.of(worktree.git_dir, env), files_of(worktree, env)
        is_there = worktree.path in await repository.checkouts() and await files.git.is_there()
        head = (
            await files.git.commit("HEAD") if is_there else await require_branch(repository, worktree.branch)
        )
        origin = (worktree.into and await repository.tip(worktree.into)) or worktree.base or "HEAD"
        base = await repository.run("merge-base", origin, head or origin)
        work = await files.tree() if is_there else str(head)
        return await changes(params, worktree.git_dir, env, base, work, worktree.into)

    async def land(
        self, worktree: Worktree, params: Land, check: str | None = None, run: str | None = None
    ) -> Arrival:
        """`run` is one that has landed by this."""
        env, users = self._environment(worktree, params.env), self.worktrees.users(worktree)
        busy = [each.name for each in users if not each.ended and each.doing.activity == "working"]
        if busy and not params.force:
            raise HydraError(
                f"{busy[0]} is at work. Wait (`hydra wait {busy[0]} --for idle`), or give --force."
            )
        repository = Git.of(worktree.git_dir, env)
        into = await target_of(worktree, params, repository)
        tip, commit = await require_branch(repository, into), await self._commit(worktree, params.name, env)
        subjects = await repository.run(
            "log", "--reverse", "--no-merges", "--format=%s", f"{tip}..{commit}", "--"
        )
        landing = Landing(
            name=params.name,
            run=run,
            worktree=worktree,
            inner=worktree.inner,
            commit=commit,
            into=into,
            squash=params.squash,
            message=well_formed(subjects.replace("\n", "\n\n", 1)) or f"Land {worktree.branch}",
            check=params.check or check,
        )
        landed, moved = await self.lander.land(landing, env)
        release = await self.worktrees.release(worktree, force=False, despite=users, env=env)
        return Arrival(params.name, landed, moved, release, None)

    async def _commit(self, worktree: Worktree, name: str, env: dict[str, str]) -> str:
        files = files_of(worktree, env)
        if not await files.git.is_there():
            return await require_branch(Git.of(worktree.git_dir, env), worktree.branch)
        tip = await files.git.tip(worktree.branch)
        if tip and not await files.git.contains("HEAD", tip):
            raise HydraError(
                f"{worktree.path} has left the commits of {worktree.branch} behind, so it is not clear what"
                " to land. Switch back to that branch there, or merge it."
            )
        shelf = f"refs/hydra/{worktree.name}/set-aside"
        bench = Workbench(files, worktree.branch, Shelves(shelf, shelf), worktree.mark)
        prompts = (each.launch.prompt for each in self.worktrees.users(worktree) if each.launch)
        subject = (
            one_line(next(prompts, "").strip().partition("\n")[0], 72) or f"The work of {worktree.session}"
        )
        try:
            return await bench.commit(subject, self.config.reload_quietly())
        except CommitRefused as error:
            raise HydraError(
                f"The work of {name}, in {worktree.path}, cannot be committed. {error}"
            ) from None

    def _environment(self, worktree: Worktree, given: dict[str, str] | None) -> dict[str, str]:
        known = (each.launch.env for each in self.worktrees.users(worktree) if each.launch)
        return without_locators(inheritable(next(known, os.environ) if given is None else given))


async def target_of(worktree: Worktree, params: Land, repository: Git) -> str:
    present = await repository.branch()
    # Version 0.1 did not note where a worktree began.
    into = params.into or worktree.into or (None if worktree.id else present)
    if into is None:
        raise HydraError(f"{params.name} began on no branch. Name one, as in --into {present or 'main'}.")
    if into == worktree.branch:
        raise HydraError(f"{into} is the branch that the work is on. Name another with --into.")
    return into


async def changes(
    params: Diff, git_dir: str, env: dict[str, str], base: str | None, work: str, into: str | None
) -> Changes:
    """`work` is a commit or a tree."""
    git = Git.of(git_dir, env)
    base = base or await git.tree(None)
    stat = await git.run("diff-tree", "-r", "-M", "--stat=100,60,1000", base, work)
    patch = None if params.stat else await git.run("diff-tree", "-r", "-M", "--patch", base, work)
    is_long = patch is not None and len(patch) > wire.MAX_TEXT
    patch = patch and well_formed(f"{patch}\n"[: wire.MAX_TEXT])
    return Changes(params.name, git_dir, base, work, well_formed(stat), patch, is_long, into)
