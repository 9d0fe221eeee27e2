"""Follows one Claude Code by its status file, its transcript and, if Hydra started it, its hooks.

This module reads those files and remembers what it saw last. activity.py judges what they mean.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.agents.claude.activity import STATUS_LAG, ClaudeSignals, judge
from hydra_daemon.agents.claude.costs import Costs
from hydra_daemon.agents.claude.questions import ClaudeQuestions
from hydra_daemon.agents.claude.state import (
    SHOWN_SETTING_FILES,
    WAITS_AT_A_LIMIT,
    Status,
    find_transcript,
    read_status,
)
from hydra_daemon.agents.claude.transcript import ClaudeTranscript
from hydra_daemon.agents.kind import Observer, ReadOnlySession
from hydra_daemon.agents.reports import ActivityState, Block, Observation, ObserverInput, Spending
from hydra_daemon.agents.resets import reset_time, zone_of
from hydra_daemon.agents.transcript import Transcript, note_denials
from hydra_daemon.base.redaction import redact
from hydra_daemon.host.processes import Process
from hydra_shell.records import HookRecord, latest_hook

_SOON, _LATER, _SELDOM = 0.1, 1.0, 5.0  # These are intervals between polls, in seconds.
_SUBSCRIPTION_LIMIT = re.compile(r"hit your .*limit .* resets")


class ClaudeObserver(Observer):
    tells_activity = counts_tokens = receipts_fetches = True

    def __init__(self, session: ReadOnlySession, home: Path) -> None:
        super().__init__(session)
        self._home = home
        self._supervised = session.launch is not None
        self.activity_file = session.files / "activity" if self._supervised else None
        self._last_seen: tuple[Process | None, HookRecord | None] = (None, None)
        """This is the agent's process and its latest hook event, as they were last read."""
        self._last_seen_at = 0.0
        self._doing = ActivityState()
        self._waiting_at = 0.0
        """The status was last seen to be anything but `waiting` at this time."""
        self._agent_with_status: Process | None = None
        """This is the last process of the agent that was seen to have a status file."""
        self._last_stop = self._latest_hook() if self.is_idle() is not False else None
        """This is the latest hook event whose turn is already known to have ended."""
        self._shown_settings: dict[str, str] = {}
        self.questions: ClaudeQuestions = ClaudeQuestions(session, self._status)
        self._directory: str | None = None
        launch = session.launch
        fresh = launch.conversation if launch and not (launch.resumed or launch.fork_from) else ""
        self._costs = Costs(session.files / "costs", fresh)

    def conversation(self) -> str | None:
        if self._supervised:
            return super().conversation()
        status = self._status()
        return status.conversation if status else None

    def find_transcript(self, conversation: str) -> ClaudeTranscript | None:
        path = find_transcript(self._home, conversation)
        return ClaudeTranscript(path, conversation, since=self.session.created_at) if path else None

    def gives_receipts(self) -> bool:
        return self._supervised or self._status() is not None

    def is_idle(self) -> bool | None:
        status = self._status()
        return status.is_at_rest if status else None

    def read_spending(self, transcript: Transcript | None) -> Spending:
        session, costs = self.session, self._costs
        launch = session.launch
        if transcript and launch and (launch.unattended or launch.permission_mode == "dontAsk"):
            note_denials(session.files, session.life, transcript)
        if costs.has_grown():
            costs.read_new_lines()
        # A life that was cut off may have spent more than it had said, and one of version 0.1 said nothing.
        cut_off = any(exit.in_flight for exit in session.ledger.exits.values())
        silent = any(
            not start.keeper and life not in costs.lives for life, start in session.ledger.starts.items()
        )
        hidden = self._doing.activity == "needs_input"  # A dialog covers the status line.
        partial = costs.usd is not None and (cut_off or silent or hidden)
        return Spending(costs.usd, costs.context_percent, ("costUsd",) if partial else ())

    def settings_last_shown(self) -> Mapping[str, str]:
        return self._shown_settings

    def directory(self) -> str | None:
        return self._directory

    def observe(self, inputs: ObserverInput) -> Observation:
        before = self._doing
        signals = self._read_signals(inputs)
        _, hook = self._last_seen
        if signals.status:
            self._agent_with_status = self.session.agent
        # An agent that shuts down removes its status, which says nothing of whether its turn had ended.
        had_status = self._agent_with_status and self._agent_with_status == self.session.agent
        if had_status and not signals.status and hook and hook.event == "Stop":
            doing = before
        else:
            doing = judge(signals, dialog_after=inputs.dialog_after)
        self._doing = doing
        self._note_settings_and_directory(signals)
        if hook is None:
            turn_ended = (before.activity, doing.activity) == ("working", "idle")
        else:
            turn_ended = hook.event == "Stop" and doing.activity == "idle" and hook != self._last_stop
            if turn_ended:
                self._last_stop = hook
        return Observation(
            doing,
            progress_token=hook,
            turn_ended=turn_ended,
            wants_screen=not signals.started,
            next_poll_in=_time_to_next_poll(doing, signals, inputs),
            since=self._activity_began_at(doing),
        )

    def block(self) -> Block | None:
        hook = self._latest_hook()
        with suppress(OSError):
            if hook and hook.event == "StopFailure":
                since = self.session.files.of_life(hook.life, "hook").stat().st_mtime
                lifts_at = reset_time(hook.detail, since, zone_of(self.session.environment))
                has_timer = lifts_at is not None and not (self.session.files / WAITS_AT_A_LIMIT).exists()
                resumes_itself = has_timer and bool(_SUBSCRIPTION_LIMIT.search(hook.detail))
                return Block(f"{hook.life}:{hook.id}:{since}", since, lifts_at, resumes_itself)
        return None

    def _note_settings_and_directory(self, signals: ClaudeSignals) -> None:
        shown = {name: self.session.files.read_text(file) for name, file in SHOWN_SETTING_FILES.items()}
        self._shown_settings = {
            name: "manual" if value == "default" else value for name, value in shown.items() if value
        }
        self._directory = (signals.status and signals.status.directory) or self._directory

    def _activity_began_at(self, doing: ActivityState) -> float | None:
        files = self.session.files
        with suppress(OSError):
            marker = (
                files / "turn" if doing.activity == "working" else files.of_life(self.session.life, "hook")
            )
            return marker.stat().st_mtime
        return None

    def _read_signals(self, inputs: ObserverInput) -> ClaudeSignals:
        session = self.session
        files, life, transcript = session.files, session.life, session.transcript
        # These are read in the order in which the hooks write them, so that a turn is never missed.
        asked = files.of_life(life, "asked").exists() or files.read_text("turn").startswith(f"{life} ")
        hook = self._latest_hook()
        if (session.agent, hook) != self._last_seen:
            self._last_seen, self._last_seen_at = (session.agent, hook), inputs.now
        started = not self._supervised or files.of_life(life, "ready").exists()
        # The SessionStart hook holds the agent back until its tools are there, whatever its status says.
        status = None if self._supervised and started and hook is None else self._status()
        if status is None or status.status != "waiting":
            self._waiting_at = inputs.now
        jobs = (line.split() for line in files.read_text("background").split("\n"))
        return ClaudeSignals(
            hook=hook and self._without_secrets(hook),
            status=status,
            started=started,
            asked=asked,
            screen=inputs.screen,
            has_history=bool(
                (transcript and transcript.size) or (session.launch and session.launch.fork_from)
            ),
            age=inputs.age,
            since_hook=inputs.now - self._last_seen_at,
            since_waiting=inputs.now - max(self._waiting_at, self._last_seen_at),
            unattended=bool(session.launch and session.launch.unattended),
            background=tuple(job[-1] for job in jobs if job[:1] == [str(life)]),
            forgot=files.of_life(life, "forgot").exists(),
            unseen=next(
                (each for each in self.questions.current() if each.hides_dialog and not each.settlement), None
            ),
        )

    def _without_secrets(self, hook: HookRecord) -> HookRecord:
        """Returns the event with secrets redacted, since a server's refusal may quote the key."""
        if hook.event != "StopFailure":
            return hook
        return replace(hook, detail=redact(hook.detail, self.session.environment, only_secrets=True))

    def _latest_hook(self) -> HookRecord | None:
        return latest_hook(self.session.files, self.session.life)

    def _status(self) -> Status | None:
        agent = self.session.agent
        return read_status(self._home, agent.pid) if agent else None


def _time_to_next_poll(doing: ActivityState, signals: ClaudeSignals, inputs: ObserverInput) -> float:
    if signals.since_hook < STATUS_LAG:
        return _SOON
    if not signals.started and signals.age < inputs.dialog_after:
        return _LATER / 4
    # Only the status file tells of Esc or of an answer at a prompt. Anything else begins with a hook.
    if signals.hook is None or doing.activity in ("working", "needs_input"):
        return _LATER
    return _SELDOM if doing.background else math.inf
