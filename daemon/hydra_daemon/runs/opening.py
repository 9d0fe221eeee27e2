"""What comes before a run's first turn, or before the first after `continue`: its place and its sessions."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.planning import Planner, in_conversation_of, require_resumable
from hydra_daemon.api.options import Options
from hydra_daemon.api.params import ContinueRun, StartRun
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.errors import HydraError
from hydra_daemon.host.git import Git, GitError
from hydra_daemon.runs import wording
from hydra_daemon.runs.cast import Cast
from hydra_daemon.runs.record import Baseline, Member, Place, Record
from hydra_daemon.runs.request import plan_launches
from hydra_daemon.runs.work import Work, commit_message
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.worktrees import Worktree
from hydra_daemon.worktrees.checking_out import checkout_of
from hydra_daemon.worktrees.committing import CommitRefused
from hydra_daemon.worktrees.landing import require_branch
from hydra_daemon.worktrees.worktrees import Worktrees
from hydra_shell.records import denials

Launches = dict[str, LaunchSettings]
"""By role."""


@dataclass(frozen=True, slots=True)
class Opener:
    fleet: Fleet
    planner: Planner
    worktrees: Worktrees
    config: LiveConfig
    folder: Path

    async def prepare(
        self, record: Record, request: StartRun, base: LaunchSettings | None = None
    ) -> tuple[Record, Launches]:
        """All that takes time. What the request leaves open, spawned roles take from `base`."""
        if request.worktree:
            if (worktree := self.worktree_of(record)) is None:
                raise HydraError("Its worktree was removed before it was set up.")
            request = await self.worktrees.make(worktree, request)
        owner, plan = self.fleet.get(record.given_owner), record.state.plan
        launches = await plan_launches(request, plan, owner, self.planner, base, assignment=record.assignment)
        launch = launches.get(plan.protocol.owner or "") or next(iter(launches.values()), None)
        in_a_role = owner is not None and plan.protocol.owner is not None
        cwd = (owner.row.cwd if owner and in_a_role else launch and launch.cwd) or request.cwd
        record = replace(
            record,
            cwd=cwd or (launch.cwd if launch else "/"),
            check_env=environment(request.env, owner.launch if owner and in_a_role else launch),
            # An agent's own limits hold for a run that it starts.
            max_cost=request.max_cost or next((each.max_cost for each in launches.values()), None),
            max_tokens=request.max_tokens or next((each.max_tokens for each in launches.values()), None),
        )
        return await self.survey(record, plan.protocol.start), launches

    def staff(self, record: Record, launches: Launches, *, named: bool) -> Record:
        """Creates its sessions, in the open transaction."""
        protocol, owner = record.state.plan.protocol, self.fleet.get(record.given_owner)
        sessions = {protocol.owner: owner} if owner and protocol.owner else {}
        sessions |= {role: self._create(record, role, launch, named) for role, launch in launches.items()}
        members = {role: _member(sessions[role], spawned=role in launches) for role in protocol.roles}
        return replace(record, members=members, request=None)

    def check_restaffing(self, record: Record, launches: Launches) -> None:
        """Raises if its sessions could not take these settings in the conversations that they have."""
        for role, member in record.members.items():
            if role in launches and (session := self.fleet.get(member.session_id)):
                require_resumable(session.require_launch(), launches[role])

    def restaff(self, record: Record, launches: Launches, *, afresh: bool) -> Record:
        """In the open transaction: respawns its sessions with new settings, and replaces any that is gone."""
        members = dict(record.members)
        for role, launch in launches.items():
            if (session := self.fleet.get(members[role].session_id)) is None:
                members[role] = _member(self._create(record, role, launch, named=True), spawned=True)
            elif (earlier := session.require_launch()).profile.kind == launch.profile.kind and not afresh:
                self.fleet.respawn(session, in_conversation_of(earlier, launch), fresh=False)
            else:
                self.fleet.respawn(session, launch, fresh=True)
                members[role] = replace(members[role], briefed=session.kind.keeps_instructions)
        if record.baseline:
            # What a session that is gone had spent still counts.
            present = Cast(lambda: members, self.fleet).with_spending(record)
            baseline = replace(
                record.baseline,
                cost_usd=record.baseline.cost_usd - max(0, (record.cost_usd or 0) - (present.cost_usd or 0)),
                tokens=record.baseline.tokens - max(0, (record.tokens or 0) - (present.tokens or 0)),
            )
            record = replace(record, baseline=baseline)
        return replace(record, members=members)

    def _create(self, record: Record, role: str, launch: LaunchSettings, named: bool) -> TrackedSession:
        name = self.fleet.free_name(f"{record.name}-{role}" if named else f"{role}-{record.id[2:6]}")
        row = {"run": record.id, "task": record.task, "thread_id": record.thread_id}
        return self.fleet.create(launch, name, role, guest=role != record.state.plan.protocol.owner, **row)

    def worktree_of(self, record: Record) -> Worktree | None:
        return self.worktrees.records.owned(record.cwd, record.worktree_id, record.started_at)

    async def survey(self, record: Record, first_phase: str | None) -> Record:
        """Finds its place in git. With the phase that comes first, it takes the work as it stands."""
        git = Git.at(record.cwd, record.check_env)
        record = replace(record, version=2, baseline=record.baseline or await self._baseline(record))
        try:
            checkout = await checkout_of(git)
        except GitError as error:
            is_outside = "not a git repository" in str(error)
            return _without_commit(record, "it works outside a git repository" if is_outside else str(error))
        if checkout.root is None:
            return _without_commit(record, "it works in a bare repository")
        worktree = self.worktrees.records.holding(checkout.root)
        if record.place is None:
            own = (
                worktree.branch if worktree and self._may_commit_in(worktree, checkout.root, record) else None
            )
            place = Place(checkout.root, checkout.git_dir, checkout.inner, own)
            record = replace(
                record, place=place, worktree_id=worktree.id if worktree else None, no_commit=None
            )
        assert record.place and record.baseline
        work = Work(record, self.folder, self.config.current)
        try:
            head, commit = await git.commit("HEAD"), await self._first_commit(record, work, first_phase)
        except CommitRefused as error:
            raise HydraError(
                f"The work in {checkout.root} cannot be committed for its review. {error}"
            ) from None
        except GitError as error:
            if record.commits_work:
                raise
            return _without_commit(record, str(error))
        place = replace(record.place, first_tree=record.place.first_tree or await git.tree(commit or head))
        return replace(
            record,
            place=place,
            state=replace(record.state, tracks_work=True, commit=commit),
            baseline=record.baseline if record.state.turn else replace(record.baseline, commit=head),
            branch=place.own_branch or await git.branch(),
        )

    async def plan_return(self, record: Record, wish: ContinueRun) -> dict[TrackedSession, LaunchSettings]:
        """For each of an ended run's sessions that has to be respawned."""
        options = Options(env=wish.env, max_cost=wish.max_cost, max_tokens=wish.max_tokens)
        launches = {}
        for role, member in record.members.items():
            if (session := self.fleet.get(member.session_id)) is None:
                start = f" with --worktree --base {record.branch}" if record.commits_work else ""
                raise HydraError(f"The {role}, {member.name}, was removed. Start a new run{start}.")
            if session.ended and session.id != record.given_owner:
                launches[session] = await self.planner.plan(options, session.require_launch(), fresh=False)
        return launches

    async def reopen(self, record: Record, catch_up: str | None = None) -> tuple[Record, str | None]:
        """Merges in `catch_up`, or a refused landing's target. Returns what to tell the author."""
        bench = Work(record, self.folder, self.config.current).bench if record.place else None
        if bench and (worktree := self.worktree_of(record)) and (others := self._outsiders(worktree, record)):
            raise HydraError(
                f"{others[0].name} is running in its worktree. First `hydra kill {others[0].name}`."
            )
        if not (bench and record.baseline):
            return record, None
        git, refusal = bench.files.git, record.refusal
        tip = catch_up or (await require_branch(git, refusal.into) if refusal else None)
        if tip is None:
            if record.unfinished:
                await bench.reopen(record.unfinished)
            return record, None
        if not await git.under_way():
            await bench.keep_unfinished(commit_message(record, None, "Changes made by hand: "))
        conflicts = await bench.bring_in(tip)
        baseline = replace(record.baseline, commit=await git.commit("MERGE_HEAD") or tip)
        record = replace(record, baseline=baseline, conflicted=tuple(conflicts))
        return record, wording.about_a_merge(refusal, conflicts)

    async def is_changed(self, record: Record) -> bool:
        """Whether somebody has changed an ended run's worktree since its commit."""
        if not record.commits_work:
            return False
        work = Work(record, self.folder, self.config.current)
        return await work.files.tree() != await work.git.tree(record.state.commit)

    async def keep_changes_by_hand(self, record: Record) -> None:
        """On its branch, for a run that is to take its place."""
        bench = Work(record, self.folder, self.config.current).bench if record.place else None
        if bench and self.worktree_of(record) and await bench.files.git.is_there():
            await bench.keep_unfinished(commit_message(record, None, "Changes made by hand: "))

    async def _first_commit(self, record: Record, work: Work, phase: str | None) -> str | None:
        if phase is None:  # a run of version 0.1, in mid-turn: the end of that turn takes the work
            return None
        if record.commits_work and record.state.plan.protocol.edits(phase):
            return await work.git.commit("HEAD")
        return await work.take(commit_message(record, None, "For review: "))

    def _may_commit_in(self, worktree: Worktree, root: str, record: Record) -> bool:
        """Not for a run that only looks, nor under the feet of an agent that has no part in it."""
        edits = record.state.plan.protocol.working_phase is not None
        return root == worktree.path and edits and not self._outsiders(worktree, record)

    def _outsiders(self, worktree: Worktree, record: Record) -> list[TrackedSession]:
        ids = (record.given_owner, *(member.session_id for member in record.members.values()))
        cast = [
            each for member in filter(None, map(self.fleet.get, ids)) for each in self.fleet.family(member)
        ]
        return [each for each in self.worktrees.users(worktree) if not each.ended and each not in cast]

    async def _baseline(self, record: Record) -> Baseline:
        owner = self.fleet.get(record.given_owner)
        if owner:
            await owner.read_transcript()
        family = self.fleet.family(owner) if owner else []
        return Baseline(None, sum(each.tokens for each in family), sum(e.row.cost_usd or 0 for e in family))


def environment(given: dict[str, str] | None, launch: LaunchSettings | None) -> dict[str, str]:
    """For the check and for git: the caller's, or else an agent's, or else the daemon's."""
    if given is not None:
        return inheritable(given)
    return launch.env if launch else inheritable(os.environ)


def _without_commit(record: Record, why: str) -> Record:
    state = replace(record.state, tracks_work=False, commit=None)
    return replace(record, place=None, no_commit=why.rstrip("."), state=state)


def _member(session: TrackedSession, *, spawned: bool) -> Member:
    briefed = spawned and session.kind.keeps_instructions
    return Member(session.id, session.name, briefed, earlier_denials=len(denials(session.files)))
