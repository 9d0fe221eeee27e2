"""Acts on a session's tmux pane: for its supervisor, and for a person who reads it or attaches to it.

The pane runs the *loop*, a script that starts each life of the agent and records it in the *ledger*. A loop
is given a launch id, and starts a life only while the session's `launch` file still holds that id. So
overwriting that file stops any further life, even one whose tmux command timed out and has yet to run.
"""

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
from hydra_daemon.host.tmux import Pane, Tmux, TmuxTimeout, Unanswered
from hydra_daemon.sessions.descendants import ownership_of, record_descendants
from hydra_daemon.sessions.rebuilding import keep_copy
from hydra_daemon.sessions.session import TrackedSession
from hydra_shell.files import RETIRED, STOP, tail
from hydra_shell.records import ExitRecord, StartRecord, SweptRecord

log = logging.getLogger(__name__)

_TIME_TO_RECORD = 3.0
"""How many seconds a loop gets to record its agent's death. A hung tmux may take one of them."""
_SAVED_SCREEN_BYTES = 1 << 18


class LaunchFailed(Exception):
    """A launch failed, for the reason in the message."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause))
        disk_full = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
        self.is_transient = disk_full or isinstance(cause, TmuxTimeout)
        """Nothing was shown to be wrong with the session, so the failure spends none of its restarts."""
        self.came_from_tmux = isinstance(cause, Unanswered)


class Panes:
    def __init__(self, tmux: Tmux, state: StateDir, state_lock: StateLock) -> None:
        self._state_lock = state_lock
        self._tmux = tmux
        self._state = state

    async def probe(self, session: TrackedSession) -> Literal["alive", "dead", "gone", "unknown"]:
        """Asks tmux for the state of the session's pane, and records the pane on the session."""
        try:
            session.set_pane(await self._tmux.pane_of(session.id))
        except Unanswered:
            return "unknown"
        if session.pane is None:
            return "gone"
        return "dead" if session.pane.dead else "alive"

    async def launch(self, session: TrackedSession, launch: LaunchSettings, life: int, spent: int) -> bool:
        """Starts a loop whose first life is number `life`, with `spent` restarts used already.

        Returns False if the launch is not known to have worked. Raises LaunchFailed if the cause of a failure
        is known.
        """
        try:
            pane = await self._dead_pane(session) if session.pane else None
            await self._install(session, launch)
            # A stop or a respawn may have been asked for meanwhile, and a new launch id would override it.
            if session.row.wanted != "run":
                return False
            launch_id = secrets.token_hex(8)
            session.files.set_fence(launch_id)
            session.set_loop(None)
            command = [commands.bash(), str(session.files / "loop.sh"), launch_id, str(life), str(spent)]
            if pane:
                pane = await self._tmux.respawn(session.id, pane, command)
            else:
                pane = await self._tmux.create(session.id, session.name, command)
        except (HydraError, OSError) as error:
            raise LaunchFailed(error) from None
        except Exception as error:  # A damaged file can cause this, and endless retries would hide it.
            log.exception("A fault in launching %s", session.name)
            raise LaunchFailed(HydraError(f"a fault in the daemon: {error!r}. See daemon.log")) from None
        session.set_pane(pane)
        session.set_loop(Process.find(pane.pid))
        return session.loop is not None

    async def clear(self, session: TrackedSession, launch: LaunchSettings) -> None:
        """Ends the session's processes.

        It returns once nothing of the session runs and its last life has an exit record, even if tmux hangs.
        """
        stopped = session.row.wanted != "run"  # A stop that comes later is not why this life ended.
        self.revoke_launch(session)
        # The launch id is revoked, so a life that is not in the ledger by now will not start.
        session.ledger.refresh()
        loops = {Process.of(loop) for loop in session.ledger.loops.values()}
        loops = {loop for loop in (*loops, session.loop) if loop and loop.alive()}
        agents = [session.agent] if session.agent else []
        await record_descendants([session])
        ownership = ownership_of(session)
        self._state_lock.confirm()
        grace_ends = trio.current_time() + launch.stop_grace
        for process in loops or agents:  # A loop forwards the signal, and then ends what the life left.
            process.terminate()
        if not await all_dead([*agents, *loops], within=launch.stop_grace):
            await _kill(agents)
        grace_left = max(grace_ends - trio.current_time(), min(launch.stop_grace, 1))
        swept = await end_leftovers(ownership, grace_left)
        if not await all_dead(loops, within=_TIME_TO_RECORD):
            await _kill(loops)
        session.set_loop(None)
        session.ledger.refresh()
        for life in sorted(session.ledger.starts.keys() - session.ledger.exits.keys()):
            await self._record_for_dead_loop(session, launch, session.ledger.starts[life], stopped)
        if swept:
            _append(session, SweptRecord(1, session.life, tuple(row.label for row in swept)))

    def record_failed_launch(self, session: TrackedSession, life: int, spent: int, reason: str) -> None:
        """Records a launch that led to no life. Call it after `clear`.

        The launch counts as a life, so it spends a restart and `hydra why` tells of it.
        """
        now, has_run = round(time.time() * 1000), session.ledger.has_run(session.row.first_life)
        with suppress(OSError):
            session.files.write(f"{life}.stderr", f"{well_formed(reason)}\n".encode())
            session.files.write(f"{life}.debug", b"")
        _append(
            session, ExitRecord(1, life, "launch_failed", None, "", False, now, now, spent, "leave", has_run)
        )

    def revoke_launch(self, session: TrackedSession) -> None:
        """Overwrites the launch id, so that the present loop starts no further life."""
        self._state_lock.confirm()
        with suppress(FileNotFoundError):  # The session was never launched.
            session.files.set_fence(RETIRED if session.row.wanted == "run" else STOP)

    async def remove(self, session: TrackedSession) -> None:
        with suppress(Unanswered):  # The health poll tries again later.
            await self._tmux.remove(session.id)
        session.set_pane(None)

    async def screen(self, session: TrackedSession, history: int = 0, *, colours: bool = False) -> str:
        """Returns the pane's text or, if the session has ended or has no pane, the last screen saved."""
        session.require_launch()
        try:
            pane = None if session.ended else await self._tmux.pane_of(session.id)
            text = await self._tmux.capture(pane, history, colours=colours) if pane else ""
        except Unanswered as error:
            raise HydraError(f"Cannot read the screen of {session.name}: {error}") from None
        return (text if pane else _saved_screen(session, colours)).rstrip()

    async def attach_command(self, session: TrackedSession) -> list[str]:
        """Returns the command line that attaches a person's terminal to the session's pane."""
        session.require_launch()
        try:
            pane = None if session.ended else await self._tmux.pane_of(session.id)
        except Unanswered as error:
            raise HydraError(f"Cannot attach to {session.name}: {error}") from None
        if pane is None:
            raise HydraError(
                f"{session.name} is {session.state} and has no pane. See `hydra why {session.name}`."
            )
        # A hook that waits for an answer may be hiding a dialog. A line written to its `.bell` pipe wakes the
        # hook, so that it notices the person who has attached.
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
        """Writes the scripts and settings that the loop needs into the session's directory."""
        if session.row.needs_respawn:
            session.update_regardless(needs_respawn=None)
        row, variables = session.row, self._session_variables(session)
        has_run = session.ledger.has_run(row.first_life)

        def write_files() -> None:
            self._state_lock.confirm()
            install(launch, session.files, variables, self._tmux.path, has_run=has_run)
            keep_copy(session.files, row, launch)

        await trio.to_thread.run_sync(write_files)

    async def _dead_pane(self, session: TrackedSession) -> Pane | None:
        """Waits until tmux reports the pane as dead, and returns it. Returns None if the pane is gone."""
        for _ in range(20):  # tmux can be a moment behind the loop's end.
            pane = await self._tmux.pane_of(session.id)
            if pane is None or pane.dead:
                return pane
            await trio.sleep(0.02)
        raise Unanswered("tmux still reports a process in its pane.")

    async def _record_for_dead_loop(
        self, session: TrackedSession, launch: LaunchSettings, start: StartRecord, stopped: bool
    ) -> None:
        """Saves the screen and writes the exit record for a life whose loop died before it could do so."""
        files, now = session.files, round(time.time() * 1000)
        with suppress(Unanswered, OSError):
            if session.pane and (pane := await self._tmux.pane_of(session.id)):
                files.write(f"{start.life}.screen", (await self._tmux.capture(pane, history=200)).encode())
        in_flight_query = [commands.bash(), str(files / "loop.sh"), "in-flight", str(start.life)]
        answer = await commands.run(in_flight_query, within=5)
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

    def _session_variables(self, session: TrackedSession) -> dict[str, str]:
        """Returns the environment variables that tell an agent and its bridge which session they are."""
        # Only the Node bridge reads HYDRA_SESSION_TYPE.
        return {
            "DAEMON_SOCK": str(self._state.socket),
            "HYDRA_STATE_DIR": str(self._state.root),
            "HYDRA_SESSION_ID": session.id,
            "HYDRA_SESSION_NAME": session.name,
            "HYDRA_SESSION_TOKEN": session.row.token,
            "HYDRA_SESSION_DIR": str(session.files.root),
            "HYDRA_THREAD_ID": session.row.thread_id,
            **({"HYDRA_SESSION_TYPE": "thread_guest"} if session.row.guest else {}),
        }


def _saved_screen(session: TrackedSession, colours: bool) -> str:
    """Returns the last screen, without colours if its loop did not save them."""
    plain, coloured = (session.files.of_life(session.life, kind) for kind in ("screen", "colours"))
    return (colours and tail(coloured, _SAVED_SCREEN_BYTES)) or tail(plain, _SAVED_SCREEN_BYTES)


async def _kill(processes: Collection[Process]) -> None:
    for process in processes:
        process.signal(signal.SIGKILL)
    for process in processes:
        await process.death()


def _append(session: TrackedSession, record: ExitRecord | SweptRecord) -> None:
    try:
        session.ledger.append(record)
    except OSError as error:  # The record is still in memory, and a full disk must not hold up what follows.
        log.error("Could not write to the ledger of %s: %s", session.name, error)
