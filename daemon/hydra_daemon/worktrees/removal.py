"""Whether a worktree holds work that exists nowhere else, and removing it with its branch."""

import shutil
from collections.abc import Mapping

import trio

from hydra_daemon.base.text import counted, some_of, well_formed
from hydra_daemon.host.git import Git
from hydra_daemon.store.worktrees import Worktree
from hydra_daemon.worktrees.litter import Litter
from hydra_daemon.worktrees.snapshots import Files

MADE_FOR = "hydra: made for "
"""With a worktree's id, the first entry in the reflog of its branch."""

_OWN_BRANCHES = "hydra/*"
_PATHS_FOLLOWED = 100
_COMMITS_TRIED = 200


async def work_in(worktree: Worktree, env: Mapping[str, str]) -> str | None:
    """As in "it has 2 uncommitted files"."""
    repository, files, submodules = Git.of(worktree.git_dir, env), 0, []
    tips = [await repository.tip(worktree.branch)] if await _owns_branch(repository, worktree) else []
    if await trio.Path(worktree.path).exists():
        git = Git.at_root(worktree.path, env)
        untracked = await git.paths("ls-files", "-z", "--others", "--exclude-standard")
        present = Files(git, Litter(worktree.path, worktree.litter))
        litter = set(untracked) - set(await present.untracked())
        files, submodules = len(set(await git.uncommitted()) - litter), await present.repositories_with_work()
        tips.append(await git.commit("HEAD"))  # the agent may have left its branch
    commits = await count_unmerged(repository, worktree, {tip for tip in tips if tip})
    work = [
        *([counted(files, "uncommitted file")] if files else ()),
        *([counted(commits, "unmerged commit")] if commits else ()),
        *([f"work in the submodule {some_of(submodules)}"] if submodules else ()),
    ]
    return f"it has {' and '.join(work)}" if work else None


async def ignored_in(worktree: Worktree, env: Mapping[str, str]) -> list[str]:
    """A folder stands for all that is in it."""
    if not await trio.Path(worktree.path).exists():
        return []
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return list(map(well_formed, await Git.at_root(worktree.path, env).paths(*listing)))


async def remove(worktree: Worktree, env: Mapping[str, str], *, force: bool) -> None:
    if await trio.Path(worktree.git_dir).exists():
        repository = Git.of(worktree.git_dir, env)
        await remove_checkout(repository, worktree.path)
        if await repository.tip(worktree.branch) and await _owns_branch(repository, worktree):
            await repository.run("branch", "--quiet", "-D", worktree.branch)
    if force and await trio.Path(worktree.path).exists():  # its repository no longer knows it
        await trio.to_thread.run_sync(shutil.rmtree, worktree.path)


async def remove_checkout(repository: Git, path: str) -> None:
    """Whatever is in it. A locked one is still refused."""
    if path in await repository.checkouts():
        await repository.run("worktree", "remove", "--force", path)


async def _owns_branch(repository: Git, worktree: Worktree) -> bool:
    """Not if it was deleted, and another was made under its name. A reflog that has expired tells nothing."""
    if not await repository.tip(worktree.branch):
        return False
    entries = await repository.run(
        "log", "--walk-reflogs", "--format=%gs", f"refs/heads/{worktree.branch}", "--"
    )
    first = entries.rpartition("\n")[2]
    if first.startswith(MADE_FOR):
        return first == f"{MADE_FOR}{worktree.id}"
    return not (worktree.id and first.startswith("branch: Created"))


async def count_unmerged(repository: Git, worktree: Worktree, tips: set[str]) -> int:
    """The commits of `tips` whose work no other branch holds. Hydra's own branches do not count."""
    patterns = (worktree.branch, _OWN_BRANCHES)
    others = [
        *(*(f"--exclude={pattern}" for pattern in patterns), "--branches"),
        *(*(f"--exclude=*/{pattern}" for pattern in patterns), "--remotes"),
    ]
    safe = [worktree.landed, None if await repository.branch() else "HEAD"]
    # A base on another of Hydra's branches is that branch's work, for as long as it is there.
    if worktree.into and worktree.into != worktree.branch:
        safe.append(f"refs/heads/{worktree.into}")
    elsewhere = [*others, *[found for each in safe if each and (found := await repository.commit(each))]]

    async def only_in(*commits: str) -> list[str]:
        return (await repository.run("rev-list", *commits, "--not", *elsewhere, "--")).split()

    open_tips = [
        tip for tip in tips if (own := await only_in(tip)) and not await _was_copied(repository, own, others)
    ]
    return len(await only_in(*open_tips)) if open_tips else 0


async def _was_copied(repository: Git, commits: list[str], branches: list[str]) -> bool:
    """By a squash or a rebase: somewhere there is a commit to which merging these would add nothing."""
    tip, start = commits[0], await repository.commit(f"{commits[-1]}^")
    paths = list(await repository.differences(await repository.tree(start), tip))[:_PATHS_FOLLOWED]
    if not paths:
        return False
    question = ("--literal-pathspecs", "rev-list", "--reverse", "--full-history", *branches, "--not", tip)
    for commit in (await repository.run(*question, "--", *paths)).split()[-_COMMITS_TRIED:]:
        # Before git 2.38 this fails, and the work is kept.
        merged = await repository.run("merge-tree", "--write-tree", commit, tip, fine=(0, 1, 128, 129))
        if merged == await repository.tree(commit):
            return True
    return False
