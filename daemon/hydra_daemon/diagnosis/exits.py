"""Stores each start and exit of an agent once, with the reason why the life ended.

The loop that runs the agent appends a record to the session's ledger at each start and exit, even while no
daemon runs. ExitRecorder reads the records that the database lacks. For each exit it gathers evidence from
the life's files, has reasons.py put the cause into words, and keeps a crash log if the exit was abnormal.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from hydra_daemon.agents.kinds import last_activity
from hydra_daemon.agents.launch import LaunchSettings
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import iso
from hydra_daemon.diagnosis import crash_logs
from hydra_daemon.diagnosis.reasons import Evidence, fault_of, reason_for, signal_of
from hydra_daemon.host.kernel import killed_for_memory
from hydra_daemon.host.processes import Process
from hydra_daemon.host.threads import FileSystemTimeout, in_thread_with_timeout
from hydra_daemon.model import Exit
from hydra_daemon.sessions.policy import wants_restart
from hydra_daemon.sessions.session import TrackedSession, environment_of
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.messages import HYDRA
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles, tail
from hydra_shell.records import ExitRecord, StartRecord, SweptRecord
from hydra_shell.script import LIVES_KEPT

log = logging.getLogger(__name__)

NORMAL = ("finished", "quit", "stopped")
"""The causes of an exit that need no crash log and no remedy."""


async def was_out_of_memory(record: ExitRecord, start: StartRecord | None) -> bool:
    """Returns whether the kernel's out-of-memory killer ended the life.

    A `lost` life counts too, since the killer may have taken the loop along with the agent.
    """
    killed = (record.cause, record.code) in (("signalled", 137), ("lost", None))
    return killed and start is not None and await killed_for_memory(start.pid, start.born)


def examine(
    record: ExitRecord,
    start: StartRecord | None,
    files: SessionFiles,
    launch: LaunchSettings,
    row: SessionRow,
    *,
    vanished: bool = False,
    out_of_memory: bool = False,
) -> Exit:
    """Turns an exit record into an Exit, with its reason.

    It reads only files, so that `hydra why` can call it with the daemon down. `vanished` says that tmux no
    longer reports the session.
    """

    def read(kind: str) -> str:
        text = tail(files.of_life(record.life, kind), 16384)
        return redact(text, environment_of(launch, row), only_secrets=True)

    exhausted = wants_restart(launch.restart, record) and record.spent >= launch.max_restarts
    evidence = Evidence(
        stderr=read("stderr"),
        screen=read("screen"),
        last_activity=last_activity(files, record.life),
        vanished=vanished and record.cause not in NORMAL,
        out_of_memory=out_of_memory,
        rebooted=record.next == "leave" and start is not None and not Process.of(start).is_of_this_boot(),
        stop_reason=row.stop_reason,
        spent_budget=launch.max_restarts if exhausted else None,
    )
    return Exit(
        life=record.life,
        cause=record.cause,
        reason=reason_for(record, evidence),
        exit_code=record.code,
        signal=signal_of(record),
        session_vanished=evidence.vanished,
        fault=fault_of(record, evidence),
        in_flight=record.in_flight,
        started_at=iso(record.started_at / 1000),
        ended_at=iso(record.at / 1000),
        crash_log=None,
        rebooted=evidence.rebooted,
    )


class ExitRecorder:
    """`call_site` gives the run, phase and role that a session is busy with, for its crash log."""

    def __init__(self, store: Store, crash_logs: Path, call_site: Callable[[str], dict[str, str]]) -> None:
        self._store = store
        self._crash_logs = crash_logs
        self._call_site = call_site
        self._one_at_a_time = trio.Lock()
        """Exits are stored one at a time, so that a long backlog leaves room for requests."""

    async def catch_up(self, session: TrackedSession, *, settled: bool, vanished: bool) -> None:
        """Stores the starts, exits and sweeps that the session's ledger has gained.

        If the loop left the latest exit for the daemon to decide, that exit waits until it is `settled`,
        since a probe of tmux may yet find that the session has `vanished`.
        """
        ledger, first = session.ledger, session.last_exit.life + 1 if session.last_exit else 0
        try:
            for life in range(first, ledger.latest_life + 1):
                if life > session.row.announced_life and (start := ledger.starts.get(life)):
                    self._announce_start(session, start)
                record, latest = ledger.exits.get(life), life == ledger.latest_life
                if record and (record.next != "leave" or settled or not latest):
                    await self._record_exit(
                        session, record, vanished=vanished and latest and record.next == "leave"
                    )
            for sweep in ledger.sweeps[session.row.announced_sweeps :]:
                async with self._one_at_a_time:
                    self._announce_sweep(session, sweep)
        except StoreError as error:  # The ledger still has the records, for the next attempt.
            log.error("Could not store the records of %s. %s", session.name, error)

    def _announce_sweep(self, session: TrackedSession, sweep: SweptRecord) -> None:
        """Notes in the journal which processes the loop ended after a life."""
        with self._store.transaction(durable=False):
            session.update(announced_sweeps=session.row.announced_sweeps + 1)
            text = f"ended what life {sweep.life} left running: {one_line(', '.join(sweep.processes), 400)}"
            session.note("life.swept", text, life=sweep.life, processes=sweep.processes[:200])

    def _announce_start(self, session: TrackedSession, start: StartRecord) -> None:
        with self._store.transaction(durable=False):
            before = session.last_exit
            restored = before is not None and before.rebooted and start.life > session.row.first_life
            session.update(announced_life=start.life, restored_at=iso(start.at / 1000) if restored else None)
            session.note(
                "life.started", f"life {start.life} started, pid {start.pid}", life=start.life, pid=start.pid
            )
            if session.files.of_life(start.life, "forgot").exists():
                text = (
                    f"its conversation's file is gone, so life {start.life} began with no memory of its work"
                )
                session.note("conversation.lost", text)
                self._store.messages.add(session.row.thread_id, HYDRA, f"{session.name}: {text}")

    async def _record_exit(self, session: TrackedSession, record: ExitRecord, *, vanished: bool) -> None:
        start = session.ledger.starts.get(record.life)
        # The loop has removed an older life's files, and its crash log would be pruned at once.
        recent = record.life > session.ledger.latest_life - LIVES_KEPT
        out_of_memory = recent and await was_out_of_memory(record, start)
        abnormal = recent and record.cause not in NORMAL
        transcript = await _transcript_of(session) if abnormal else None
        async with self._one_at_a_time:
            exit = examine(
                record,
                start,
                session.files,
                session.require_launch(),
                session.row,
                vanished=vanished,
                out_of_memory=out_of_memory,
            )
            if abnormal:
                exit.crash_log = await self._write_crash_log(session, exit, transcript)
            self._store_exit(session, exit)

    def _store_exit(self, session: TrackedSession, exit: Exit) -> None:
        with self._store.transaction(durable=False):
            session.add_exit(exit)
            self._store.messages.add(
                session.row.thread_id, HYDRA, f"{session.name}, life {exit.life}: {exit.reason}"
            )
            self._store.journal.add(
                "life.ended",
                exit.reason,
                session=session.name,
                session_id=session.id,
                run=session.row.run,
                reason=exit.reason,
                data={"life": exit.life, "cause": exit.cause},
            )

    async def _write_crash_log(
        self, session: TrackedSession, exit: Exit, transcript: Path | None
    ) -> str | None:
        try:
            message = self._store.messages.latest_to(session.row.thread_id, session.id)
            call_site = {
                "session": session.name,
                "run": None,
                "phase": None,
                "role": session.row.role,
                **self._call_site(session.id),
                "message": message and {"messageId": message.message_id, "text": message.text[:4000]},
            }
            evidence = (session.name, exit, session.files, transcript, call_site, session.environment)
            folder = await trio.to_thread.run_sync(crash_logs.capture, self._crash_logs, *evidence)
            await trio.to_thread.run_sync(crash_logs.prune, self._crash_logs)
        except (OSError, StoreError) as error:
            log.error("Could not keep the crash log of %s: %s", session.name, error)
            return None
        return str(folder)


async def _transcript_of(session: TrackedSession) -> Path | None:
    # The conversation's id is read from its file, since the row can lag behind just after the daemon starts.
    if session.kind.has_conversations and (conversation := session.files.conversation()):
        with suppress(FileSystemTimeout, OSError):
            found = await in_thread_with_timeout(partial(session.observer.find_transcript, conversation))
            return found.path if found else None
    return None
