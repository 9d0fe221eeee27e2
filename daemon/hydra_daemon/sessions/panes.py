"""A session's pane: the lifecycle's effects on it (probe, clear, launch, remove), and people's use of it."""

import errno
import logging
import secrets
import shlex
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

import trio

from hydra_daemon.agents.install import install
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import well_formed
from hydra_daemon.errors import HydraError
from hydra_daemon.host import commands
from hydra_daemon.host.instance import StateLock
from hydra_daemon.host.leftovers import end_leftovers
from hydra_daemon.host.processes import Process, all_dead
from hydra_daemon.host.tmux import Pane, Silent, Tmux, Unanswered
from hydra_daemon.sessions.census import claim_of, note_descendants
from hydra_daemon.sessions.rebuilding import keep_copy
from hydra_daemon.sessions.session import TrackedSession
from hydra_shell.files import RETIRED, STOP, tail
from hydra_shell.records import ExitRecord, StartRecord, SweptRecord

log = logging.getLogger(__name__)

_TIME_TO_RECORD = 3.0
"""What a loop gets after its agent's death; a hung tmux may take a second of it."""
_SAVED_SCREEN = 1 << 18


class LaunchFailed(Exception):
    """Why a launch failed."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause))
        disk_full = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
        self.is_a_wait = disk_full or isinstance(cause, Silent)
        """Nothing was shown to be wrong with the session, so it spends no budget."""
        self.came_from_tmux = isinstance(cause, Unanswered)


class Panes:
    def __init__(self, tmux: Tmux, state: StateDir, state_lock: StateLock) -> None:
        self._state_lock = state_lock
        self._tmux = tmux
        self._state = state

    async def look(self, session: TrackedSession) -> Literal["alive", "dead", "gone", "unknown"]:
        try:
            session.found_pane(await self._tmux.pane_of(session.id))
        except Unanswered:
            return "unknown"
        if session.pane is None:
            return "gone"
        return "dead" if session.pane.dead else "alive"

    async def launch(self, session: TrackedSession, launch: LaunchSettings, life: int, spent: int) -> bool:
        """False if it is not known to have worked. Raises LaunchFailed where the cause is known."""
        try:
            pane = await self._dead_pane(session) if session.pane else None
            await self._install(session, launch)
            if session.row.wanted != "run":  # asked for in the meantime; the fence must stand
                return False
            launch_id = secrets.token_hex(8)
            session.files.set_fence(launch_id)
            session.found_loop(None)
            command = [commands.bash(), str(session.files / "loop.sh"), launch_id, str(life), str(spent)]
            if pane:
                pane = await self._tmux.respawn(session.id, pane, command)
            else:
                pane = await self._tmux.create(session.id, session.name, command)
        except (HydraError, OSError) as error:
            raise LaunchFailed(error) from None
        except Exception as error:  # as from a damaged file; trying again for ever would explain nothing
            log.exception("A fault in launching %s", session.name)
            raise LaunchFailed(HydraError(f"a fault in the daemon: {error!r}. See daemon.log")) from None
        session.found_pane(pane)
        session.found_loop(Process.find(pane.pid))
        return session.loop is not None

    async def clear(self, session: TrackedSession, launch: LaunchSettings) -> None:
        """Returns once nothing of the session runs and its last life has a record, even if tmux hangs."""
        stopped = session.row.wanted != "run"  # a stop that comes later is not why this life ended
        self.fence(session)
        # Read after the fence: a life that is not in the ledger by now will not start.
        session.ledger.refresh()
        loops = {Process.of(loop) for loop in session.ledger.loops.values()}
        loops = {loop for loop in (*loops, session.loop) if loop and loop.alive()}
        agents = [session.agent] if session.agent else []
        await note_descendants([session])
        claim = claim_of(session)
        self._state_lock.confirm()
        grace_ends = trio.current_time() + launch.stop_grace
        for process in loops or agents:  # a loop forwards it, and then ends what the life left
            process.terminate()
        if not await all_dead([*agents, *loops], within=launch.stop_grace):
            await _kill(agents)
        grace_left = max(grace_ends - trio.current_time(), min(launch.stop_grace, 1))
        swept = await end_leftovers(claim, grace_left)
        if not await all_dead(loops, within=_TIME_TO_RECORD):
            await _kill(loops)
        session.found_loop(None)
        session.ledger.refresh()
        for life in sorted(session.ledger.starts.keys() - session.ledger.exits.keys()):
            await self._record_for_dead_loop(session, launch, session.ledger.starts[life], stopped)
        if swept:
            _append(session, SweptRecord(1, session.life, tuple(row.label for row in swept)))

    def record_failed_launch(self, session: TrackedSession, life: int, spent: int, complaint: str) -> None:
        """After `clear`. It counts as a life, so it spends from the budget and `hydra why` tells of it."""
        now, has_run = round(time.time() * 1000), session.ledger.has_run(session.row.first_life)
        with suppress(OSError):
            session.files.write(f"{life}.stderr", f"{well_formed(complaint)}\n".encode())
            session.files.write(f"{life}.debug", b"")
        _append(
            session, ExitRecord(1, life, "launch_failed", None, "", False, now, now, spent, "leave", has_run)
        )

    def fence(self, session: TrackedSession) -> None:
        self._state_lock.confirm()
        with suppress(FileNotFoundError):  # never launched
            session.files.set_fence(RETIRED if session.row.wanted == "run" else STOP)

    async def remove(self, session: TrackedSession) -> None:
        with suppress(Unanswered):  # the health poll comes back to it
            await self._tmux.remove(session.id)
        session.found_pane(None)

    async def screen(self, session: TrackedSession, history: int = 0, *, colours: bool = False) -> str:
        """The pane's text, or for an ended session the last that was saved."""
        session.require_launch()
        try:
            pane = None if session.ended else await self._tmux.pane_of(session.id)
            text = await self._tmux.capture(pane, history, colours=colours) if pane else ""
        except Unanswered as error:
            raise HydraError(f"Cannot read the screen of {session.name}: {error}") from None
        return (text if pane else _saved_screen(session, colours)).rstrip()

    async def attach_command(self, session: TrackedSession) -> list[str]:
        session.require_launch()
        try:
            pane = None if session.ended else await self._tmux.pane_of(session.id)
        except Unanswered as error:
            raise HydraError(f"Cannot attach to {session.name}: {error}") from None
        if pane is None:
            raise HydraError(
                f"{session.name} is {session.state} and has no pane. See `hydra why {session.name}`."
            )
        # A hook that waits for an answer may be hiding a dialog. This has it look whether someone has come.
        bells = f"{shlex.quote(str(session.files / 'questions'))}/*.bell"
        ring = f'for bell in {bells}; do [ ! -p "$bell" ] || echo 1<>"$bell"; done 2>/dev/null; true'
        return [
            *self._tmux.client(),
            "attach-session",
            "-t",
            pane.id,
            ";",
            "run-shell",
            "-b",
            ring.replace("#", "##"),
        ]

    async def _install(self, session: TrackedSession, launch: LaunchSettings) -> None:
        if session.row.needs_respawn:
            session.update_regardless(needs_respawn=None)
        row, identity = session.row, self._identity(session)
        has_run = session.ledger.has_run(row.first_life)

        def write_files() -> None:
            self._state_lock.confirm()
            install(launch, session.files, identity, self._tmux.path, has_run=has_run)
            keep_copy(session.files, row, launch)

        await trio.to_thread.run_sync(write_files)

    async def _dead_pane(self, session: TrackedSession) -> Pane | None:
        for _ in range(20):  # tmux can be a moment behind the loop's end
            pane = await self._tmux.pane_of(session.id)
            if pane is None or pane.dead:
                return pane
            await trio.sleep(0.02)
        raise Unanswered("tmux still reports a process in its pane.")

    async def _record_for_dead_loop(
        self, session: TrackedSession, launch: LaunchSettings, start: StartRecord, stopped: bool
    ) -> None:
        files, now = session.files, round(time.time() * 1000)
        with suppress(Unanswered, OSError):
            if session.pane and (pane := await self._tmux.pane_of(session.id)):
                files.write(f"{start.life}.screen", (await self._tmux.capture(pane, history=200)).encode())
        question = [commands.bash(), str(files / "loop.sh"), "in-flight", str(start.life)]
        answer = await commands.run(question, within=5)
        record = ExitRecord(
            v=1,
            life=start.life,
            cause="stopped" if stopped else "lost",
            code=None,
            told="",
            in_flight=answer is not None and answer.code == 0,
            started_at=start.at,
            at=now,
            spent=0 if now - start.at > launch.stable_after * 1000 else start.spent,
            next="end" if stopped else "leave",
        )
        _append(session, record)

    def _identity(self, session: TrackedSession) -> dict[str, str]:
        return {
            "DAEMON_SOCK": str(self._state.socket),
            "HYDRA_STATE_DIR": str(self._state.root),
            "HYDRA_SESSION_ID": session.id,
            "HYDRA_SESSION_NAME": session.name,
            "HYDRA_SESSION_TOKEN": session.row.token,
            "HYDRA_SESSION_DIR": str(session.files.root),
            "HYDRA_THREAD_ID": session.row.thread_id,
            **({"HYDRA_SESSION_TYPE": "thread_guest"} if session.row.guest else {}),  # for the Node bridge
        }


def _saved_screen(session: TrackedSession, colours: bool) -> str:
    """Returns the last screen, without colours if its loop did not save them."""
    plain, coloured = (session.files.of_life(session.life, kind) for kind in ("screen", "colours"))
    return (colours and tail(coloured, _SAVED_SCREEN)) or tail(plain, _SAVED_SCREEN)


async def _kill(processes: Collection[Process]) -> None:
    for process in processes:
        process.signal(signal.SIGKILL)
    for process in processes:
        await process.death()


def _append(session: TrackedSession, record: ExitRecord | SweptRecord) -> None:
    try:
        session.ledger.append(record)
    except OSError as error:  # it is in memory all the same, and evidence must not hold up what follows
        log.error("Could not write to the ledger of %s: %s", session.name, error)
