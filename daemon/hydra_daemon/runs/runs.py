"""All runs: starting, finding and cancelling them."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.planning import Planner
from hydra_daemon.api.params import StartRun
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from hydra_daemon.run_model import Run, RunList
from hydra_daemon.runs import step as steps
from hydra_daemon.runs.record import Member, Record, brief, fit_to_send, load_record, transcript_path, view
from hydra_daemon.runs.request import plan_launches
from hydra_daemon.runs.runner import Runner
from hydra_daemon.runs.state import Plan
from hydra_daemon.sessions.fleet import Fleet, new_thread
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.store import Store
from hydra_shell.records import denials

_PAGE_BYTES = 1 << 20
_LARGEST_LISTING = 200 << 20


class Runs:
    def __init__(
        self,
        store: Store,
        transcripts: Path,
        fleet: Fleet,
        planner: Planner,
        runner: Callable[[Record], Runner],
        nursery: trio.Nursery,
    ) -> None:
        self._store = store
        self._transcripts = transcripts
        self._fleet = fleet
        self._planner = planner
        self._new_runner = runner
        self._nursery = nursery
        self._runners: dict[str, Runner] = {}

    def adopt_all(self) -> None:
        unmarked = []
        for record in map(self._load, self._store.runs.unfinished()):
            if record.ended_at:  # under version 0.1
                unmarked.append(brief(record))
            else:
                self._admit(self._new_runner(record))
        if unmarked:
            with self._store.transaction(durable=False):
                for each in unmarked:
                    self._store.runs.mark_ended(each)

    @property
    def under_way(self) -> bool:
        return bool(self._runners)

    async def plan_launches(
        self, plan: Plan, request: StartRun, base: LaunchSettings | None
    ) -> dict[str, LaunchSettings]:
        """What the request leaves open, spawned roles take from `base`."""
        owner = self._free_owner(request.owner) if request.owner is not None else None
        return await plan_launches(request, plan.protocol, owner, self._planner, base)

    def start(self, plan: Plan, request: StartRun, launches: dict[str, LaunchSettings]) -> Runner:
        """Joins the open transaction."""
        protocol = plan.protocol
        owner = self._free_owner(request.owner) if request.owner is not None else None
        run_id = f"r-{secrets.token_hex(4)}"
        thread = owner.row.thread_id if owner else new_thread()
        with self._store.transaction():
            text = f"{protocol.name}: {one_line(plan.topic)}"
            self._store.journal.add("run.started", text, run=run_id)
            seq = self._store.journal.latest()
            sessions = {protocol.owner: owner} if owner and protocol.owner else {}
            for role, launch in launches.items():
                name = self._fleet.free_name(f"{role}-{run_id[2:6]}")
                row = {"run": run_id, "thread_id": thread, "guest": role != protocol.owner}
                sessions[role] = self._fleet.create(launch, name, role, **row)
            lead = sessions.get(protocol.owner or "") or next(iter(sessions.values()))
            state, effects = steps.begin(plan)
            record = Record(
                id=run_id,
                seq=seq,
                state=state,
                members={role: _member(sessions[role], spawned=role in launches) for role in protocol.roles},
                given_owner=owner.id if owner else None,
                thread_id=thread,
                cwd=lead.row.cwd or request.cwd or next((each.cwd for each in launches.values()), "/"),
                check_env=_check_environment(request, lead) if plan.check else {},
                started_at=iso(),
                # An agent's own limits hold for a run that it starts.
                max_cost=request.max_cost or next((each.max_cost for each in launches.values()), None),
                max_tokens=request.max_tokens or next((each.max_tokens for each in launches.values()), None),
            )
            runner = self._new_runner(record)
            runner.begin(effects)
            self._store.on_commit(lambda: self._admit(runner))
        return runner

    def get(self, run_id: str) -> Run:
        return self._view(self._record(run_id))

    async def page(self, after: int, limit: int | None) -> list[Run]:
        """Oldest first. With a limit it may hold fewer, to fit a frame."""
        found: list[Run] = []
        size = 0
        for stored in self._store.runs.after(after):
            record = self._load(stored)
            size += max(len(stored), sum(len(turn.content) for turn in record.state.turns))
            if limit and found and (len(found) == limit or size > _PAGE_BYTES):
                break
            if found and size > _LARGEST_LISTING:
                raise HydraError(
                    "The runs are too large for one answer. Give a `limit`, and ask page by page."
                )
            found.append(self._view(record))
            await trio.lowlevel.checkpoint()
        return found

    def latest(self, before: int | None, limit: int) -> RunList:
        ended = self._store.runs.ended_before(2**62 if before is None else before, limit)
        records = (runner.record for runner in self._runners.values() if before is None)
        under_way = [brief(record) for record in records if not record.ended_at]
        first = ended[0].seq if ended else 0
        listed = sorted([*ended, *under_way], key=lambda each: each.seq)
        return RunList(listed, earlier=self._store.runs.count_ended_before(first), before=first)

    async def cancel(self, run_id: str) -> Run:
        """Returns once the run's sessions are stopped."""
        if (runner := self._runners.get(run_id)) is None:
            raise steps.Refused(steps.standing(self._record(run_id).state))
        runner.apply(steps.Cancelled("cancelled on request"))
        await runner.ended()
        return runner.view()

    async def cancel_all(self, reason: str) -> None:
        runners = list(self._runners.values())
        for runner in runners:
            if not runner.state.outcome:
                runner.apply(steps.Cancelled(reason))
        for runner in runners:
            await runner.ended()

    def part_of(self, session: TrackedSession) -> tuple[Runner, str]:
        """The run that the session is in, and its role there."""
        for runner in reversed(self._runners.values()):
            if role := runner.cast.role_of(session):
                return runner, role
        if session.row.run:
            raise steps.Refused(steps.standing(self._record(session.row.run).state))
        raise steps.Refused("You are in no run that is under way, so it is nobody's turn.")

    def _free_owner(self, name: str) -> TrackedSession:
        owner = self._fleet.find(name)
        if owner.ended or owner.row.wanted == "stop":
            raise HydraError(f"{owner.name} has ended. Bring it back with `hydra respawn {owner.name}`.")
        for runner in self._runners.values():
            # One that is winding up still has to stop the sessions that it spawned.
            free = runner.state.outcome and runner.record.id != owner.row.run
            if runner.record.thread_id == owner.row.thread_id and not free:
                raise HydraError(
                    f"The thread of {owner.name} already has a run."
                    f" Wait for it, or `hydra cancel {runner.record.id}`."
                )
        return owner

    def _record(self, run_id: str) -> Record:
        if (stored := self._store.runs.get(run_id)) is None:
            raise HydraError(f"There is no run {one_line(run_id, 80)!r}. See `hydra runs`.")
        return self._load(stored)

    def _load(self, stored: str) -> Record:
        return load_record(self._store.runs, stored)

    def _view(self, record: Record) -> Run:
        runner = self._runners.get(record.id)
        return runner.view() if runner else fit_to_send(view(record, self._transcripts))

    async def _forget_old_runs(self) -> None:
        with suppress(StoreError, OSError):  # the end of the next run comes back to it
            while run_id := self._store.runs.drop_one_too_many():
                await trio.Path(transcript_path(run_id, self._transcripts)).unlink(missing_ok=True)

    def _admit(self, runner: Runner) -> None:
        async def run() -> None:
            await runner.run()
            del self._runners[runner.record.id]
            await self._forget_old_runs()

        self._runners[runner.record.id] = runner
        self._nursery.start_soon(run, name=f"run {runner.record.id}")


def _member(session: TrackedSession, *, spawned: bool) -> Member:
    briefed = spawned and session.kind.keeps_instructions
    return Member(session.id, session.name, briefed, earlier_denials=len(denials(session.files)))


def _check_environment(request: StartRun, owner: TrackedSession) -> dict[str, str]:
    if request.env is not None:
        return inheritable(request.env)
    return owner.launch.env if owner.launch else inheritable(os.environ)
