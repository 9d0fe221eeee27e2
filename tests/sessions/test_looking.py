"""The loop of a task that serves a session."""

import math
from types import SimpleNamespace

import trio

from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.store.database import StoreError


async def test_looks_go_on_after_a_failure_and_only_a_fault_has_a_traceback(autojump_clock, caplog):
    failures, looked_at = [StoreError("The disk is full."), KeyError("oops")], []

    async def look():
        looked_at.append(trio.current_time())
        if failures:
            raise failures.pop(0)
        return math.inf

    with trio.move_on_after(60):
        await keep_looking(SimpleNamespace(name="a", wakeup=Wakeup()), look, "delivering to")

    assert looked_at == [0, 1, 2]
    assert [(each.message, bool(each.exc_info)) for each in caplog.records] == [
        ("The database holds up delivering to a. The disk is full.", False),
        ("A fault in delivering to a", True),
    ]
