"""The real Unblocker and Tracker on a virtual clock. The test writes what the hooks would."""

import subprocess
import time
from itertools import count, pairwise

import msgspec
import pytest
import trio

from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.agents.profiles import BUILT_IN
from hydra_daemon.agents.reports import ActivityState
from hydra_daemon.base.config import Config
from hydra_daemon.host.processes import Process
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.messages.unblocking import Unblocker
from hydra_daemon.sessions.activity import ActivityTracker
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles
from hydra_shell.records import HookRecord, StartRecord
from support.hydra import PATIENCE, SLEEP

HOUR = 3600
STALL_AFTER = 60


class Fleet:
    """Stands in for the fleet, the settings, the watcher and the mailbox."""

    def __init__(self, root, nursery):
        self.current = Config(retry_delay=HOUR, dialog_after=100 * HOUR, stall_after=STALL_AFTER)
        self.store = Store(root / "hydra.db")
        self._root, self._hook_ids = root, count()
        self._nursery, self._mailbox = nursery, Mailbox(self.store)
        self._unblocker = Unblocker(self.store, self, None, self)
        self._posted, self._prompts = trio.open_memory_channel(100)
        self.mark = self._mailbox.mark

    def post(self, session, *message, **options):
        self._posted.send_nowait((session, trio.current_time()))
        return self._mailbox.post(session, *message, **options)

    def add(self, name):
        launch = LaunchSettings(
            profile=BUILT_IN["claude"],
            cwd=str(self._root),
            env={"CLAUDE_CONFIG_DIR": str(self._root / "claude")},
            conversation="",
            max_restarts=10,
            restart_delay=1,
        )
        row = SessionRow(name, name, "worker", name, "now")
        self.store.sessions.save(row, launch)
        session = TrackedSession(row, launch, SessionFiles(self._root / name), self.store)
        session.files.root.mkdir()
        session.files.of_life(0, "ready").touch()
        self._nursery.start_soon(self._unblocker.follow_session, session)
        return session

    def hook(self, session, event, error="", detail=""):
        record = HookRecord(1, 0, event, error, detail, next(self._hook_ids))
        session.files.of_life(0, "hook").write_bytes(msgspec.json.encode(record) + b"\n")

    def block(self, session, complaint="429"):
        self.hook(session, "StopFailure", "rate_limit", complaint)
        session.set_doing(ActivityState("blocked", complaint, "rate_limit"))

    async def next_prompt(self):
        """Whose it is, and when it came."""
        with trio.fail_after(24 * HOUR):
            return await self._prompts.receive()

    async def wait_after_blocking(self, session, complaint="429"):
        began = trio.current_time()
        self.block(session, complaint)
        return (await self.next_prompt())[1] - began

    def watch(self, path, on_change):
        pass

    def forget(self, path):
        pass


@pytest.fixture
async def fleet(tmp_path, nursery):
    return Fleet(tmp_path, nursery)


def about(seconds):
    """A wait is reckoned from the hook's file, so the real time that has passed since is taken off it."""
    return pytest.approx(seconds, abs=PATIENCE)


async def test_each_failure_in_a_row_waits_twice_as_long(fleet, autojump_clock):
    session = fleet.add("it")
    waits = [await fleet.wait_after_blocking(session) for _ in range(4)]
    assert waits == about([HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR])


async def test_a_stated_reset_time_is_waited_for(fleet, autojump_clock):
    complaint = f"usage limit reached|{int(time.time()) + 5 * HOUR}"
    assert await fleet.wait_after_blocking(fleet.add("it"), complaint) == about(5 * HOUR)


async def test_sessions_that_were_blocked_together_are_prompted_apart(fleet, autojump_clock):
    sessions = {fleet.add(name) for name in "abc"}
    for session in sessions:
        fleet.block(session)

    prompted = dict([await fleet.next_prompt() for _ in sessions])

    assert prompted.keys() == sessions
    assert [later - earlier for earlier, later in pairwise(prompted.values())] == pytest.approx(
        [HOUR / 10] * 2
    )


@pytest.fixture
def idle_process():
    with subprocess.Popen(SLEEP) as process:
        yield Process.find(process.pid)
        process.kill()


async def test_time_asleep_is_no_stall(fleet, idle_process, nursery, autojump_clock):
    session, agent = fleet.add("it"), idle_process
    session.ledger.take(StartRecord(1, 0, agent.pid, agent.born, round(agent.at * 1000), 0))
    fleet.hook(session, "UserPromptSubmit")
    nursery.start_soon(ActivityTracker(session, fleet, tmux=None, watcher=fleet).run)
    await trio.sleep(10)
    assert session.doing.activity == "working"

    autojump_clock.jump(HOUR)

    # With no deadline: the clock would jump to it while the tracker waits for a thread.
    await session.wakeup.until(lambda: session.doing.activity == "stalled")
    assert trio.current_time() - HOUR == pytest.approx(STALL_AFTER, abs=3)
