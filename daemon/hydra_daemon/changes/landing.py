"""Lands a change on a branch: one at a time for each branch, exactly once or not at all.

    make the commits --> pass the gate --> move the branch, if it is still where it was
       ^                                       |
       +------------- it had moved ------------+

Only the last step changes anything of the user's, and git does it in one command. The commit that the
branch moves to, the *candidate*, is stored first. So after a crash, a new daemon can read from git whether
the branch moved. It then records the landing or forgets it, and never moves a branch itself.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.text import last_lines, one_line
from hydra_daemon.base.times import iso
from hydra_daemon.changes import moving, spans
from hydra_daemon.changes.environment import as_given
from hydra_daemon.changes.gate import Gate, Recipe
from hydra_daemon.changes.git import Git, GitError
from hydra_daemon.changes.history import LandingCommits, Style
from hydra_daemon.changes.hooks import Hooks, MessageRefused
from hydra_daemon.changes.repository import git_of, require_branch
from hydra_daemon.changes.surroundings import on_foreign_commits
from hydra_daemon.changes.worktree import Worktree
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.run_model import Landed
from hydra_daemon.store.changes import Change, Landing, Span
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

FLAKY = "The check is flaky: it has both passed and failed on the same files."

_MOST_TRIES = 5
_ORPHANED_GIT_TIMEOUT = 30.0


class BrokenTarget(HydraError):
    """The branch fails the check without the work, so the work's author cannot mend it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What to land, on which branch, and after which checks."""

    name: str
    spans: Sequence[Span]
    into: str
    recipes: Sequence[Recipe]
    style: Style
    message: str | None = None
    is_attended: bool = True
    """Whether a person is there. Only then are commits signed, since signing may need a passphrase."""
    run: str | None = None


class Lander:
    def __init__(
        self, store: Store, gate: Gate, config: LiveConfig, on_landed: Callable[[str, Landed], None]
    ) -> None:
        """`on_landed` is called with a run's id, in the transaction that stores a landing's end."""
        self._store = store
        self._gate = gate
        self._config = config
        self._on_landed = on_landed
        self._locks: defaultdict[object, trio.Lock] = defaultdict(trio.Lock)
        self._interrupted = store.changes.with_candidates()
        self.recovered = trio.Event()

    async def land(self, change: Change, request: Request, env: Mapping[str, str]) -> tuple[Landing, bool]:
        """Lands the spans. Returns where they landed, and whether the branch moved."""
        await self.recovered.wait()
        env = as_given(env)  # The hooks of the user's own checkout get the user's own environment.
        async with self._locks[change.repository.git_dir, request.into], self._locks[change.id]:
            for _ in range(_MOST_TRIES):
                if landed := await self._try(self._store.changes.get(change.id) or change, request, env):
                    return landed
        raise HydraError(
            f"{request.into} moved {_MOST_TRIES} times during the landing. Try again when it is quiet."
        )

    async def recover(self, env: Mapping[str, str]) -> None:
        """Records or forgets each landing that a killed daemon left unfinished."""
        await self._gate.recover(env)
        for change in self._interrupted:
            assert change.candidate
            try:
                if await _has_moved(await git_of(change, env), change.candidate):
                    self._finish(change, change.candidate)
                self._store.changes.update(change, candidate=None)
            except HydraError as error:
                log.error("Could not look into the interrupted landing of %s. %s", change.name, error)
        self.recovered.set()

    async def _try(
        self, change: Change, request: Request, env: Mapping[str, str]
    ) -> tuple[Landing, bool] | None:
        """Makes one attempt, and returns what `land` does, or None if the branch moved meanwhile."""
        git, into, source = await git_of(change, env), request.into, change.repository.root
        tip = await require_branch(git, into)
        if not (pending := await spans.pending(git, change, request.spans, into, tip)):
            # The branch has all of the work already.
            earlier = [
                each
                for each in change.landings
                if each.into == into and await spans.is_on_branch(git, each, into, tip)
            ]
            if earlier and request.run in (None, earlier[-1].run):
                return earlier[-1], False
            empty = Landing(tuple(request.spans), into, tip, tip, iso(), request.run)
            return self._finish(change, empty), False
        plan = self._store.changes.plan_on(change, into)
        foreign = await on_foreign_commits(git, plan, tip) if plan else None
        checkout = await moving.checkout_with(git, into, source)
        candidate = await self._make_candidate(git, change, request, pending, tip, env)
        if checkout:  # Files in the way are refused now, before a check that may take minutes.
            await moving.require_nothing_in_the_way(checkout, tip, candidate)
        for recipe in request.recipes if candidate != tip else ():
            await self._require_pass(change, request, recipe, candidate, tip, foreign, env)
        landing = Landing(tuple(request.spans), into, tip, candidate, iso(), request.run)
        with trio.CancelScope(shield=True):
            if plan and foreign:
                self._store.changes.add_note(plan, foreign)
            self._store.changes.update(change, candidate=landing)
            try:
                if candidate == tip or await moving.move(git, into, tip, candidate, source):
                    return self._finish(change, landing), candidate != tip
            except (GitError, moving.FilesInTheWay):
                self._store.changes.update(change, candidate=None)
                raise
        return None

    async def _make_candidate(
        self,
        git: Git,
        change: Change,
        request: Request,
        pending: list[Span],
        tip: str,
        env: Mapping[str, str],
    ) -> str:
        config, root = self._config.reload_quietly(), change.repository.root
        if (
            change.worktree
            and await (own := Worktree(change, self._store.changes, env, config)).git.is_there()
        ):
            hooks = await own.hooks()
        else:  # The user may be writing a message of their own in COMMIT_EDITMSG.
            place = Git.at_root(root, env) if root == git.directory else git
            hooks = Hooks(place, env, change.id, config, {}, f"HYDRA_MSG_{change.id}")
        history = LandingCommits(await git.with_identity(), hooks, change, request.name, request.message)
        try:
            candidate = await history.onto(tip, request.into, pending, request.style)
        except MessageRefused as error:
            if request.is_attended:
                raise HydraError(f"{error}\nNothing was changed. Give another with --message.") from None
            raise LandingRefused(f"{error}\nGive `advance` another `commit_message`.") from None
        finally:
            with trio.CancelScope(shield=True):
                await (await hooks.git.file(hooks.message_file)).unlink(missing_ok=True)
        return await history.signed(tip, candidate) if request.is_attended else candidate

    async def _require_pass(
        self,
        change: Change,
        request: Request,
        recipe: Recipe,
        candidate: str,
        tip: str,
        foreign: str | None,
        env: Mapping[str, str],
    ) -> None:
        """Raises unless the candidate passes the check.

        `foreign` describes commits that others made on a plan's branch. If there are any, the branch is also
        checked without the work, to learn whose fault the failure is.
        """
        done = await self._gate.check(change, candidate, recipe, env, may_skip=True)
        if done.flaky:
            self._store.changes.add_note(change, FLAKY)
        if done.passed:
            return
        check, output = f"The check `{one_line(recipe.check)}`", last_lines(done.output, 40) or "(no output)"
        if foreign and not (await self._gate.check(change, tip, recipe, env, may_skip=True)).passed:
            raise BrokenTarget(f"{foreign} {check} fails there without {request.name} too:\n{output}")
        raise LandingRefused(f"{check} {done.result} on {request.name} merged with {request.into}:\n{output}")

    def _finish(self, change: Change, landing: Landing) -> Landing:
        changes = self._store.changes
        with self._store.transaction():
            change = changes.update(change, candidate=None)
            changes.update(change, landings=(*change.landings, landing))
            if (plan := changes.plan_on(change, landing.into)) and landing.commit != landing.before:
                changes.update(plan, head=landing.commit)
            if landing.run:
                self._on_landed(landing.run, landing.landed)
        return landing


async def _has_moved(git: Git, landing: Landing) -> bool:
    """Returns whether the landing's commit reached its branch.

    A git that the killed daemon started may still be moving the branch, so its locks are waited for.
    """
    for path, branch in (await git.checkouts()).items():
        if branch == landing.into:
            with suppress(GitError):
                locks = ("index", f"refs/heads/{branch}")
                await Git.at_root(path, git.env).await_unlocked(*locks, within=_ORPHANED_GIT_TIMEOUT)
    tip = await git.tip(landing.into)
    return bool(tip and await git.commit(landing.commit) and await git.contains(tip, landing.commit))
