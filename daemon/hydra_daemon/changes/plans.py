"""A plan's branch, on which its tasks land.

It is a change too, from the user's branch and for that branch.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from hydra_daemon.api.params import Diff
from hydra_daemon.api.results import DiffResult
from hydra_daemon.base.text import counted, one_line
from hydra_daemon.changes import moving, removal, spans
from hydra_daemon.changes.git import Git, GitError
from hydra_daemon.changes.repository import (
    branch_prefix,
    follow_move,
    git_of,
    repository_at,
    require_branch,
    starting_point,
)
from hydra_daemon.changes.surroundings import on_foreign_commits
from hydra_daemon.errors import HydraError
from hydra_daemon.store.changes import Change, ChangeStore, Span, new_id

Environment = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class BranchWanted:
    """What a task's settings say of its plan's branch."""

    plan: str
    plan_name: str
    cwd: str
    into: str | None
    base: str | None


class PlanBranches:
    def __init__(self, records: ChangeStore) -> None:
        self.records = records
        self._changing = trio.Lock()

    # Opening

    async def choose(self, wanted: BranchWanted, env: Environment, *, anew: bool) -> Change | None:
        """Returns None outside git.

        It is chosen `anew` when a person starts a task: from the branch they are on.
        """
        async with self._changing:
            plan = await self._find(wanted, env, anew=anew)
            return (
                await self._caught_up(plan, env)
                if plan and anew and wanted.base in (None, plan.target)
                else plan
            )

    async def open(self, wanted: BranchWanted, env: Environment) -> Change | None:
        """Makes the branch, if it is not there."""
        async with self._changing:
            if (plan := await self._find(wanted, env, anew=False)) is None:
                return None
            git, branch = await git_of(plan, env), plan.branch or ""
            if (tip := await git.tip(branch)) and plan.ready:
                return plan
            follows = plan.target if plan.ready or wanted.base in (None, plan.target) else None
            start = tip or (follows and await git.tip(follows)) or plan.base or ""
            opened = self.records.update(plan, base=start, head=start, ready=True, notes=())
            if tip is None:
                reason = ("--create-reflog", "-m", f"hydra: for the task {wanted.plan_name}")
                await git.run("update-ref", *reason, f"refs/heads/{branch}", start, "")
            return replace(opened, repository=plan.repository)

    async def _find(self, wanted: BranchWanted, env: Environment, *, anew: bool) -> Change | None:
        """The change that it returns has the way to `cwd` as its repository's `inner`."""
        git, known = Git.at(wanted.cwd, env), self.records.plan_branches(wanted.plan)
        if (repository := await repository_at(git)) is None:
            return None
        if any(each.repository.git_dir != repository.git_dir for each in known):
            await follow_move(self.records, wanted.cwd, env)
            known = self.records.plan_branches(wanted.plan)
        branches = await git.branches()
        branch = wanted.into or branch_prefix(branches) + wanted.plan_name
        found = next(
            (e for e in known if (e.repository.git_dir, e.branch) == (repository.git_dir, branch)), None
        )
        if found and (found.ready or not anew):
            return replace(found, repository=replace(found.repository, inner=repository.inner))
        if not await git.succeeds("check-ref-format", f"refs/heads/{branch}") or branch == "HEAD":
            raise HydraError(f"{one_line(branch, 80)!r} is not the name of a branch. Check --into.")
        if not wanted.into and branch in branches:
            raise HydraError(
                f"There is already a branch {branch}, which is not this task's. Merge or delete it,"
                f" rename the task (`hydra task edit {wanted.plan_name} --name NEW`), or build on it"
                f" (`--into {branch}`)."
            )
        base, target = await starting_point(git, branch if branch in branches else wanted.base)
        plan = Change(
            version=1,
            id=found.id if found else new_id(),
            name=wanted.plan_name,
            repository=repository,
            base=base,
            branch=branch,
            target=target,
            plan=wanted.plan,
            named_by_user=bool(wanted.into),
            branch_existed=branch in branches,
        )
        return self.records.save(plan)

    async def _caught_up(self, plan: Change, env: Environment) -> Change:
        """While nothing has landed on it, it follows its target, so that a retry has any fix made there."""
        git = await git_of(plan, env)
        tip = await git.tip(plan.target) if plan.ready and plan.target and not plan.branch_existed else None
        if tip and plan.base and plan.branch and tip != plan.base:
            with suppress(HydraError):
                if await moving.move(git, plan.branch, plan.base, tip, plan.repository.root):
                    return replace(self.records.update(plan, base=tip, head=tip), repository=plan.repository)
        return plan

    # Discarding

    async def retire(self, plan: Change, landed: str, env: Environment) -> str:
        """Removes a branch all of which has landed, and says what became of it."""
        if await tip_of(plan, env) != landed:
            return f"Kept the branch {plan.branch}, which has moved meanwhile."
        return await self.discard(plan, env, force=True)

    async def discard(self, plan: Change, env: Environment, *, force: bool) -> str:
        git, branch = await git_of(plan, env), plan.branch or ""
        tip, kept = await require_branch(git, branch), f"Kept the branch {branch}"
        if branch in (await git.checkouts()).values():
            return f"{kept}, which is checked out."
        if not force and (count := await removal.count_unmerged(git, plan, {tip})):
            remedy = f"`git merge {branch}` takes them, and `git branch -D {branch}` discards them."
            return f"{kept}: it has {counted(count, 'unmerged commit')}. {remedy}"
        self.records.update(plan, head=tip)
        await git.run("update-ref", "-d", f"refs/heads/{branch}", tip)
        return f"Removed the branch {branch}."


async def tip_of(change: Change, env: Environment) -> str | None:
    return await (await git_of(change, env)).tip(change.branch or "")


async def start_of_task(plan: Change, earlier: Change | None, work: str | None, env: Environment) -> Change:
    """Returns how a task's new change begins: at the plan's tip, with the `work` of an earlier one."""
    git = await git_of(plan, env)
    tip = await require_branch(git, plan.branch or "")
    like = Change(
        version=1, id="", name="", repository=plan.repository, base=tip, head=tip, target=plan.branch
    )
    if earlier is None or not (work := work or await tip_of(earlier, env)) or not await git.commit(work):
        return like
    span = await spans.span_of(git, earlier, work)
    if await git.contains(work, tip) or (merged := await spans.apply(git, span, tip)).conflicts:
        return replace(like, base=span.base, head=work)  # A conflict comes back to it when it lands.
    message = await git.run("rev-list", "-n1", "--no-commit-header", "--format=%B", work, "--")
    return replace(
        like, head=await (await git.with_identity()).commit_tree(merged.tree, [work, tip], message)
    )


async def absent_from(plan: Change, commit: str, commits: Sequence[str], env: Environment) -> set[str]:
    """Returns those of `commits` that `commit` does not contain."""
    question = "".join(f"{each}\n" for each in (*commits, f"^{commit}"))
    listed = (
        await (await git_of(plan, env)).lines("rev-list", "--ignore-missing", "--stdin", stdin=question)
        if commits
        else ()
    )
    return set(commits).intersection(listed)


async def has_work(plan: Change, span: Span, commit: str, env: Environment) -> bool:
    """Whether applying the span to that commit would add nothing that is missing there."""
    git = await git_of(plan, env)
    merged = await spans.apply(git, span, commit)
    return bool(merged.conflicts) or merged.tree == await git.tree(commit)


async def show(
    plan: Change, parts: Sequence[Span], params: Diff, into: str | None, env: Environment
) -> DiffResult:
    git = await git_of(plan, env)
    if params.into:
        await require_branch(git, params.into)
    return await spans.show(git, plan, parts, params, into)


async def how_to_update(plan: Change, into: str, env: Environment) -> str | None:
    """Returns the commands that bring the branch up to date with `into`, unless it is so already."""
    git, branch = await git_of(plan, env), plan.branch or ""
    tip, head = await require_branch(git, into), await git.tip(branch)
    if head is None:
        return None
    [first, *_] = await spans.pending(git, plan, [Span(plan.base or head, head)], into, tip) or [
        Span(head, head)
    ]
    if first.base == tip:
        return None
    if await git.contains(tip, first.base):
        return f"git switch {branch} && git merge {into}"
    return (
        f"git rebase --onto {into} {first.base[:12]} {branch}"  # A merge would bring back what was rewritten.
    )


async def notes_on(plan: Change, env: Environment) -> list[str]:
    """Returns what a person should know of the branch before they land it."""
    with suppress(GitError):
        if tip := await tip_of(plan, env):
            return list(
                dict.fromkeys(
                    filter(None, (*plan.notes, await on_foreign_commits(await git_of(plan, env), plan, tip)))
                )
            )
    return []


async def cautions_on(plan: Change, check: str | None, env: Environment) -> list[str]:
    """Returns what a person should know before the night."""
    git, root, said = await git_of(plan, env), plan.repository.root, []
    if root and await Git.at_root(root, env).run("status", "--porcelain", "--untracked-files=no"):
        said.append(f"Your uncommitted changes in {root} are not in the agents' worktrees.")
    if root and f"{root}/" in f"{check}/":
        said.append(
            f"The check names {root}, so it may test your checkout and not the work. Use relative paths."
        )
    if plan.branch_existed and await git.is_set("commit.gpgSign"):
        said.append(f"The tasks' commits on {plan.branch} will not be signed, since only `hydra land` signs.")
    return said


async def has_directory(plan: Change, env: Environment) -> bool:
    """Whether a task's worktree would have the directory that it is to work in."""
    git, inner = await git_of(plan, env), plan.repository.inner
    start = await git.tip(plan.branch or "") or plan.base
    return not inner or bool(
        await git.run("rev-parse", "--quiet", "--verify", f"{start}:{inner}", fine=(0, 1))
    )


async def inner_of(plan: Change, cwd: str, env: Environment) -> str:
    """Returns the way to that directory from the root of the plan's repository, if it is in there."""
    with suppress(GitError):
        if (found := await repository_at(Git.at(cwd, env))) and found.git_dir == plan.repository.git_dir:
            return found.inner
    return plan.repository.inner
