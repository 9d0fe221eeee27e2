"""The branch on which the work beneath a top-level task lands, and the commit that a task starts from."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import msgspec
import trio
from msgspec.structs import replace

from hydra_daemon.base.text import one_line
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.host.git import Git, GitError
from hydra_daemon.store.database import dump, load
from hydra_daemon.store.landings import Landing
from hydra_daemon.store.tasks import TaskStore
from hydra_daemon.store.worktrees import Worktree
from hydra_daemon.tasks.graph import Graph
from hydra_daemon.tasks.node import Node
from hydra_daemon.worktrees import moving
from hydra_daemon.worktrees.checking_out import checkout_of
from hydra_daemon.worktrees.landing import Lander
from hydra_daemon.worktrees.worktrees import branch_prefix, starting_point

Environment = Mapping[str, str]


class CannotMerge(HydraError):
    pass


class Trunk(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    top: str
    git_dir: str
    branch: str
    is_own: bool
    """Hydra named it, and so may remove it."""
    is_new: bool
    """It was not there when the task was started."""
    origin: str | None
    """The branch that it is made from, and that `hydra land` takes it to."""
    start: str
    """The commit that it is made from, if there is no such branch."""
    source: str | None
    """The user's checkout."""
    inner: str
    """The way from there to the directory of the task that it is looked up for."""
    base: str | None = None
    """Where it stood when the first task began. It is stored before the branch is made."""

    def landing(
        self, name: str, commit: str, into: str, settings: Mapping[str, str], message: str
    ) -> Landing:
        like = Worktree("", self.git_dir, self.branch, name, source=self.source, inner=self.inner)
        return Landing(
            name=name,
            run=None,
            worktree=replace(like, setup=settings.get("setup")),
            inner=self.inner,
            commit=commit,
            into=into,
            message=message,
            check=settings.get("check"),
        )


class Trunks:
    def __init__(self, store: TaskStore, lander: Lander) -> None:
        self._store = store
        self._lander = lander
        self._changing = trio.Lock()

    def of(self, top: Node) -> list[Trunk]:
        """Those that have been used: several only if its tasks name other directories or branches."""
        return [each for each in self._known(top) if each.base]

    def forget(self, top: Node) -> None:
        self._store.drop_trunks(top.id)

    async def choose(self, graph: Graph, node: Node, env: Environment, *, anew: bool) -> Trunk | None:
        """None outside git. `anew` when a person starts the task: the branch they are on is the origin."""
        async with self._changing:
            trunk = await self._find(graph, node, env, anew=anew)
            return await self._caught_up(trunk, env) if trunk and anew else trunk

    async def open(self, graph: Graph, node: Node, env: Environment) -> tuple[Trunk, str] | None:
        """With its tip. It makes the branch if that is not there."""
        async with self._changing:
            if (trunk := await self._find(graph, node, env, anew=False)) is None:
                return None
            repository = Git.of(trunk.git_dir, env)
            if tip := await repository.tip(trunk.branch):
                return (trunk if trunk.base else self._saved(replace(trunk, base=tip))), tip
            tip = (trunk.origin and await repository.tip(trunk.origin)) or trunk.start
            trunk = self._saved(replace(trunk, base=tip))
            reason = ("--create-reflog", "-m", f"hydra: for the task {graph.top(node).name}")
            await repository.run("update-ref", *reason, f"refs/heads/{trunk.branch}", tip, "")
            return trunk, tip

    async def seen_from(self, trunk: Trunk, cwd: str, env: Environment) -> Trunk:
        """So that a check runs in that directory, if it is of the same repository."""
        with suppress(GitError):
            if (checkout := await checkout_of(Git.at(cwd, env))).git_dir == trunk.git_dir:
                return replace(trunk, inner=checkout.inner)
        return trunk

    async def lacking(
        self, graph: Graph, node: Node, trunk: Trunk, commit: str, env: Environment
    ) -> list[Node]:
        """The dependencies whose work `commit` does not have, the latest first."""
        leaves = {each.id: each for it in graph.dependencies(node) for each in graph.leaves(it)}.values()
        landed = [each for each in leaves if each.landed and each.site and each.site.git_dir == trunk.git_dir]
        return await self.absent_from(commit, landed[::-1], trunk, env)

    async def absent_from(
        self, commit: str, landed: list[Node], trunk: Trunk, env: Environment
    ) -> list[Node]:
        if not landed:
            return []
        repository = Git.of(trunk.git_dir, env)
        question = "".join(f"{each}\n" for each in (*map(_last_place, landed), f"^{commit}"))
        absent = set((await repository.run("rev-list", "--stdin", stdin=question)).split())
        return [
            e
            for e in landed
            if _last_place(e) in absent and not await _has_the_original(repository, commit, e)
        ]

    async def with_dependencies(
        self, graph: Graph, node: Node, trunk: Trunk, commit: str, env: Environment
    ) -> str:
        """That commit, or a merge of it with what has landed on other branches."""
        while lacking := await self.lacking(graph, node, trunk, commit, env):
            other = lacking[0]
            merge = trunk.landing(
                other.name, _last_place(other), trunk.branch, {}, f"{node.name} comes after it"
            )
            try:
                commit = await self._lander.merge_with(merge, commit, env)
            except LandingRefused as error:
                raise CannotMerge(
                    f"It comes after {other.name}, and {error} Merge {_last_place(other)[:12]} into"
                    f" {trunk.branch} by hand."
                ) from None
        return commit

    async def _find(self, graph: Graph, node: Node, env: Environment, *, anew: bool) -> Trunk | None:
        git, top = Git.at(graph.nearest(node, "cwd"), env), graph.top(node)
        try:
            checkout = await checkout_of(git)
        except GitError as error:
            if "not a git repository" in str(error):
                return None
            raise
        branches, into = await git.branches(), graph.nearest(node, "into")
        branch = into or branch_prefix(branches) + top.name
        for known in self._known(top):
            if (known.git_dir, known.branch) == (checkout.git_dir, branch) and (known.base or not anew):
                return replace(known, inner=checkout.inner)
        if not await git.succeeds("check-ref-format", f"refs/heads/{branch}") or branch == "HEAD":
            raise HydraError(f"{one_line(branch, 80)!r} is not the name of a branch. Check --into.")
        if not into and branch in branches:
            raise HydraError(
                f"There is already a branch {branch}, which is not this task's. Merge or delete it,"
                f" rename the task (`hydra task edit {top.name} --name NEW`), or build on it"
                f" (`--into {branch}`)."
            )
        is_new = branch not in branches
        start, origin = await starting_point(git, graph.settings(node).get("base") if is_new else branch)
        trunk = Trunk(
            top=top.id,
            git_dir=checkout.git_dir,
            branch=branch,
            is_own=not into,
            is_new=is_new,
            origin=origin,
            start=start,
            source=checkout.root,
            inner=checkout.inner,
        )
        return self._saved(trunk)

    async def _caught_up(self, trunk: Trunk, env: Environment) -> Trunk:
        """While nothing has landed on it, so that a retry has what was committed to mend the first try."""
        repository = Git.of(trunk.git_dir, env)
        tip = await repository.tip(trunk.origin) if trunk.is_new and trunk.origin and trunk.base else None
        if tip and trunk.base and tip != trunk.base and await repository.contains(tip, trunk.base):
            with suppress(HydraError):
                if await moving.move(repository, trunk.branch, trunk.base, tip, trunk.source):
                    return self._saved(replace(trunk, base=tip))
        return trunk

    def _known(self, top: Node) -> list[Trunk]:
        return [load(each, Trunk) for each in self._store.trunks(top.id)]

    def _saved(self, trunk: Trunk) -> Trunk:
        self._store.save_trunk(trunk.top, dump([trunk.git_dir, trunk.branch]), dump(trunk))
        return trunk


def _last_place(node: Node) -> str:
    """After `hydra land --squash`, the commit that the task landed as is on no branch."""
    landed = node.merged or node.landed
    assert landed
    return landed.commit


async def _has_the_original(repository: Git, commit: str, node: Node) -> bool:
    assert node.landed
    is_there = node.merged and await repository.commit(node.landed.commit)
    return bool(is_there) and await repository.contains(commit, node.landed.commit)
