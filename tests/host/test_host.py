"""Shared runs, process identity and the file watcher."""

from dataclasses import replace

import pytest
import trio

from hydra_daemon.errors import HydraError
from hydra_daemon.host.batches import Batches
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


@pytest.mark.parametrize("inotify", [True, False])
async def test_watcher_tells_of_a_write(tmp_path, nursery, inotify):
    path, written, watcher = tmp_path / "ledger", trio.Event(), FileWatcher(inotify=inotify)
    path.touch()
    nursery.start_soon(watcher.run)
    watcher.watch(path, written.set)
    path.write_text("more")
    with trio.fail_after(60):
        await written.wait()
