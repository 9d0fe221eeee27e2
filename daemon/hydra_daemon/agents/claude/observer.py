"""Follows one Claude Code by its status file, its transcript and, if Hydra started it, its hooks."""

import math
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.agents.claude.activity import STATUS_LAG, Signs, judge
from hydra_daemon.agents.claude.limits import reset_time
from hydra_daemon.agents.claude.state import ClaudeTranscript, Status, find_transcript, read_status
from hydra_daemon.agents.kind import Observer, Subject
from hydra_daemon.agents.reports import Block, Doing, Glance, Sighting
from hydra_daemon.base.redaction import redact
from hydra_daemon.host.processes import Process
from hydra_shell.records import HookRecord, latest_hook

_SOON, _LATER = 0.25, 1.0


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
        self._old_news = self._latest_hook()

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
        return status.status == "idle" if status else None

    def look(self, glance: Glance) -> Sighting:
        (_, earlier_hook), before = self._heard, self._doing
        signs = self._signs(glance)
        _, hook = self._heard
        self._doing = doing = judge(signs, dialog_after=glance.dialog_after)
        if hook is None:
            turn_ended = (before.activity, doing.activity) == ("working", "idle")
        else:
            turn_ended = hook.event == "Stop" and hook not in (earlier_hook, self._old_news)
        return Sighting(doing, hook, turn_ended, not signs.started, _holds_for(doing, signs, glance))

    def block(self) -> Block | None:
        hook = self._latest_hook()
        with suppress(OSError):
            if hook and hook.event == "StopFailure":
                since = self.subject.files.of_life(hook.life, "hook").stat().st_mtime
                return Block(f"{hook.life}:{hook.id}:{since}", since, reset_time(hook.detail, since))
        return None

    def _signs(self, glance: Glance) -> Signs:
        subject = self.subject
        files, life, transcript = subject.files, subject.life, subject.transcript
        # In the order in which the hooks hand over from one to the next, so that a turn is never missed.
        asked = files.of_life(life, "asked").exists() or files.word("turn").startswith(f"{life} ")
        hook = self._latest_hook()
        if (subject.agent, hook) != self._heard:
            self._heard, self._heard_at = (subject.agent, hook), glance.now
        started = not self._supervised or files.of_life(life, "ready").exists()
        return Signs(
            hook=hook and self._without_secrets(hook),
            # Its SessionStart hook holds it back until its tools are there, whatever it says of itself.
            status=None if self._supervised and started and hook is None else self._status(),
            started=started,
            asked=asked,
            screen=glance.screen,
            has_history=bool(
                (transcript and transcript.size) or (subject.launch and subject.launch.fork_from)
            ),
            age=glance.age,
            since_hook=glance.now - self._heard_at,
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


def _holds_for(doing: Doing, signs: Signs, glance: Glance) -> float:
    if signs.since_hook < STATUS_LAG or (not signs.started and signs.age < glance.dialog_after):
        return _SOON
    # Only the status file tells of Esc or of an answer at a prompt. Anything else begins with a hook.
    return _LATER if signs.hook is None or doing.activity in ("working", "needs_input") else math.inf
