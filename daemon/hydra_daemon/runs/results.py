"""Showing a run's result, landing it, and removing the run."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.api.params import Diff, Land
from hydra_daemon.api.results import Arrival, Changes, Release, Removal
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.host.git import Git, without_locators
from hydra_daemon.run_model import Landed
from hydra_daemon.runs import views
from hydra_daemon.runs.record import Record, Refusal
from hydra_daemon.runs.runs import Runs
from hydra_daemon.runs.work import Work, commit_message, drop_refs
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.landings import Landing
from hydra_daemon.store.worktrees import Worktree
from hydra_daemon.worktrees.landing import Lander
from hydra_daemon.worktrees.results import WorktreeResults, changes, target_of
from hydra_daemon.worktrees.worktrees import Worktrees


@dataclass(frozen=True, slots=True)
class RunResults:
    runs: Runs
    fleet: Fleet
    worktrees: Worktrees
    of_worktrees: WorktreeResults
    lander: Lander
    config: LiveConfig
    folder: Path

    async def diff(self, record: Record, params: Diff) -> Changes:
        if record.place is None:
            return await self.of_worktrees.diff(self._worktree_of_an_old_run(record), params)
        env, work = self.runs.environment_for(record, params.env), record.state.commit
        if work is None or (record.state.untaken and not record.ended_at):
            work = await Work(record, self.folder, self.config.current).files.tree()
        into = worktree.into if (worktree := self._worktree(record)) else None
        return await changes(params, record.place.git_dir, env, record.base, work, into)

    async def land(self, run_id: str, params: Land) -> Arrival:
        async with self.runs.ended(run_id) as record:
            name, state = views.handle(record, self.fleet), record.state
            if state.outcome != "complete" and not (params.force or record.landed):
                raise HydraError(
                    f"The run {name} is {state.outcome}, not complete. Go on with it"
                    f" (`hydra continue {name}`), or land it as it is (`hydra land {name} --force`)."
                )
            if record.place is None or state.commit is None:
                arrival = await self.of_worktrees.land(
                    self._worktree_of_an_old_run(record), params, state.plan.check
                )
                self.runs.note_landed(record.id, arrival.landed)
                return arrival
            env = without_locators(self.runs.environment_for(record, params.env))
            landed, moved = await self.merge(record, params, env)
            release = await self.release(record, force=False, env=env)
            return Arrival(name, landed, moved, release, record.result.set_aside)

    async def land_as_it_stands(self, run_id: str, params: Land) -> Arrival:
        """Its worktree, with what has been changed there since the run ended."""
        async with self.runs.ended(run_id) as record:
            if record.landed:
                return Arrival(params.name, record.landed, False, None, None)
            if worktree := self._worktree(record):
                return await self.of_worktrees.land(worktree, params, run=record.id)
        return await self.land(run_id, params)

    def change_set_up(self, record: Record, setup: str | None) -> None:
        """For the worktree in which its landing is checked."""
        if (worktree := self._worktree(record)) and worktree.setup != setup:
            self.worktrees.records.save(replace(worktree, setup=setup))

    async def passed_before(self, record: Record, env: dict[str, str]) -> bool:
        """Whether its check passes on the commit that it began from."""
        if not (record.base and (worktree := self._worktree(record))):
            return True
        landing = Landing(
            name=record.id,
            run=None,
            worktree=worktree,
            inner=worktree.inner,
            commit=record.base,
            into=worktree.into or "",
            check=record.state.plan.check,
        )
        return await self.lander.passes(landing, env)

    async def remove(self, run_id: str, *, force: bool) -> Removal:
        async with self.runs.ended(run_id) as record:
            name, sessions = views.handle(record, self.fleet), self.sessions(record)
            if live := [each.name for each in sessions if not each.ended]:
                raise HydraError(
                    f"{live[0]}, of that run, is running. Stop it first: `hydra kill {live[0]}`."
                )
            env = self.runs.environment_for(record, None)
            kept_refs = await drop_refs(record, self.folder, env, force=force)
            withdrawn = sum([await self.fleet.remove(each) for each in sessions if self.fleet.get(each.id)])
            release = await self.release(record, force=force, env=env)
            await self.runs.forget(record)
        return Removal(None, name, withdrawn, release, record.id, [each.name for each in sessions], kept_refs)

    async def merge(self, record: Record, params: Land, env: dict[str, str]) -> tuple[Landed, bool]:
        """The landing alone, with whether the branch moved. Only within `Runs.ended`."""
        place, state, name = record.place, record.state, views.handle(record, self.fleet)
        assert place and state.commit
        repository = Git.of(place.git_dir, env)
        if (earlier := record.landed) and params.into in (None, earlier.into):
            tip = await repository.tip(earlier.into)
            if tip and await repository.contains(tip, earlier.commit):
                return earlier, False
        if not place.own_branch and params.into in (None, record.branch):
            raise HydraError(
                f"The run {name} worked in {place.root} itself, so its changes are there already. Commit them"
                " there, or name another branch with --into."
            )
        worktree = self._worktree(record) if place.own_branch else None
        worktree = worktree or Worktree(
            "", place.git_dir, place.own_branch or "", name, id=record.id, source=place.root
        )
        has_passed = record.passed_commit and params.check in (None, state.plan.check)
        landing = Landing(
            name=name,
            run=record.id,
            worktree=worktree,
            inner=place.inner,
            commit=state.commit,
            into=await target_of(worktree, params, repository),
            squash=params.squash,
            message=commit_message(record, state.summary),
            check=params.check or state.plan.check,
            passed_tree=await repository.tree(record.passed_commit) if has_passed else None,
        )
        try:
            return await self.lander.land(landing, env)
        except LandingRefused as error:
            text = f"its landing on {landing.into} was refused"
            self.runs.revise(record.id, "landing_refused", text, refusal=Refusal(landing.into, str(error)))
            remedy = f"`hydra continue {name}` merges {landing.into} in, and has the agents mend this."
            raise LandingRefused(
                f"{error}\nNothing was changed. {remedy if place.own_branch else ''}".rstrip()
            ) from None

    async def release(self, record: Record, *, force: bool, env: dict[str, str]) -> Release | None:
        if (worktree := self.own_worktree(record)) is None:
            return None
        return await self.worktrees.release(
            worktree, force=force, session=record.name, despite=self.sessions(record), env=env
        )

    def own_worktree(self, record: Record) -> Worktree | None:
        """Only one that was made for the run. Version 0.1 did not note that, but named it so."""
        if (worktree := self._worktree(record)) is None:
            return None
        is_its_own = worktree.run == record.id or (
            not worktree.id
            and self.runs.look_up(worktree.branch.removeprefix("hydra/")) == record.id
            and not record.given_owner
        )
        return worktree if is_its_own else None

    def _worktree(self, record: Record) -> Worktree | None:
        return self.worktrees.records.owned(record.cwd, record.worktree_id, record.started_at)

    def _worktree_of_an_old_run(self, record: Record) -> Worktree:
        if record.version == 1 and (worktree := self._worktree(record)):
            return worktree
        why = record.no_commit or ("it has not started" if record.version > 1 else "an older Hydra ran it")
        raise HydraError(f"The run {views.handle(record, self.fleet)} has no commit: {why}.")

    def sessions(self, record: Record) -> list[TrackedSession]:
        """Those that were spawned for it, and their children."""
        spawned = (each for each in self.fleet if each.row.run == record.id)
        return [each for session in spawned for each in self.fleet.family(session)]
