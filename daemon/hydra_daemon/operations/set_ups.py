"""Operations that spawn a session in a worktree without making the caller wait for its set-up.

The set-up runs in the background, and is listed under its idempotency key until the session has started. A
set-up that fails stays listed with its failure. The list is stored, so a new daemon shows an interrupted
set-up as failed.
"""

import logging
import secrets
from contextlib import suppress
from typing import Literal

import msgspec
import trio
from msgspec.structs import replace

from hydra_daemon.api import table
from hydra_daemon.api.operation import Params
from hydra_daemon.api.params import Keyed, Spawn
from hydra_daemon.api.results import Nothing, SetUp
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.host.peers import Peer
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.operations.spawning import SpawningOperations
from hydra_daemon.store.database import StoreError, dump, load
from hydra_daemon.store.store import Store

log = logging.getLogger(__name__)

_INTERRUPTED = "The daemon stopped during the set-up, so nothing was started."
_FAILURES_KEPT = 50


class _StoredSetUps(msgspec.Struct):
    set_ups: list[SetUp]
    version: Literal[1] = 1


class SetUpOperations:
    def __init__(self, store: Store, spawning: SpawningOperations, nursery: trio.Nursery) -> None:
        self._store = store
        self._spawning = spawning
        self._nursery = nursery
        self._under_way: dict[str, trio.CancelScope] = {}
        self._wakeup = Wakeup()
        stored = store.remembered("set_ups")
        self._listed = {
            each.key: replace(each, failure=each.failure or _INTERRUPTED)
            for each in (load(stored, _StoredSetUps).set_ups if stored else ())
            if not store.idempotency.look_up(each.key)
        }

    @handles(table.SET_UP)
    async def begin(self, _: Caller, params: Spawn) -> SetUp:
        if not params.worktree:
            raise UsageError("There is nothing to set up without a worktree. Use `spawn`.")
        key = params.idempotency_key or secrets.token_hex(8)
        if key in self._under_way:
            raise UsageError(f"The set-up {one_line(key, 80)} is under way already. Nothing was done again.")
        self._under_way[key] = trio.CancelScope()
        set_up: SetUp = await self._nursery.start(
            self._set_up_and_spawn, replace(params, idempotency_key=key), key
        )
        return set_up

    @handles(table.SET_UPS)
    def listing(self, _: Caller, __: Params) -> list[SetUp]:
        return list(self._listed.values())

    @handles(table.CANCEL_SET_UP)
    async def cancel(self, _: Caller, params: Keyed) -> Nothing:
        if scope := self._under_way.get(params.key):
            scope.cancel()
            await self._wakeup.until(lambda: params.key not in self._under_way)
        if self._store.idempotency.look_up(params.key):
            raise HydraError("Its set-up is over, and its session has started. Stop that instead.")
        self._forget(params.key)
        return Nothing()

    async def _set_up_and_spawn(self, params: Spawn, key: str, task_status: trio.TaskStatus[SetUp]) -> None:
        """Runs the set-up, and starts the session.

        An error before the worktree is reserved goes to the caller. A later one is recorded in the list.
        """
        set_up: SetUp | None = None

        def list_it(name: str) -> None:
            nonlocal set_up
            asked = {k: v for k, v in msgspec.to_builtins(params).items() if k != "env" and v is not None}
            self._record("begun", set_up := SetUp(key, name, asked, iso()))
            task_status.started(set_up)

        try:
            with self._under_way[key]:
                # This caller never disconnects, so nothing but `cancel` calls the set-up off.
                nobody = Caller(self._store, Peer())
                await self._spawning.start(nobody, params, once_reserved=list_it)
            if set_up is None:
                raise HydraError("The set-up was cancelled. Nothing was started.")
            self._forget(key)
        except Exception as error:
            if set_up is None:
                raise
            if not isinstance(error, HydraError):
                log.exception("A fault in a set-up")
            self._record("failed", replace(set_up, failure=str(error) or repr(error)))
        finally:
            del self._under_way[key]
            self._wakeup.announce()

    def _record(self, event: str, set_up: SetUp) -> None:
        self._listed[set_up.key] = set_up
        for old in [each for each in self._listed.values() if each.failure][:-_FAILURES_KEPT]:
            del self._listed[old.key]
        self._save()
        self._store.journal.note(f"set_up.{event}", f"the set-up of {set_up.name} has {event}")

    def _forget(self, key: str) -> None:
        if self._listed.pop(key, None):
            self._save()

    def _save(self) -> None:
        with suppress(StoreError):  # If the list cannot be stored, this daemon still has it in memory.
            self._store.remember("set_ups", dump(_StoredSetUps(list(self._listed.values()))))
