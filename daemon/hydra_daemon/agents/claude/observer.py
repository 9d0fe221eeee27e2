"""Follows one Claude Code by its status file, its transcript and, if Hydra started it, its hooks."""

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
    LEFT_FILES,
    WAITS_AT_A_LIMIT,
    Status,
    find_transcript,
    read_status,
)
from hydra_daemon.agents.claude.transcript import ClaudeTranscript
from hydra_daemon.agents.kind import Observer, Subject
from hydra_daemon.agents.reports import Block, Doing, Glance, Sighting, Spending
from hydra_daemon.agents.resets import reset_time, zone_of
from hydra_daemon.agents.transcript import Transcript, note_denials
from hydra_daemon.base.redaction import redact
from hydra_daemon.host.processes import Process
from hydra_shell.records import HookRecord, latest_hook

_SOON, _LATER, _SELDOM = 0.1, 1.0, 5.0
_SUBSCRIPTION_LIMIT = re.compile(r"hit your .*limit .* resets")


class ClaudeObserver(Observer):
    tells_activity = counts_tokens = receipts_fetches = True

    def __init__(self, subject: Subject, home: Path) -> None:
        super().__init__(subject)
        self._home = home
        self._supervised = subject.launch is not None
        self.activity_file = subject.files / "activity" if self._supervised else None
        self._heard: tuple[Process | None, HookRecord | None] = (None, None)
        self._heard_at = 0.0
        self._doing = Doing()
        self._waiting_at = 0.0
        self._has_had_status: Process | None = None
        self._last_stop = self._latest_hook() if self.is_idle() is not False else None
        """The one whose turn is known to have ended."""
        self._left: dict[str, str] = {}
        self.questions: ClaudeQuestions = ClaudeQuestions(subject, self._status)
        self._directory: str | None = None
        launch = subject.launch
        fresh = launch.conversation if launch and not (launch.resumed or launch.fork_from) else ""
        self._costs = Costs(subject.files / "costs", fresh)

    def conversation(self) -> str | None:
        if self._supervised:
            return super().conversation()
        status = self._status()
        return status.conversation if status else None

    def find_transcript(self, conversation: str) -> ClaudeTranscript | None:
        path = find_transcript(self._home, conversation)
        return ClaudeTranscript(path, conversation, since=self.subject.created_at) if path else None

    def gives_receipts(self) -> bool:
        return self._supervised or self._status() is not None

    def is_idle(self) -> bool | None:
        status = self._status()
        return status.is_at_rest if status else None

    def take_stock(self, transcript: Transcript | None) -> Spending:
        subject, costs = self.subject, self._costs
        if (
            transcript
            and subject.launch
            and (subject.launch.unattended or subject.launch.permission_mode == "dontAsk")
        ):
            note_denials(subject.files, subject.life, transcript)
        if costs.has_grown():
            costs.read_on()
        # A life that was cut off may have spent more than it had said, and one of version 0.1 said nothing.
        cut_off = any(exit.in_flight for exit in subject.ledger.exits.values())
        silent = any(
            not start.keeper and life not in costs.lives for life, start in subject.ledger.starts.items()
        )
        hidden = self._doing.activity == "needs_input"  # a dialog covers the status line
        partial = costs.usd is not None and (cut_off or silent or hidden)
        return Spending(costs.usd, costs.context_percent, ("costUsd",) if partial else ())

    def settings_as_left(self) -> Mapping[str, str]:
        return self._left

    def directory(self) -> str | None:
        return self._directory

    def look(self, glance: Glance) -> Sighting:
        before, signs, (_, hook) = self._doing, self._signs(glance), self._heard
        if signs.status:
            self._has_had_status = self.subject.agent
        # As it shuts down it takes its status away, which says nothing of whether it had come to rest.
        is_leaving = not signs.status and self._has_had_status and self._has_had_status == self.subject.agent
        is_in_doubt = is_leaving and hook and hook.event == "Stop"
        self._doing = doing = before if is_in_doubt else judge(signs, dialog_after=glance.dialog_after)
        self._take_note(signs)
        if hook is None:
            turn_ended = (before.activity, doing.activity) == ("working", "idle")
        elif turn_ended := hook.event == "Stop" and doing.activity == "idle" and hook != self._last_stop:
            self._last_stop = hook
        holds_for = _holds_for(doing, signs, glance)
        return Sighting(doing, hook, turn_ended, not signs.started, holds_for, since=self._written_at(doing))

    def block(self) -> Block | None:
        hook = self._latest_hook()
        with suppress(OSError):
            if hook and hook.event == "StopFailure":
                since = self.subject.files.of_life(hook.life, "hook").stat().st_mtime
                lifts_at = reset_time(hook.detail, since, zone_of(self.subject.environment))
                has_timer = lifts_at is not None and not (self.subject.files / WAITS_AT_A_LIMIT).exists()
                alone = has_timer and bool(_SUBSCRIPTION_LIMIT.search(hook.detail))
                return Block(f"{hook.life}:{hook.id}:{since}", since, lifts_at, alone)
        return None

    def _take_note(self, signs: ClaudeSignals) -> None:
        left = {name: self.subject.files.word(file) for name, file in LEFT_FILES.items()}
        self._left = {
            name: "manual" if value == "default" else value for name, value in left.items() if value
        }
        self._directory = (signs.status and signs.status.directory) or self._directory

    def _written_at(self, doing: Doing) -> float | None:
        files = self.subject.files
        with suppress(OSError):
            marker = (
                files / "turn" if doing.activity == "working" else files.of_life(self.subject.life, "hook")
            )
            return marker.stat().st_mtime
        return None

    def _signs(self, glance: Glance) -> ClaudeSignals:
        subject = self.subject
        files, life, transcript = subject.files, subject.life, subject.transcript
        # In the order in which the hooks hand over from one to the next, so that a turn is never missed.
        asked = files.of_life(life, "asked").exists() or files.word("turn").startswith(f"{life} ")
        hook = self._latest_hook()
        if (subject.agent, hook) != self._heard:
            self._heard, self._heard_at = (subject.agent, hook), glance.now
        started = not self._supervised or files.of_life(life, "ready").exists()
        # Its SessionStart hook holds it back until its tools are there, whatever it says of itself.
        status = None if self._supervised and started and hook is None else self._status()
        if status is None or status.status != "waiting":
            self._waiting_at = glance.now
        jobs = (line.split() for line in files.word("background").split("\n"))
        return ClaudeSignals(
            hook=hook and self._without_secrets(hook),
            status=status,
            started=started,
            asked=asked,
            screen=glance.screen,
            has_history=bool(
                (transcript and transcript.size) or (subject.launch and subject.launch.fork_from)
            ),
            age=glance.age,
            since_hook=glance.now - self._heard_at,
            since_waiting=glance.now - max(self._waiting_at, self._heard_at),
            unattended=bool(subject.launch and subject.launch.unattended),
            background=tuple(job[-1] for job in jobs if job[:1] == [str(life)]),
            forgot=files.of_life(life, "forgot").exists(),
            unseen=next(
                (each for each in self.questions.look() if each.hides_dialog and not each.settlement), None
            ),
        )

    def _without_secrets(self, hook: HookRecord) -> HookRecord:
        """A server's refusal may quote the key."""
        if hook.event != "StopFailure":
            return hook
        return replace(hook, detail=redact(hook.detail, self.subject.environment, only_secrets=True))

    def _latest_hook(self) -> HookRecord | None:
        return latest_hook(self.subject.files, self.subject.life)

    def _status(self) -> Status | None:
        agent = self.subject.agent
        return read_status(self._home, agent.pid) if agent else None


def _holds_for(doing: Doing, signs: ClaudeSignals, glance: Glance) -> float:
    if signs.since_hook < STATUS_LAG:
        return _SOON
    if not signs.started and signs.age < glance.dialog_after:
        return _LATER / 4
    # Only the status file tells of Esc or of an answer at a prompt. Anything else begins with a hook.
    if signs.hook is None or doing.activity in ("working", "needs_input"):
        return _LATER
    return _SELDOM if doing.background else math.inf
