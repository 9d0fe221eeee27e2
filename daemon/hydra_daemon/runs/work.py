"""A run's work in git: taking it as a commit, holding it to that commit, and saying what it came to.

In a worktree of Hydra's the commits are on its branch, and later changes are set aside. Anywhere else they
are snapshots under a ref, and nothing of the user's is changed.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from hydra_daemon.base.config import Config
from hydra_daemon.base.text import harmless, one_line, well_formed
from hydra_daemon.errors import HydraError
from hydra_daemon.host.checks import CheckResult, end_check, marked
from hydra_daemon.host.git import Git
from hydra_daemon.run_model import Lines
from hydra_daemon.runs.events import Tended
from hydra_daemon.runs.record import Record, Result
from hydra_daemon.worktrees.committing import Shelves, Workbench
from hydra_daemon.worktrees.litter import Litter
from hydra_daemon.worktrees.snapshots import Files

_MOST_LISTED = 200
_LONGEST_BODY = 4000


def ref_of(run_id: str, what: str) -> str:
    """`work`, `set-aside` or `leftovers`."""
    return f"refs/hydra/{run_id}/{what}"


def litter_path(run_id: str, folder: Path) -> Path:
    return folder / f"{run_id}.litter"


def commit_message(record: Record, body: str | None, prefix: str = "") -> str:
    subject = one_line(prefix + record.state.plan.topic.partition("\n")[0], 72)
    body = harmless(body or "").strip()
    body = body if len(body) <= _LONGEST_BODY else f"{body[:_LONGEST_BODY]}…"
    return "\n\n".join(part for part in (subject, body, f"Hydra-Run: {record.id}") if part)


class Work:
    def __init__(self, record: Record, folder: Path, config: Config) -> None:
        assert record.place
        self._record, self._config = record, config
        root, branch = record.place.root, record.place.own_branch
        litter = Path(f"{root}.litter") if branch else litter_path(record.id, folder)
        self.git = Git.at_root(root, marked(record.check_env, record.id))
        self.files = Files(self.git, Litter(root, litter))
        shelves = Shelves(ref_of(record.id, "set-aside"), ref_of(record.id, "leftovers"))
        self.bench = Workbench(self.files, branch, shelves, record.id) if branch else None

    async def tend(self) -> Tended:
        state = self._record.state
        await end_check(self._record.id, self._config)  # the git of a killed daemon
        try:
            if state.tending == "take":
                return Tended(await self.take(await self._message()))
            return await self._hold()
        except HydraError as error:
            return Tended(None, refusal=str(error))

    async def take(self, message: str) -> str:
        if self.bench:
            return await self.bench.commit(message, self._config, self._record.conflicted)
        return await self.snapshot(message)

    async def snapshot(self, message: str) -> str:
        commit = await self.files.snapshot(message, self._record.state.commit)
        await self.git.run("update-ref", ref_of(self._record.id, "work"), commit)
        return commit

    async def around(
        self, check: Callable[[], Awaitable[CheckResult]], is_anyone_working: Callable[[], bool]
    ) -> tuple[CheckResult, bool]:
        """Runs the check, and says whether the files were those of the commit throughout."""

        async def attempt() -> tuple[CheckResult, bool]:
            was_alone, done = not is_anyone_working(), await check()
            return done, await self._tidy(later_work, alone=was_alone and not is_anyone_working())

        later_work = []
        with suppress(HydraError):
            later_work = await self.files.untracked() if self._record.state.rechecking else []
        done, unchanged = await attempt()
        if self.bench and not unchanged:  # they have been put back, so try those themselves
            done, unchanged = await attempt()
        return done, unchanged

    async def _tidy(self, later_work: list[str], *, alone: bool) -> bool:
        """Returns whether the files were still the commit's. Only a check that ran `alone` leaves litter."""
        commit = self._record.state.commit
        assert commit
        with suppress(HydraError):
            if alone:
                await self.files.call_litter(beyond=commit, but_for=later_work)
            if self.bench:
                return not await self.bench.hold_to(commit, new_files_are_work=True)
            return not await self._changed_since(commit)
        return False

    async def conclude(self) -> Record:
        """Once its sessions are stopped. What could not be done is added to the reason."""
        record, state = self._record, self._record.state
        try:
            head, commit = await self.git.commit("HEAD"), await self._settle()
            is_new = self.bench and commit not in (head, state.commit) and not await self.git.under_way()
            record = replace(record, unfinished=commit if is_new else None)
            state = replace(state, commit=commit, untaken=False)
        except HydraError as error:
            trouble = f"the last changes in {self.git.directory} are not recorded: {error}"
            state = replace(state, reason=f"{state.reason}; {trouble}" if state.reason else trouble)
        record = replace(record, state=state)
        with suppress(HydraError):
            record = await self._described(record)
        return record

    async def _message(self) -> str:
        state = self._record.state
        report = next((turn.content for turn in state.turns if turn.turn == state.turn), None)
        if self.bench and await self.git.commit("MERGE_HEAD"):
            prefix = "Bring up to date: "
        elif state.failures and state.checks[-1].of == "check":
            prefix = "Make the check pass: "
        else:
            prefix = "Answer the review: " if state.findings else ""
        return commit_message(self._record, report, prefix)

    async def _hold(self) -> Tended:
        """A file that only a critic or the check added is no work."""
        state = self._record.state
        assert state.commit
        protocol = state.plan.protocol
        is_authors = protocol.is_closing(state.phase) and not protocol.roles[state.current.actor].read_only
        if self.bench:
            await self.bench.hold_to(state.commit, new_files_are_work=is_authors)
            return Tended(state.commit)
        changes = await self.git.differences(state.commit, await self.files.tree())
        if not is_authors:
            await self.files.call_litter(beyond=state.commit)
        drifted = any(is_authors or kind != "A" for kind in changes.values())
        return Tended(state.commit, drifted=drifted, littered=bool(changes))

    async def _settle(self) -> str | None:
        record, state = self._record, self._record.state
        if state.outcome != "complete" and (state.untaken or state.commit is None):
            body = f"The run ended ({state.outcome}) before this was checked: {state.reason}."
            message = commit_message(record, body, "Unfinished: ")
            return await (self.bench.keep_unfinished(message) if self.bench else self.snapshot(message))
        # An owner that outlives the run has been told the result, and may be at its next task.
        if state.commit and not record.given_owner:
            await self._hold()
        return state.commit

    async def _changed_since(self, commit: str) -> list[str]:
        return list(await self.git.differences(commit, await self.files.tree()))

    async def _described(self, record: Record) -> Record:
        git, commit = self.git, record.state.commit
        if not (commit and record.place):
            return record
        span = (await git.tree(record.base), commit)
        counts = [
            line.split()[:2]
            for line in await git.paths("diff-tree", "-r", "-z", "--no-renames", "--numstat", *span)
        ]
        added, removed = (sum(int(each[side]) for each in counts if each[side] != "-") for side in (0, 1))
        listing = ("rev-list", "--oneline", "--first-parent", f"--max-count={_MOST_LISTED}", commit)
        commits = await git.run(*listing, *([f"^{record.base}"] if record.base else ()), "--")
        set_aside = ref_of(record.id, "set-aside")
        changed = [] if self.bench else await self._changed_since(commit)
        result = Result(
            commits=tuple(one_line(line) for line in commits.split("\n") if line),
            lines=Lines(added, removed) if counts else None,
            set_aside=set_aside if await git.commit(set_aside) else None,
            changed_since=tuple(map(well_formed, changed[:_MOST_LISTED])),
            is_unchanged=await git.tree(commit) == record.place.first_tree,
        )
        diffstat = await git.run("diff-tree", "-r", "-M", f"--stat=100,60,{_MOST_LISTED}", *span)
        return replace(record, result=result, diffstat=well_formed(diffstat) or None)


async def drop_refs(record: Record, folder: Path, env: dict[str, str], *, force: bool) -> list[str]:
    """Of a run that is being forgotten. Returns those that are kept, which hold what exists nowhere else."""
    if record.place is None or not await trio.Path(record.place.git_dir).exists():
        return []
    repository, kept = Git.of(record.place.git_dir, env), []
    for what in ("work", "set-aside", "leftovers"):
        if commit := await repository.commit(ref := ref_of(record.id, what)):
            if force or await _exists_elsewhere(record, commit, folder, env):
                await repository.run("update-ref", "-d", ref)
            else:
                kept.append(ref)
    return kept


async def _exists_elsewhere(record: Record, commit: str, folder: Path, env: dict[str, str]) -> bool:
    """On a branch or, for a snapshot, as the very files of its checkout or of a commit there."""
    assert record.place
    repository = Git.of(record.place.git_dir, env)
    if not await repository.run("rev-list", "-n", "1", commit, "--not", "--branches", "--"):
        return True
    if record.commits_work:
        return False
    with suppress(HydraError):
        git = Git.at_root(record.place.root, env)
        trees = (await git.run("rev-list", "-n", "200", "--format=%T", "--branches")).split()
        files = Files(git, Litter(record.place.root, litter_path(record.id, folder)))
        return await git.tree(commit) in (*trees, await files.tree())
    return False
