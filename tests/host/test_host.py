"""Shared runs, process identity, the choice of bash, stuck paths and the file watcher."""

import threading
import time
from dataclasses import replace

import psutil
import pytest
import trio

from hydra_daemon.errors import HydraError
from hydra_daemon.host import processes, threads
from hydra_daemon.host.batches import Batches
from hydra_daemon.host.commands import choose_bash
from hydra_daemon.host.processes import Process
from hydra_daemon.host.watcher import FileWatcher


async def slow_echo(items):
    await trio.sleep(10)
    if "bad" in items:
        raise HydraError("no answer")
    return items


async def join_at(times, batches, patience=None):
    """For each item, when it was served and with what."""
    served = {}

    async def join(item):
        await trio.sleep(times[item])
        with trio.move_on_after((patience or {}).get(item, 3600)):
            try:
                result = await batches.join(item)
            except HydraError as error:
                result = str(error)
            served[item] = (trio.current_time(), result)

    async with trio.open_nursery() as nursery:
        for item in times:
            nursery.start_soon(join, item)
    return served


async def test_those_who_come_during_a_run_share_the_next(autojump_clock):
    served = await join_at({"a": 0, "b": 1, "c": 2, "d": 3}, Batches(slow_echo, most=2))
    assert served == {"a": (10, ["a"]), "b": (20, ["b", "c"]), "c": (20, ["b", "c"]), "d": (30, ["d"])}


async def test_cancelled_caller_does_not_strand_the_others(autojump_clock):
    served = await join_at({"a": 0, "b": 1}, Batches(slow_echo), patience={"a": 5})
    assert served == {"b": (15, ["b"])}


async def test_failed_run_fails_those_in_line_but_not_later_ones(autojump_clock):
    served = await join_at({"bad": 0, "b": 1, "c": 11}, Batches(slow_echo))
    assert served == {"bad": (10, "no answer"), "b": (10, "no answer"), "c": (21, ["c"])}


async def test_process_with_a_reused_pid_is_neither_signalled_nor_waited_for():
    child = await trio.lowlevel.open_process(["sleep", "600"])
    present = Process.find(child.pid)
    earlier = replace(present, born="an earlier boot:1", at=0)
    earlier.signal(9)
    await earlier.death()
    present.terminate()
    assert await child.wait() == -15


async def test_process_is_known_without_proc_whatever_psutil_makes_of_the_clock(monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", False)
    child = await trio.lowlevel.open_process(["sleep", "600"])
    recorded = Process(child.pid, "", at=time.time())
    # What psutil does on macOS once the clock has been set.
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: time.time() + 3600)
    assert recorded.alive() and not replace(recorded, at=recorded.at - 60).alive()
    recorded.terminate()
    assert await child.wait() == -15


@pytest.mark.parametrize(
    ("versions", "chosen"), [((3, 5), 1), ((5, 6), 0), ((3, 4, 3), 1), ((3, None, "x"), 0)]
)
def test_newer_bash_is_preferred(tmp_path, versions, chosen):
    paths = [tmp_path / str(number) for number in range(len(versions))]
    for path, version in zip(paths, versions, strict=True):
        if version:
            path.write_text(f"#!/bin/sh\necho {version}")
            path.chmod(0o755)
    assert choose_bash(map(str, paths)) == str(paths[chosen])


async def test_paths_that_never_answer_are_given_up_and_leave_room_for_other_work(autojump_clock):
    mount = threading.Event()

    async def look():
        with pytest.raises(threads.FileSystemTimeout, match="mounts"):
            await threads.in_thread_with_timeout(mount.wait)

    try:
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(look)
        assert trio.current_time() == threads.TIMEOUT
        assert await trio.to_thread.run_sync(int) == 0
    finally:
        mount.set()


@pytest.mark.parametrize("inotify", [True, False])
async def test_watcher_tells_of_a_write(tmp_path, nursery, inotify):
    path, written, watcher = tmp_path / "ledger", trio.Event(), FileWatcher(inotify=inotify)
    path.touch()
    nursery.start_soon(watcher.run)
    watcher.watch(path, written.set)
    path.write_text("more")
    with trio.fail_after(60):
        await written.wait()
