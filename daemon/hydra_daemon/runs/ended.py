"""What a person does with a run: shows its work and, once it has ended, lands or removes it."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from hydra_daemon.api.params import Diff, Land
from hydra_daemon.api.results import DiffResult, LandResult, ReleasedWorktree, Removal
from hydra_daemon.changes.results import Results
from hydra_daemon.changes.worktrees import Worktrees
from hydra_daemon.errors import HydraError, LandingRefused
from hydra_daemon.runs import views
from hydra_daemon.runs.record import Record, RefusedLanding
from hydra_daemon.runs.runs import Runs
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.changes import Change, Landing


@dataclass(frozen=True, slots=True)
class EndedRuns:
    runs: Runs
    fleet: Fleet
    worktrees: Worktrees
    results: Results

    async def diff(self, record: Record, params: Diff) -> DiffResult:
        head = None if record.state.untaken and not record.ended_at else record.state.commit
        return await self.results.diff(
            self.change_of(record), params, self.runs.environment_for(record, params.env), head
        )

    async def land(self, run_id: str, params: Land) -> LandResult:
        """Lands the run's work, and then removes its worktree unless that still holds something."""
        async with self.runs.ended(run_id) as record:
            name, state = views.name_or_id(record, self.fleet), record.state
            if state.outcome != "complete" and not (params.force or record.landed):
                raise HydraError(
                    f"The run {name} is {state.outcome}, not complete. Go on with it"
                    f" (`hydra continue {name}`), or land it as it is (`hydra land {name} --force`)."
                )
            env, params = self.runs.environment_for(record, params.env), replace(params, name=name)
            if state.commit is None:
                params = replace(params, check=params.check or state.plan.check)
                change = self.change_of(record)
                _, result = await self.results.land_as_it_stands(change, params, env, run=record.id)
                return result
            landing, moved = await self.merge(record, params, env)
            release = await self.release(record, force=False, env=env)
            return LandResult(
                name, landing.landed, moved, release, record.result.set_aside, views.notes(record)
            )

    async def merge(
        self, record: Record, params: Land, env: Mapping[str, str], *, is_attended: bool = True
    ) -> tuple[Landing, bool]:
        """Lands the run's commit, and removes nothing. Returns the landing, and whether the branch moved.

        It may be called only within `Runs.ended`. A refusal is noted on the run, for `hydra continue`.
        """
        change, name = self.change_of(record), params.name
        assert record.state.commit
        if not record.worktree and params.into in (None, record.branch):
            raise HydraError(
                f"The run {name} worked in {change.repository.root} itself, so its changes are there already."
                " Commit them there, or name another branch with --into."
            )
        params = replace(params, check=params.check or record.state.plan.check)
        try:
            return await self.results.land(
                change,
                record.state.commit,
                params,
                env,
                message=record.message,
                run=record.id,
                is_attended=is_attended,
            )
        except LandingRefused as error:
            into = params.into or change.target or ""
            self.runs.update_ended(
                record.id,
                "landing_refused",
                f"its landing on {into} was refused",
                refusal=RefusedLanding(into, str(error)),
            )
            remedy = f"`hydra continue {name}` merges {into} in, and has the agents mend this."
            raise LandingRefused(
                f"{error}\nNothing was changed. {remedy if record.worktree else ''}".rstrip()
            ) from None

    async def remove(self, run_id: str, *, force: bool) -> Removal:
        async with self.runs.ended(run_id) as record:
            name, sessions = views.name_or_id(record, self.fleet), self.sessions(record)
            if live := [each.name for each in sessions if not each.ended]:
                raise HydraError(
                    f"{live[0]}, of that run, is running. Stop it first: `hydra kill {live[0]}`."
                )
            env, change = self.runs.environment_for(record, None), self.worktrees.records.get(record.change)
            kept_refs = await self.worktrees.drop_refs(change, record.id, env, force=force) if change else []
            withdrawn = sum([await self.fleet.remove(each) for each in sessions if self.fleet.get(each.id)])
            release = await self.release(record, force=force, env=env)
            await self.runs.forget(record)
        return Removal(None, name, withdrawn, release, record.id, [each.name for each in sessions], kept_refs)

    async def release(
        self, record: Record, *, force: bool, env: Mapping[str, str], landed: str | None = None
    ) -> ReleasedWorktree | None:
        """Removes the worktree that was made for the run, if there is one, or says why it is kept."""
        if (change := self.worktrees.made_for(record.id, record.cwd)) is None:
            return None
        sessions = self.sessions(record)
        return await self.worktrees.release(
            change, force=force, name=record.name, despite=sessions, env=env, landed=landed
        )

    def change_of(self, record: Record) -> Change:
        if (change := self.worktrees.records.get(record.change)) is None:
            why = record.no_commit or "it has not started"
            raise HydraError(f"The run {views.name_or_id(record, self.fleet)} has no commit: {why}.")
        return change

    def sessions(self, record: Record) -> list[TrackedSession]:
        """Returns the sessions that were spawned for the run, and their children."""
        spawned = (each for each in self.fleet if each.row.run == record.id)
        return [each for session in spawned for each in self.fleet.family(session)]
