"""Judges what a live Claude Code is doing. It uses no clock and does no I/O.

Until the agent has started, its screen shows whether it waits at a dialog. After that there are two sources.
The latest hook event is prompt and detailed, but some changes fire no hook. Claude Code's own status file
covers those, but lags. So the hook is believed unless the status has had time to catch up and disagrees.
"""

from dataclasses import dataclass, replace

from hydra_daemon.agents.asking import AgentQuestion
from hydra_daemon.agents.claude.state import Status
from hydra_daemon.agents.faults import after_api_error, fault_in
from hydra_daemon.agents.reports import CONVERSATION_LOST, ActivityState
from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import format_duration
from hydra_daemon.model import Fault
from hydra_shell.records import HookRecord

STATUS_LAG = 0.5
"""The status file and the transcript follow a hook by a moment. For this long the hook alone counts."""
_TIME_TO_SHOW_A_SUBAGENT = 5.0
"""On a busy machine the status may still be idle when a short turn has ended and left a subagent at work."""
_TIME_TO_DENY = 5.0
"""An unattended agent's dialog shows for as long as the hook takes to deny it."""

_AT_A_PROMPT = {"AskUserQuestion": "has a question", "ExitPlanMode": "has a plan to approve"}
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
class ClaudeSignals:
    """What is known of the present life. Durations count only the time that the daemon was awake."""

    hook: HookRecord | None = None
    status: Status | None = None
    started: bool = True
    """This is True once the SessionStart hook has begun."""
    asked: bool = False
    """This is True if the life was launched with a prompt, or is in a turn."""
    screen: str = ""
    """The screen is read only until the agent has started."""
    has_history: bool = False
    """This is True if a model's earlier words may be on the screen, and could pass for a dialog."""
    age: float = 0
    since_hook: float = 0
    since_waiting: float = 0
    """This long has passed since the status turned to `waiting`, or since the last hook if that is later."""
    unattended: bool = False
    background: tuple[str, ...] = ()
    """This holds the type of each background job: `shell` or `subagent`, for example."""
    forgot: bool = False
    """This is True if the conversation's transcript was gone when the life started."""
    unseen: AgentQuestion | None = None
    """The agent waits on this question, although its pane shows no dialog and its status is `busy`."""


def judge(signals: ClaudeSignals, *, dialog_after: float) -> ActivityState:
    doing = _once_started(signals) if signals.started else _before_start(signals, dialog_after)
    # A job that a person ends in the pane fires no hook.
    none_left = doing.activity == "idle" and signals.status is not None and signals.status.status == "idle"
    return replace(doing, background=0 if none_left else len(signals.background))


def api_fault(hook: HookRecord) -> Fault | None:
    """Returns the fault behind the API error that ended a turn.

    Claude Code classes a network error as a server's or as unknown, so the message counts before those
    classes.
    """
    return _API_ERRORS.get(hook.error) or fault_in(hook.detail) or fault_in(hook.error)


def _before_start(signals: ClaudeSignals, dialog_after: float) -> ActivityState:
    overdue = signals.age >= dialog_after
    if overdue and signals.status and signals.status.status != "waiting":  # Its hooks are off.
        return _by_status(signals.status)
    if overdue or not signals.has_history:
        words = " ".join(signals.screen.split())
        for dialog, phrases in _DIALOGS.items():
            if all(phrase in words for phrase in phrases):
                return ActivityState("needs_input", f"waiting at {dialog}")
    if overdue:
        return ActivityState(
            "needs_input", f"not started after {format_duration(dialog_after)}; a dialog may be open"
        )
    return ActivityState()


def _once_started(signals: ClaudeSignals) -> ActivityState:
    hook, status = signals.hook, signals.status
    if question := signals.unseen:
        return (
            ActivityState("needs_input", "has a form")
            if question.kind == "form"
            else _at_a_prompt(question.tool)
        )
    if hook is None:
        return ActivityState("working") if signals.asked else _by_status(status)
    if hook.event == "SessionStart" and signals.forgot and not signals.asked:
        return CONVERSATION_LOST
    by_hook = _by_hook(hook, signals)
    if hook.event in ("SessionStart", "StopFailure"):
        return by_hook
    has_delegated = hook.event == "Stop" and "subagent" in signals.background
    if has_delegated and status and status.is_at_rest and signals.since_hook < _TIME_TO_SHOW_A_SUBAGENT:
        return by_hook
    # No hook tells of Esc, or of a person's answer at a permission prompt. And Stop fires while subagents
    # work, and before the user's own Stop hooks have had their say.
    by_status = _by_status(status if signals.since_hook >= STATUS_LAG or hook.event == "Stop" else None)
    if by_status.activity == "needs_input" and signals.unattended and signals.since_waiting < _TIME_TO_DENY:
        by_status = ActivityState("working")
    return by_hook if by_status.activity in ("unknown", by_hook.activity) else by_status


def _by_hook(hook: HookRecord, signals: ClaudeSignals) -> ActivityState:
    match hook.event:
        case "SessionStart":
            return ActivityState("working" if signals.asked else "idle")
        case "Stop" if count := signals.background.count("subagent"):
            return ActivityState("working", f"waiting for {count} subagent{'s' * (count > 1)}")
        case "Stop":
            return ActivityState("idle")
        case "StopFailure":
            return after_api_error(hook.detail or hook.error, api_fault(hook))
        case "PermissionRequest":
            return _at_a_prompt(hook.detail)
        case "PreToolUse":
            return ActivityState("working", f"running {one_line(hook.detail, 80)}")
        case _:
            return ActivityState("working")


def _at_a_prompt(tool: str) -> ActivityState:
    return ActivityState(
        "needs_input", _AT_A_PROMPT.get(tool) or f"waiting at a permission prompt for {one_line(tool, 80)}"
    )


def _by_status(status: Status | None) -> ActivityState:
    match status:
        case Status(is_at_rest=True):
            return ActivityState("idle")
        case Status(status="busy"):
            return ActivityState("working")
        case Status(status="waiting", waiting_for="" | "dialog open"):
            return ActivityState("needs_input", "waiting at a dialog")
        case Status(status="waiting", waiting_for=what):
            return ActivityState("needs_input", f"waiting at a dialog ({one_line(what, 80)})")
        case _:
            return ActivityState()
