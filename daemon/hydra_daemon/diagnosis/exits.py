"""Reads the loop's records into the database, once each, with the evidence of why a life ended."""

import logging
from collections import defaultdict

import trio

from hydra_daemon.agents.claude.state import find_transcript
from hydra_daemon.agents.launch import LaunchSettings, full_environment
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.times import iso
from hydra_daemon.diagnosis import crash_logs
from hydra_daemon.diagnosis.reasons import Evidence, fault_of, sentence, signal_of
from hydra_daemon.host.kernel import killed_for_memory
from hydra_daemon.host.processes import boot_id
from hydra_daemon.model import Exit
from hydra_daemon.sessions.policy import wants_restart
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.messages import HYDRA
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles, tail
from hydra_shell.records import ExitRecord, StartRecord, latest_hook

log = logging.getLogger(__name__)

NORMAL = ("finished", "quit", "stopped")


def environment_of(launch: LaunchSettings, row: SessionRow) -> dict[str, str]:
    return {**full_environment(launch), "HYDRA_SESSION_TOKEN": row.token}


async def was_out_of_memory(record: ExitRecord, start: StartRecord | None) -> bool:
    """A `lost` life counts too: the killer may have taken the loop along with it."""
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
    """Needs only files, so `hydra why` can do it with the daemon down."""

    def read(kind: str) -> str:
        text = tail(files.of_life(record.life, kind), 16384)
        return crash_logs.redact(text, environment_of(launch, row), only_secrets=True)

    exhausted = wants_restart(launch.restart, record.cause) and record.spent >= launch.max_restarts
    evidence = Evidence(
        stderr=read("stderr"),
        screen=read("screen"),
        hook=latest_hook(files, record.life),
        vanished=vanished and record.cause not in NORMAL,
        out_of_memory=out_of_memory,
        rebooted=record.code is None and start is not None and not start.born.startswith(boot_id()),
        stop_reason=row.stop_reason,
        spent_budget=launch.max_restarts if exhausted else None,
    )
    return Exit(
        life=record.life,
        cause=record.cause,
        reason=sentence(record, evidence),
        exit_code=record.code,
        signal=signal_of(record),
        session_vanished=evidence.vanished,
        fault=fault_of(record, evidence),
        in_flight=record.in_flight,
        started_at=iso(record.started_at / 1000),
        ended_at=iso(record.at / 1000),
        crash_log=None,
    )


class ExitRecorder:
    def __init__(self, store: Store, state: StateDir) -> None:
        self._store = store
        self._state = state
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    def forget(self, session: TrackedSession) -> None:
        self._locks.pop(session.id, None)

    async def catch_up(
        self, session: TrackedSession, *, settled: bool = False, vanished: bool = False
    ) -> None:
        """An exit that the loop left to the daemon waits until it is `settled`: a probe may label it."""
        ledger = session.ledger
        async with self._locks[session.id]:
            try:
                for life in range(
                    session.last_exit.life + 1 if session.last_exit else 0, ledger.latest_life + 1
                ):
                    latest = life == ledger.latest_life
                    if life > session.row.announced_life and (start := ledger.starts.get(life)):
                        with self._store.transaction(durable=False):
                            session.update(announced_life=life)
                            session.note(
                                "life.started",
                                f"life {life} started, pid {start.pid}",
                                life=life,
                                pid=start.pid,
                            )
                    record = ledger.exits.get(life)
                    if record and (record.next != "leave" or settled or not latest):
                        await self._take_in(
                            session, record, vanished=vanished and latest and record.next == "leave"
                        )
            except StoreError as error:  # the ledger still has them, for the next attempt
                log.error("Could not store the records of %s. %s", session.name, error)

    async def _take_in(self, session: TrackedSession, record: ExitRecord, *, vanished: bool) -> None:
        assert session.launch
        start = session.ledger.starts.get(record.life)
        out_of_memory = await was_out_of_memory(record, start)
        exit = examine(
            record,
            start,
            session.files,
            session.launch,
            session.row,
            vanished=vanished,
            out_of_memory=out_of_memory,
        )
        if exit.cause not in NORMAL:
            exit.crash_log = self._keep_evidence(session, session.launch, exit)
        with self._store.transaction(durable=False):
            self._store.sessions.add_exit(session.id, exit)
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
        session.last_exit = exit
        session.changes.announce()

    def _keep_evidence(self, session: TrackedSession, launch: LaunchSettings, exit: Exit) -> str | None:
        try:
            message = self._store.messages.latest_to(session.row.thread_id, session.id)
            call_site = {
                "session": session.name,
                "run": None,
                "phase": None,
                "role": session.row.role,
                **session.call_site,
                "message": message and {"messageId": message.message_id, "text": message.text[:4000]},
            }
            # From the file, since the row can be behind it when the daemon has just started.
            home, conversation = session.claude_home, session.files.conversation()
            transcript = find_transcript(home, conversation) if home and conversation else None
            folder = crash_logs.capture(
                self._state.crash_logs,
                session.name,
                exit,
                session.files,
                transcript,
                call_site,
                environment_of(launch, session.row),
            )
            crash_logs.prune(self._state.crash_logs)
        except (OSError, StoreError) as error:
            log.error("Could not keep the crash log of %s: %s", session.name, error)
            return None
        return str(folder)
