"""The state directory is on a real filesystem of 8 MiB, in a mount namespace that needs no root."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError
from support.hydra import Hydra, alive, assert_no_fault_in, eventually
from support.needs import missing
from support.repository import as_it_stands, make_repository

pytestmark = pytest.mark.slow

FULL = "disk is full|No space left|free space"


class OnSmallDisk(Hydra):
    """The daemon and its agents live in the namespace. The test reaches in through /proc."""

    def mount(self):
        self.disk = self.root / "disk"
        self.disk.mkdir()
        script = 'mount -t tmpfs -o size=8m tmpfs "$0/disk" && echo mounted && exec cat'
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = subprocess.Popen(["unshare", "-rm", "sh", "-c", script, self.root], text=True, **pipes)
        self._background.append(holder)
        if not holder.stdout.readline():
            pytest.skip(f"cannot make a mount namespace: {holder.stderr.read()}")
        self.enter = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(holder.pid)]
        self.state = StateDir(f"/proc/{holder.pid}/root{self.disk}/state")
        self.ballast = self.state.root.with_name("ballast")
        self.env.update(HYDRA_STATE_DIR=str(self.disk / "state"), HYDRA_HEALTH_INTERVAL="200ms")

    def cli(self, *arguments, code=0):
        command = [*self.enter, sys.executable, "-m", "hydra_daemon", *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert code in (None, done.returncode), done.stderr
        return done

    def fill(self):
        with self.ballast.open("ab", buffering=0) as file, pytest.raises(OSError) as refusal:
            for _ in range(100):
                file.write(bytes(1 << 20))
        assert refusal.value.errno == errno.ENOSPC

    def fill_database_too(self, session):
        """Its log may have room left in it. Returns the messages that were acknowledged until then."""
        self.fill()
        acknowledged = []
        with pytest.raises(HydraError, match=FULL):
            for number in itertools.count():
                self.request("deliver", session=session, message=f"message {number}")
                acknowledged.append(f"message {number}")
        return acknowledged

    def free(self):
        self.ballast.unlink()


@pytest.fixture
def hydra():
    if not shutil.which("unshare"):
        pytest.skip(missing("Linux's unshare", "util-linux"))
    with OnSmallDisk() as instance:
        instance.mount()
        yield instance
        assert_no_fault_in(instance.log())  # the disk goes before `Hydra` can look


def texts_seen(hydra, name):
    return list(dict.fromkeys(entry["content"] for entry in hydra.agent_log(name) if "content" in entry))


def starts(hydra, name):
    return [entry["pid"] for entry in hydra.agent_log(name) if entry["type"] == "start"]


def assert_plain_refusal(done):
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) <= 2
    assert any(words in done.stderr for words in FULL.split("|")), done.stderr


def test_message_is_refused_and_the_acknowledged_ones_arrive(hydra):
    agent = hydra.agent("a", "--acks")
    hydra.request("deliver", session="a", message="before")
    acknowledged = hydra.fill_database_too("a")
    assert_plain_refusal(hydra.cli("send", "a", "refused", code=1))
    hydra.kill_daemon()
    hydra.free()
    hydra.up()
    hydra.request("deliver", session="a", message="after", wait=True)
    assert texts_seen(hydra, "a") == ["before", *acknowledged, "after"]
    assert starts(hydra, "a") == [agent["pid"]]


def test_daemon_goes_on_by_itself_once_there_is_room(hydra):
    agent = hydra.agent("a", "--acks")
    acknowledged = hydra.fill_database_too("a")
    assert hydra.json("status", "a")["pid"] == agent["pid"]
    hydra.free()
    hydra.request("deliver", session="a", message="after", wait=True, timeout=60)
    assert texts_seen(hydra, "a") == [*acknowledged, "after"]


def test_spawn_and_respawn_are_refused_and_harm_nothing(hydra):
    agent = hydra.agent("a")
    hydra.fill_database_too("a")
    assert_plain_refusal(hydra.cli("exec", "--name", "b", "--", "sleep", "1000", code=1))
    assert_plain_refusal(hydra.cli("respawn", "a", "--fresh", code=1))
    hydra.free()
    (session,) = hydra.request("list", ended=True)
    assert (session["pid"], session["conversationId"]) == (agent["pid"], agent["conversationId"])
    assert alive(agent["pid"])


def test_agent_can_still_be_killed_and_stays_so_under_a_new_daemon(hydra):
    agent = hydra.agent("a")
    hydra.fill_database_too("a")
    assert hydra.json("kill", "a")["state"] == "stopped"
    assert not alive(agent["pid"])
    hydra.kill_daemon()
    hydra.free()
    hydra.up()
    hydra.until("a", state="stopped")
    assert (hydra.causes("a"), starts(hydra, "a")) == (["stopped"], [agent["pid"]])


def crash_with_no_room_for_a_record(hydra):
    agent = hydra.agent("a", "--ignore-hup")
    hydra.fill_database_too("a")
    with suppress(OSError), (hydra.files("a") / "ledger").open("ab", buffering=0) as ledger:
        while ledger.write(b"\n"):  # the rest of its last page
            pass
    os.kill(agent["pid"], signal.SIGKILL)
    eventually((hydra.files("a") / "1.debug").exists)
    return agent


def test_crashed_agent_is_restarted_while_its_ledger_has_room(hydra):
    first = hydra.agent("a")["pid"]
    hydra.fill_database_too("a")
    os.kill(first, signal.SIGKILL)
    hydra.until("a", life=1, state="running")
    hydra.free()
    eventually(lambda: hydra.causes("a") == ["signalled"], lambda: hydra.causes("a"))


def test_life_that_cannot_be_recorded_waits_for_room(hydra):
    crash_with_no_room_for_a_record(hydra)
    hydra.free()
    second = eventually(lambda: starts(hydra, "a")[1:])[0]
    hydra.until("a", pid=second, life=1, state="running")
    hydra.request("kill", name="a")
    assert not alive(second)
    assert hydra.causes("a") == ["signalled", "stopped"]


def test_life_that_waits_for_room_can_be_stopped(hydra):
    agent = crash_with_no_room_for_a_record(hydra)
    assert hydra.request("kill", name="a")["state"] == "stopped"
    assert not alive(agent["loopPid"])
    hydra.free()
    hydra.request("respawn", name="a")
    session = hydra.until("a", state="running")
    assert starts(hydra, "a") == [agent["pid"], session["pid"]]


def test_session_whose_loop_died_comes_back_once_there_is_room(hydra):
    agent = hydra.agent("a")
    hydra.fill_database_too("a")
    os.kill(agent["loopPid"], signal.SIGKILL)
    eventually(lambda: not alive(agent["pid"]))
    hydra.until("a", lambda session: session["pid"] != agent["pid"])
    hydra.free()
    hydra.until("a", life=1, state="running")
    eventually(lambda: hydra.causes("a") == ["lost"], lambda: hydra.causes("a"))


def test_daemon_restarts_on_a_full_disk_so_that_an_agent_can_be_stopped(hydra):
    agent = hydra.agent("a")
    hydra.fill_database_too("a")
    hydra.kill_daemon()
    hydra.fill()
    hydra.up()
    assert hydra.until("a", state="running")["pid"] == agent["pid"]
    assert json.loads(hydra.cli("kill", "a", "--json").stdout)["state"] == "stopped"


def test_first_start_on_a_full_disk_says_so_and_works_later(hydra):
    hydra.fill()
    assert_plain_refusal(hydra.cli("up", code=1))
    hydra.free()
    hydra.up()
    assert hydra.agent("a")["state"] == "running"


def test_landing_on_a_full_disk_says_so_and_changes_nothing(hydra):
    repo = shutil.copytree(make_repository(hydra.work), hydra.state.root.with_name("repo"))
    script = "head -c 300000 /dev/urandom >large; echo new >README"
    hydra.spawn("fix", ["bash", "-c", script], cwd=str(hydra.disk / "repo"), worktree=True)
    hydra.until("fix", state="finished")
    before = as_it_stands(repo)
    hydra.fill()
    for room in (0, 200_000):  # none, and then enough for all but the files
        os.truncate(hydra.ballast, hydra.ballast.stat().st_size - room)
        with pytest.raises(HydraError, match=f"{FULL}|is full"):
            hydra.request("land", name="fix")
        assert as_it_stands(repo) == before
    hydra.free()
    hydra.request("land", name="fix")
    assert (repo / "README").read_text() == "new\n"
