"""Holds what the daemon knows of one session: what is stored, what is observed, and what its agent tells.

Other parts read a `TrackedSession` through its properties, change it only through its methods, and wait on
its `wakeup` to hear of changes. A *life* is one run of the agent's process. The *loop* is the script in the
pane that starts each life, and records it in the *ledger*.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final

import trio
from msgspec.structs import replace

from hydra_daemon import model
from hydra_daemon.agents.kind import Introduction, Kind, MessageInput, Observer
from hydra_daemon.agents.kinds import KINDS, kind_of
from hydra_daemon.agents.launch import LaunchSettings, full_environment
from hydra_daemon.agents.reports import ActivityState
from hydra_daemon.agents.transcript import Transcript
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.base.times import iso
from hydra_daemon.base.wakeup import Wakeup
from hydra_daemon.errors import HydraError
from hydra_daemon.host.processes import Process
from hydra_daemon.host.tmux import Pane
from hydra_daemon.sessions.transcript_fields import changed_fields
from hydra_daemon.store.database import StoreError
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles
from hydra_shell.records import Ledger, denials

TROUBLED_ACTIVITIES = ("needs_input", "blocked", "stalled")
"""In these activities an agent makes no progress. Entering one is noted in the journal."""


@dataclass(frozen=True, slots=True)
class ExternalAgent:
    """What the bridge of a hand-started agent has said about that agent."""

    process: Process | None = None
    introduction: Introduction = field(default_factory=Introduction)


class TrackedSession:
    """One session. Its `launch` is None if it is external: Hydra neither started it nor supervises it."""

    def __init__(
        self, row: SessionRow, launch: LaunchSettings | None, files: SessionFiles, store: Store
    ) -> None:
        self.files: Final = files
        self.ledger: Final = Ledger(files / "ledger")
        self.wakeup: Final = Wakeup()
        self._store = store
        self._row, self._launch = row, launch
        self._state: model.State = row.ended or ("starting" if launch else "unreachable")
        self._doing = ActivityState()
        self._activity_since = 0.0
        self._questions: tuple[str, ...] = ()
        self._denials_size = 0
        self._work_changes = 0
        self._connected = self._removed = False
        self._pane: Pane | None = None
        self._loop: Process | None = None
        self._launch_error = ""
        self._external_agent = ExternalAgent()
        self._last_exit = next(iter(store.sessions.exits(row.id, latest=1)), None)
        self._observer: Observer | None = None
        self._transcript: Transcript | None = None
        self._transcript_lock = trio.Lock()

    # What is stored

    @property
    def row(self) -> SessionRow:
        return self._row

    @property
    def launch(self) -> LaunchSettings | None:
        return self._launch

    @property
    def id(self) -> str:
        return self._row.id

    @property
    def name(self) -> str:
        return self._row.name

    @property
    def created_at(self) -> str:
        return self._row.created_at

    @property
    def last_exit(self) -> model.Exit | None:
        return self._last_exit

    @property
    def environment(self) -> dict[str, str]:
        return environment_of(self._launch, self._row)

    @property
    def tokens(self) -> int:
        return sum(self._row.tokens.values())

    def update(self, launch: LaunchSettings | None = None, *, durable: bool = True, **changes: Any) -> None:
        """Changes the row, and the launch settings if they are given, in memory and in the database.

        It joins the open transaction, and is undone with it.
        """
        before = self._row, self._launch

        def undo() -> None:
            self._row, self._launch = before

        with self._store.transaction(durable=durable):
            self._store.on_rollback(undo)
            self._row, self._launch = replace(self._row, **changes), launch or self._launch
            if not self._removed:
                self._store.sessions.save(self._row, launch)
            self._store.on_commit(self._reset_observer if launch else self.wakeup.announce)

    def update_regardless(self, *, durable: bool = False, **changes: Any) -> None:
        """Updates the row even on a full disk: the change then holds in memory until the next update.

        Within a transaction the error is raised all the same, since the whole transaction has failed.
        """
        try:
            self.update(durable=durable, **changes)
        except StoreError:
            if self._store.in_transaction:
                raise
            self._row = replace(self._row, **changes)
            self.wakeup.announce()

    def begin_respawn(self, first_life: int) -> None:
        """Marks in memory that a respawn is being carried out.

        The next `update` stores that. It must wait until the old launch id is revoked, or a crash in between
        would read as a stop.
        """
        had_bridge = self._row.had_bridge and self._connected
        self._row = replace(self._row, wanted="run", first_life=first_life, had_bridge=had_bridge)

    def add_exit(self, exit: model.Exit) -> None:
        def after_commit() -> None:
            self._last_exit = exit
            self.wakeup.announce()

        self._store.sessions.add_exit(self.id, exit)
        self._store.on_commit(after_commit)

    def delete(self) -> None:
        """Deletes the session. Whoever still holds this object cannot bring the row back with an `update`."""

        def after_commit() -> None:
            self._removed = True

        self._store.sessions.delete(self.id)
        self._store.questions.delete_settled_of(self.id)
        self._store.on_commit(after_commit)

    # What is observed

    @property
    def state(self) -> model.State:
        return self._state

    @property
    def ended(self) -> bool:
        return self._state in model.ENDED

    @property
    def is_listed(self) -> bool:
        """Whether `hydra list` shows the session without `--ended`. A failed one still needs attention."""
        return not self.ended or self._state == "failed"

    @property
    def doing(self) -> ActivityState:
        return self._doing

    @property
    def questions(self) -> tuple[str, ...]:
        """The ids of the agent's open questions, oldest first."""
        return self._questions

    @property
    def command_for_person(self) -> str:
        """The command that a person runs when the agent needs them."""
        return f"hydra {'questions' if self._questions else 'attach'} {self.name}"

    @property
    def activity_since(self) -> float:
        return self._activity_since

    @property
    def work_changes(self) -> int:
        """How often the agent has begun or ceased to work. It shows a turn that fell between two polls."""
        return self._work_changes

    @property
    def connected(self) -> bool:
        return self._connected

    @property
    def bridge(self) -> model.Connectedness:
        return "connected" if self._connected else "disconnected"

    @property
    def reads_messages(self) -> bool:
        """Whether the session has a bridge, or is expected to get one."""
        launch = self.launch
        return launch is None or launch.profile.bridge or self.kind.has_conversations or self.row.had_bridge

    @property
    def pane(self) -> Pane | None:
        return self._pane

    @property
    def loop(self) -> Process | None:
        return self._loop

    @property
    def launch_error(self) -> str:
        """Why the latest launch started no loop. It is empty once there is a loop."""
        return "" if self._loop else self._launch_error

    @property
    def life(self) -> int:
        """The number of the latest life."""
        return max(self.ledger.latest_life, self._last_exit.life if self._last_exit else 0)

    @property
    def agent(self) -> Process | None:
        """The process of the life with no exit record yet, or an external agent's. It may just have died."""
        start = self.ledger.starts.get(self.life)
        if start and self.life not in self.ledger.exits:
            return Process.of(start)
        return self._external_agent.process

    def set_state(self, state: model.State, generation: int | None = None) -> None:
        """Sets the state that is reported. What this changes in the row is stored by the next `update`."""
        if generation is not None:
            self._row = replace(self._row, generation=generation)
        if state in model.ENDED and not self._row.ended:
            self._row = replace(self._row, ended=state, ended_at=iso())
        self._state = state
        if self.ended:
            self._doing = ActivityState()
        self.wakeup.announce()

    def set_doing(self, doing: ActivityState, since: float | None = None) -> None:
        """Sets the agent's activity, and notes in the journal when it gets into trouble or out of it.

        `since` is when the activity began. It is used only if the previous activity is unknown.
        """
        before, self._doing = self._doing, doing
        if doing.activity != before.activity:
            self._activity_since = since if since and before.activity == "unknown" else time.time()
        self._work_changes += (before.activity == "working") != (doing.activity == "working")
        if doing.activity in TROUBLED_ACTIVITIES and (doing.activity, doing.fault) != (
            before.activity,
            before.fault,
        ):
            self.note(f"session.{doing.activity}", doing.detail or "", fault=doing.fault)
        elif before.activity in TROUBLED_ACTIVITIES and doing.activity == "working":
            self.note("session.working", "is working again")
        self.wakeup.announce()

    def set_questions(self, ids: tuple[str, ...]) -> None:
        if ids != self._questions:
            self._questions = ids
            self.wakeup.announce()

    def set_bridge(self, *, connected: bool) -> None:
        self._connected = connected
        self.wakeup.announce()
        if self.ended:
            return
        if self._launch is None:  # An external session has no supervisor to set its state.
            self.set_state("running" if connected else "unreachable", self._row.generation + 1)
        if self._launch is None or not self._row.had_bridge:
            self.update_regardless(had_bridge=True)
        self.note(f"bridge.{self.bridge}", f"its bridge {self.bridge}")

    def set_pane(self, pane: Pane | None) -> None:
        self._pane = pane

    def set_loop(self, loop: Process | None) -> None:
        self._loop = loop

    def set_launch_error(self, launch_error: str) -> None:
        self._launch_error = launch_error

    def set_external_agent(self, external_agent: ExternalAgent) -> None:
        before, self._external_agent = self._external_agent, external_agent
        if external_agent.introduction != before.introduction:
            self._reset_observer()

    # What depends on the kind of agent

    @property
    def introduction(self) -> Introduction:
        return self._external_agent.introduction

    @property
    def kind(self) -> Kind:
        return kind_of(self._launch) if self._launch else KINDS[self.introduction.kind]

    @property
    def observer(self) -> Observer:
        self._observer = self._observer or self.kind.observer(self)
        return self._observer

    @property
    def message_input(self) -> MessageInput:
        return self.kind.message_input(self) if self._launch else MessageInput(self)

    @property
    def conversation(self) -> str | None:
        """The id of the agent's conversation.

        From a respawn until its first life, the session's files may still name a conversation that was
        dropped, so only the row is believed.
        """
        row = self._row
        respawning = self._launch and (row.wanted == "respawn" or self.ledger.latest_life < row.first_life)
        return (None if respawning else self.observer.conversation()) or row.conversation

    @property
    def transcript(self) -> Transcript | None:
        """The transcript as the last `read_transcript` left it."""
        return self._transcript

    async def read_transcript(self) -> Transcript | None:
        """Reads the transcript's new entries, and follows the agent if it has changed conversation."""
        if not self.kind.has_conversations:
            return None
        async with self._transcript_lock:
            await self._read_new_entries()
            if (conversation := self.conversation) != self._row.conversation:
                self.update_regardless(conversation=conversation)
                await self._read_new_entries()
            return self._transcript

    async def _read_new_entries(self) -> None:
        transcript, conversation = self._transcript, self._row.conversation
        if not (transcript and transcript.conversation == conversation and transcript.exists()):
            # The search goes through all of the user's conversations, so it runs in a thread.
            find = self.observer.find_transcript
            transcript = await trio.to_thread.run_sync(find, conversation) if conversation else None
        if transcript and transcript.has_grown():
            await trio.to_thread.run_sync(transcript.read_new_lines)
        self._transcript = transcript
        if changes := changed_fields(self._row, transcript, self.observer.read_spending(transcript)):
            self.update_regardless(**changes)
        self._journal_new_denials()

    def _journal_new_denials(self) -> None:
        with suppress(OSError):
            if (size := (self.files / "denials").stat().st_size) != self._denials_size:
                self._denials_size, found = size, denials(self.files)
                for denial in found[self._row.denials :]:
                    text = one_line(f"was denied {denial.tool} {denial.input}")
                    self.note("permission.denied", redact(text, self.environment, only_secrets=True))
                self.update_regardless(denials=len(found))

    def _reset_observer(self) -> None:
        self._observer = self._transcript = None
        self.wakeup.announce()

    # What other parts ask of a session

    async def stopped(self) -> None:
        """Waits for a stop to be carried out, or overtaken by a respawn."""
        await self.wakeup.until(lambda: self.ended or self._row.wanted != "stop")

    def require_launch(self) -> LaunchSettings:
        if self._launch is None:
            raise HydraError(
                f"{self.name} was started by hand, so it has no pane and Hydra does not control it."
            )
        return self._launch

    def note(self, kind: str, text: str, **data: object) -> None:
        """Adds an event about the session to the journal."""
        reason = self.last_exit.reason if self.last_exit else None
        self._store.journal.note(
            kind, text, session=self.name, session_id=self.id, run=self.row.run, reason=reason, data=data
        )

    def restarts_left(self) -> int | None:
        if self.launch is None:
            return None
        if self.launch.restart == "never":
            return 0
        return self.ledger.restarts_left(self.launch.max_restarts, since=self.row.first_life)

    def end_reason(self) -> str:
        """Returns why the session ended. Call it only for a session that has."""
        if self.launch is None:
            return "the agent, which was started by hand, is gone"
        exit = self.last_exit
        stopped_between_lives = self.state == "stopped" and not (exit and exit.cause == "stopped")
        if stopped_between_lives:
            return self.row.stop_reason + (f"; its last life: {exit.reason}" if exit else "")
        return exit.reason if exit else self.state


def no_such_session(name: str, known: Iterable[str]) -> HydraError:
    hint = did_you_mean(name, known) or " See `hydra list --ended`."
    return HydraError(f"There is no session {one_line(name, 80)!r}.{hint}")


def environment_of(launch: LaunchSettings | None, row: SessionRow) -> dict[str, str]:
    """Returns as much of the agent's environment as Hydra knows, so that its secrets can be redacted."""
    return {**full_environment(launch), "HYDRA_SESSION_TOKEN": row.token} if launch else {}
