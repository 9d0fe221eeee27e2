"""Follows one Codex with no hook: by its rollout, its pane's title and, until it has started, its screen."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from hydra_daemon.agents.codex.approvals import Approvals
from hydra_daemon.agents.codex.launching import codex_home
from hydra_daemon.agents.codex.rollout import Rollout, TurnEvent, find_labelled, find_rollout
from hydra_daemon.agents.faults import after_api_error, fault_in
from hydra_daemon.agents.kind import Observer, Subject
from hydra_daemon.agents.reports import FORGOT, Block, Doing, Glance, Sighting, Spending
from hydra_daemon.agents.resets import reset_time, zone_of
from hydra_daemon.agents.transcript import Transcript, note_denials
from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import from_iso, spoken
from hydra_daemon.model import Fault

_COARSE_TIMES = 2.0
"""Some file systems round the time of a write down by this many seconds."""
_APPROVAL = re.compile(r"\[ . \] Action Required")
_AT_AN_APPROVAL = Doing("needs_input", "waiting for an approval")
_DIALOGS = {
    "the dialog that asks whether to trust this folder": "Trust this folder?",
    "the menu that offers an update": "Skip until next version",
    "the first-run dialog about logging in": "Sign in with ChatGPT",
    "the dialog that asks whether to trust its hooks": "Hooks need review",
}
_FAULTS: dict[str, Fault] = {
    r'usage_limit|rate_limit|"http_status_code": 429': "rate_limit",
    r'unauthorized|"http_status_code": 401': "auth",
    r'server_error|overloaded|"http_status_code": 5\d\d': "server",
    r"connection_failed|disconnected": "network",
}


@dataclass(frozen=True, slots=True)
class CodexSignals:
    started: bool
    """It has listed its tools, which it does only past its dialogs."""
    awaited: bool
    """This life was given a prompt that is not in the rollout yet."""
    turn: TurnEvent | None
    tool: str | None = None
    forgot: bool = False
    """It lost its rollout, and has had nothing since but the opening prompt."""


def judge(signs: CodexSignals, glance: Glance) -> Doing:
    turn = signs.turn
    if not signs.started:
        return _before_start(glance, has_history=turn is not None)
    if signs.awaited or turn is None or turn.kind == "task_started":
        if _APPROVAL.match(glance.title):
            return _AT_AN_APPROVAL
        return Doing("working", signs.tool and f"running {one_line(signs.tool, 80)}")
    if turn.error is not None:
        known = (fault for pattern, fault in _FAULTS.items() if re.search(pattern, turn.error_code))
        return after_api_error(turn.error, next(known, None) or fault_in(turn.error))
    return FORGOT if signs.forgot else Doing("idle")


def _before_start(glance: Glance, *, has_history: bool) -> Doing:
    """With a history, a model's words may be on the screen."""
    overdue = glance.age >= glance.dialog_after
    for dialog, phrase in _DIALOGS.items():
        if phrase in glance.screen and (overdue or not has_history):
            return Doing("needs_input", f"waiting at {dialog}")
    if overdue:
        return Doing("needs_input", f"not started after {spoken(glance.dialog_after)}; a dialog may be open")
    return Doing()


class CodexObserver(Observer):
    tells_activity = counts_tokens = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.questions: Approvals = Approvals(subject)
        self._was_working = False
        self._last_turn: TurnEvent | None = None
        self._real_ids: dict[str, str] = {}
        """The id that Codex was found to have picked, by the placeholder that it has yet to replace."""

    def find_transcript(self, conversation: str) -> Rollout | None:
        assert self.subject.launch, "a hand-started one is not recognised"
        home, created_at = codex_home(self.subject.launch), self.subject.created_at
        if path := find_rollout(home, conversation):
            return Rollout(path, conversation, created_at)
        if self.subject.agent and (
            real_id := find_labelled(home, conversation, from_iso(created_at) - _COARSE_TIMES)
        ):
            self._real_ids[conversation] = real_id
        return None

    def gives_receipts(self) -> bool:
        return True

    def is_idle(self) -> bool | None:
        return not self._rollout.turn_is_open if self._rollout else None

    def take_stock(self, transcript: Transcript | None) -> Spending:
        if not isinstance(transcript, Rollout):
            return Spending()
        note_denials(self.subject.files, self.subject.life, transcript)
        return Spending(None, transcript.context_percent, ("tokens",) if transcript.has_delegated else ())

    def look(self, glance: Glance) -> Sighting:
        self._note_real_id()
        files, life, rollout = self.subject.files, self.subject.life, self._rollout
        turn, began_at = rollout.turn if rollout else None, int(files.word(f"{life}.offset") or 0)
        signs = CodexSignals(
            started=files.of_life(life, "tools").exists(),
            awaited=files.of_life(life, "asked").exists() and (turn is None or turn.offset <= began_at),
            turn=turn,
            tool=rollout.open_calls[0].tool if rollout and rollout.open_calls else None,
            forgot=bool(rollout and rollout.turns == 1 and files.of_life(life, "forgot").exists()),
        )
        doing = judge(signs, glance)
        if glance.title or doing.activity != "working":  # a new daemon's first look has no title yet
            self.questions.see(rollout.open_calls if rollout and doing == _AT_AN_APPROVAL else [])
        if doing.detail:  # a server's refusal may quote the key
            doing = replace(doing, detail=redact(doing.detail, self.subject.environment, only_secrets=True))
        # A short turn can begin and end between two looks.
        is_news = turn != self._last_turn and (self._last_turn is not None or self._was_working)
        ended = is_news and doing.activity == "idle" and turn is not None and turn.kind == "task_complete"
        busy = self._was_working = doing.activity in ("working", "needs_input", "unknown")
        self._last_turn = turn
        since = turn.at if turn else None
        # Codex keeps the file open, so nothing announces a line in it.
        return Sighting(
            doing, turn, ended, not signs.started, 0.5 if busy else 1, signs.started and busy, since
        )

    def block(self) -> Block | None:
        turn = self._rollout.turn if self._rollout else None
        if turn is None or turn.error is None:
            return None
        return Block(
            str(turn.offset), turn.at, reset_time(turn.error, turn.at, zone_of(self.subject.environment))
        )

    def _note_real_id(self) -> None:
        """Only `look` calls this: while the agent lives, no launch can be writing the same file."""
        files = self.subject.files
        if real_id := self._real_ids.pop(files.conversation() or "", None):
            with suppress(OSError):  # The next look finds it again.
                files.replace("conversation", f"{real_id}\n".encode())

    @property
    def _rollout(self) -> Rollout | None:
        transcript = self.subject.transcript
        return transcript if isinstance(transcript, Rollout) else None
