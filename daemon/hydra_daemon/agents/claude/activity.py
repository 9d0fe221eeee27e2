"""What a live Claude Code is doing, judged from its hooks and its own status. No clock, no I/O."""

from dataclasses import dataclass

from hydra_daemon.agents.claude.state import Status
from hydra_daemon.agents.faults import FAULT_WORDS, fault_in
from hydra_daemon.agents.reports import Doing
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import spoken
from hydra_daemon.model import Fault
from hydra_shell.records import HookRecord

STATUS_LAG = 0.5
"""The status file and the transcript follow a hook by a moment. For this long the hook alone counts."""

_API_ERRORS: dict[str, Fault] = {"authentication_failed": "auth", "rate_limit": "rate_limit"}
_DIALOGS = {
    "the dialog that asks whether to trust this folder": ("Yes, I trust this folder", "No, exit"),
    "the dialog that asks whether to trust this repository": ("Yes, I trust this repository", "No, exit"),
    "the first-run dialog about using an API key": ("Do you want to use this API key?",),
    "the first-run dialog about a text style": ("Choose the text style",),
    "the first-run dialog about logging in": ("Select login method",),
    "the warning about Bypass Permissions mode": ("Bypass Permissions mode", "Yes, I accept"),
    "the dialog about this project's MCP servers": ("MCP server", "found in this project"),
    "the warning about development channels": ("I am using this for local development",),
}


@dataclass(frozen=True, slots=True)
class Signs:
    """All of them from the present life. Durations count only the time that the daemon was awake."""

    hook: HookRecord | None = None
    status: Status | None = None
    started: bool = True
    """Its SessionStart hook has begun."""
    asked: bool = False
    """It was launched with a prompt, and has not answered it."""
    screen: str = ""
    """Only from before it started."""
    has_history: bool = False
    """A model's earlier words may be on that screen."""
    age: float = 0
    since_hook: float = 0


def judge(signs: Signs, *, dialog_after: float) -> Doing:
    return _once_started(signs) if signs.started else _before_start(signs, dialog_after)


def api_fault(hook: HookRecord) -> Fault | None:
    """Of a turn that an API error ended. Claude Code calls a network error a server's, or unknown."""
    return _API_ERRORS.get(hook.error) or fault_in(hook.detail) or fault_in(hook.error)


def _before_start(signs: Signs, dialog_after: float) -> Doing:
    overdue = signs.age >= dialog_after
    if overdue and signs.status and signs.status.status != "waiting":  # its hooks are switched off
        return _by_status(signs.status)
    if overdue or not signs.has_history:
        words = " ".join(signs.screen.split())
        for dialog, phrases in _DIALOGS.items():
            if all(phrase in words for phrase in phrases):
                return Doing("needs_input", f"waiting at {dialog}")
    if overdue:
        return Doing("needs_input", f"not started after {spoken(dialog_after)}; a dialog may be open")
    return Doing()


def _once_started(signs: Signs) -> Doing:
    hook, status = signs.hook, signs.status
    if hook is None:
        return Doing("working") if signs.asked else _by_status(status)
    by_hook = _by_hook(hook, signs.asked)
    if hook.event in ("SessionStart", "Stop", "StopFailure"):
        return by_hook
    # No hook tells of Esc, or of a person's answer at a permission prompt.
    by_status = _by_status(status if signs.since_hook >= STATUS_LAG else None)
    return by_hook if by_status.activity in ("unknown", by_hook.activity) else by_status


def _by_hook(hook: HookRecord, asked: bool) -> Doing:
    match hook.event:
        case "SessionStart":
            return Doing("working" if asked else "idle")
        case "Stop":
            return Doing("idle")
        case "StopFailure":
            return _after_api_error(hook)
        case "PermissionRequest":
            return Doing("needs_input", f"waiting at a permission prompt for {one_line(hook.detail, 80)}")
        case "PreToolUse":
            return Doing("working", f"running {one_line(hook.detail, 80)}")
        case _:
            return Doing("working")


def _by_status(status: Status | None) -> Doing:
    match status:
        case Status(status="idle"):
            return Doing("idle")
        case Status(status="busy"):
            return Doing("working")
        case Status(status="waiting", waiting_for=what):
            return Doing("needs_input", f"waiting for a person: {one_line(what, 80) or 'a dialog is open'}")
        case _:
            return Doing()


def _after_api_error(hook: HookRecord) -> Doing:
    said = one_line(hook.detail or hook.error, 160)
    match fault := api_fault(hook):
        case "rate_limit" | "server" | "network":
            return Doing("blocked", f"{FAULT_WORDS[fault]} ({said})", fault)
        case "auth":
            return Doing("blocked", f"{FAULT_WORDS[fault]} ({said}); waiting for a person to log in", fault)
        case _:
            return Doing(
                "needs_input", f"its turn ended in an error that waiting will not mend ({said})", fault
            )
