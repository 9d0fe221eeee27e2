"""Makes the commits that a landing adds to a branch. It moves no branch and touches no checkout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hydra_daemon.base.text import one_line, some_of
from hydra_daemon.changes.git import Git, GitError
from hydra_daemon.changes.hooks import Hooks, MessageRefused
from hydra_daemon.changes.spans import apply, apply_all
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.store.changes import Change, Span

Style = Literal["merge", "linear", "squash"]
"""`merge` keeps the commits as they are where it can, `linear` copies them, and `squash` makes one."""


class _Commit(NamedTuple):
    id: str
    parents: str
    name: str
    email: str
    date: str
    message: str


@dataclass(frozen=True, slots=True)
class LandingCommits:
    git: Git
    """This Git must have an identity to commit with."""
    hooks: Hooks
    change: Change
    name: str
    message: str | None
    """The message for a squash or merge commit. A squash falls back on the work's own if a hook refuses."""

    async def onto(self, tip: str, into: str, spans: Sequence[Span], style: Style) -> str:
        """Returns the commit that the branch is to move to, which is `tip` if the spans add nothing.

        As far as the style allows, it tries a fast-forward, a merge commit and a copy of each commit, in that
        order. The last resort is one squashed commit.
        """
        merged = await apply_all(self.git, spans, tip)
        if merged.conflicts:
            raise LandingRefused(f"{self.name} conflicts with {into} in {some_of(merged.conflicts)}.")
        if merged.tree == await self.git.tree(tip):
            return tip
        if style != "squash" and await self._brings_only_own_commits(tip, spans):
            if spans[0].base == tip:
                return spans[0].head
            if style == "merge" and (message := await self._merge_message(spans)):
                return await self.git.commit_tree(merged.tree, [tip, spans[0].head], message)
        if (
            style != "squash"
            and (copy := await self._copied(tip, spans))
            and await self.git.tree(copy) == merged.tree
        ):
            return copy
        return await self.git.commit_tree(
            merged.tree, [tip], await self.hooks.accepted(await self._messages(spans))
        )

    async def signed(self, tip: str, candidate: str) -> str:
        """Makes each new commit again with a signature, if the repository asks for that."""
        git = self.git
        can_sign = await git.is_set("merge.verifySignatures") and await git.succeeds(
            "config", "user.signingKey"
        )
        if not (can_sign or await git.is_set("commit.gpgSign")):
            return candidate
        copies: dict[str, str] = {}
        for each in await self._commits(Span(tip, candidate)):
            parents = [copies.get(parent, parent) for parent in each.parents.split()]
            try:
                copies[each.id] = await self._recommit(each, f"{each.id}^{{tree}}", parents, "--gpg-sign")
            except GitError as error:
                raise HydraError(
                    "The repository asks for signed commits, and signing failed, so nothing was changed."
                    f" Unlock your key in its agent, and land again. {error}"
                ) from None
        return copies.get(candidate, candidate)

    async def _brings_only_own_commits(self, tip: str, spans: Sequence[Span]) -> bool:
        """Returns whether a merge would bring in nothing but the work's own commits.

        It would bring more if the branch has dropped or squashed a commit that the work was built on.
        """
        if len(spans) > 1 or not (self.change.base and await self.git.contains(spans[0].head, spans[0].base)):
            return False
        bases = (spans[0].base, self.change.base, *self.change.updates)
        return not await self.git.run("rev-list", "-n1", *bases, f"^{tip}", "--")

    async def _copied(self, tip: str, spans: Sequence[Span]) -> str | None:
        """Copies the spans' commits onto `tip` one by one, as a rebase would, and returns the last copy.

        Returns None if the commits are not in one line, or one of them conflicts on its own.
        """
        for span in spans:
            base = span.base
            for each in await self._commits(span):
                if (
                    each.parents != base
                    or (merged := await apply(self.git, Span(base, each.id), tip)).conflicts
                ):
                    return None
                if merged.tree != await self.git.tree(tip):
                    tip = each.id if base == tip else await self._recommit(each, merged.tree, [tip])
                base = each.id
        return tip

    async def _merge_message(self, spans: Sequence[Span]) -> str | None:
        try:
            return await self.hooks.accepted([f"Merge {self.name}: {(await self._messages(spans))[0]}"])
        except MessageRefused:
            return None

    async def _messages(self, spans: Sequence[Span]) -> list[str]:
        """Returns the messages to try for a commit that stands for all the spans, best first."""
        commits = [each for span in spans for each in await self._commits(span) if " " not in each.parents]
        own = list(dict.fromkeys(each.message.strip() for each in commits))
        subjects = "\n".join(one_line(each.partition("\n")[0]) for each in own).replace("\n", "\n\n", 1)
        together = own if len(own) == 1 else [subjects, *own[::-1][:3]]
        return list(filter(None, (self.message, *together))) or [f"Land {self.name}"]

    async def _commits(self, span: Span) -> list[_Commit]:
        """Returns the span's commits, each after its parents."""
        form = ("--no-commit-header", "--date=raw", "--format=%H%x00%P%x00%an%x00%ae%x00%ad%x00%B%x00")
        words = await self.git.paths(
            "rev-list", "--reverse", "--topo-order", *form, span.head, f"^{span.base}", "--"
        )
        return [_Commit(words[n].strip(), *words[n + 1 : n + 6]) for n in range(0, len(words), 6)]

    async def _recommit(self, commit: _Commit, tree: str, parents: list[str], *flags: str) -> str:
        """Makes a commit with the author, date and message of another."""
        author = {
            "GIT_AUTHOR_NAME": commit.name,
            "GIT_AUTHOR_EMAIL": commit.email,
            "GIT_AUTHOR_DATE": f"@{commit.date}",
        }
        return await self.git.with_env(**author).commit_tree(tree, parents, commit.message, *flags)
