"""A machine made of nothing, for running the real Supervisor on trio's virtual clock."""

import os
from collections import defaultdict
from functools import partial

import trio

from hydra_daemon.agents.launch import LaunchSettings, Profile
from hydra_daemon.base.config import Config
from hydra_daemon.host.processes import Process
from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.pacing import Pacing
from hydra_daemon.sessions.panes import LaunchFailed
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.sessions.supervisor import Supervisor
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles
from hydra_shell.records import ExitRecord, StartRecord


def exit_record(life, cause, *, spent=0, next="leave", has_run=False):
    return ExitRecord(
        1, life, cause, None, "", False, started_at=0, at=0, spent=spent, next=next, has_run=has_run
    )


class Loop:
    def __init__(self):
        self.ended = trio.Event()

    def alive(self):
        return not self.ended.is_set()

    async def death(self):
        await self.ended.wait()


class Subject:
    """One session, its supervisor, and what has become of its pane."""

    def __init__(self, session, supervisor):
        self.session = session
        self.supervisor = supervisor
        self.pane = "gone"
        self.launches = []
        """The time, the life and the restarts spent."""
        self.clears = 0

    def bridge(self, connected):
        self.supervisor.tell(lc.BridgeChanged(connected))

    def record_exit(self, cause, **fields):
        ledger = self.session.ledger
        fields.setdefault("spent", ledger.starts[ledger.latest_life].spent)
        ledger.take(exit_record(ledger.latest_life, cause, **fields))

    def lose_loop(self, pane="dead"):
        self.pane = pane
        self.session.loop.ended.set()

    async def reaches(self, state):
        with trio.fail_after(3600):
            await self.session.wakeup.until(lambda: self.session.state == state)


class Machine:
    """Stands in for Panes, the recorder, the watcher and the settings. `takes` is how long a job lasts."""

    def __init__(self, root, nursery):
        self.current = Config()
        self.store = Store(root / "hydra.db")
        self.takes = defaultdict(float)
        self.faults = defaultdict(int)
        self.refuses_launches = None
        """The error that each launch meets."""
        self.ends = []
        self._root, self._nursery, self._subjects = root, nursery, {}
        self._supervisor = partial(
            Supervisor,
            on_end=lambda session: self.ends.append(session.state),
            store=self.store,
            pacing=Pacing(self.store.journal, nursery),
            **dict.fromkeys(("config", "panes", "exits", "watcher"), self),
        )

    async def start(self, *, bridge=True, **settings):
        name = f"job-{len(self._subjects)}"
        settings = {"max_restarts": 10, "restart_delay": 1, **settings}
        launch = LaunchSettings(
            profile=Profile(("x",), bridge=bridge), cwd="/", env={}, conversation="", **settings
        )
        row = SessionRow(name, name, "worker", "thread", "now")
        self.store.sessions.save(row, launch)
        session = TrackedSession(row, launch, SessionFiles(self._root / name), self.store)
        subject = self._subjects[name] = Subject(session, self._supervisor(session))
        subject.supervisor.tell(lc.Created())
        self._nursery.start_soon(subject.supervisor.run)
        if bridge:
            subject.bridge(True)
        await subject.reaches("running")
        return subject

    def events(self):
        return [event.kind for event in self.store.journal.after(0, 1000)]

    async def probe(self, session):
        seen = self._subjects[session.id].pane
        await self._job("look")
        return seen

    async def launch(self, session, launch, life, spent):
        subject = self._subjects[session.id]
        assert session.loop is None, "launched beside a loop that was not cleared"
        subject.launches.append((trio.current_time(), life, spent))
        await self._job("launch")
        if self.refuses_launches:
            raise LaunchFailed(self.refuses_launches)
        subject.pane = "alive"
        session.set_loop(Loop())
        agent = Process.find(os.getpid())  # any process that stays alive will do
        session.ledger.take(StartRecord(1, life, agent.pid, agent.born, round(agent.at * 1000), spent))
        return True

    async def clear(self, session, launch):
        subject = self._subjects[session.id]
        subject.clears += 1
        await self._job("clear")
        if session.loop:
            subject.lose_loop("gone" if subject.pane == "gone" else "dead")
        session.set_loop(None)
        if session.agent:
            subject.record_exit("lost" if session.row.wanted == "run" else "stopped")

    async def remove(self, session):
        await self._job("remove")
        self._subjects[session.id].pane = "gone"

    async def catch_up(self, session, **labels):
        await self._job("evidence")

    def record_failed_launch(self, session, life, spent, complaint):
        has_run = session.ledger.has_run(session.row.first_life)
        session.ledger.take(exit_record(life, "launch_failed", spent=spent, has_run=has_run))

    def revoke_launch(self, session):
        pass

    def forget(self, path):
        pass

    async def _job(self, name):
        await trio.sleep(self.takes[name])
        if self.faults[name]:
            self.faults[name] -= 1
            raise RuntimeError(f"a fault in {name}")
