import pytest

from hydra_daemon.agents.claude.activity import ClaudeSignals, judge
from hydra_daemon.agents.claude.state import Status
from hydra_daemon.sessions.activity import unless_stalled
from hydra_shell.records import HookRecord

TRUST = "Trust this folder?\n > No, exit\n   Yes, I trust\n this folder"
IDLE, BUSY, WAITING = (Status(word, "", "") for word in ("idle", "busy", "waiting"))


def hook(event, detail="", error=""):
    return HookRecord(v=1, life=0, event=event, error=error, detail=detail, id=1)


def doing(since_progress=0, **signs):
    judged = judge(ClaudeSignals(**signs), dialog_after=10)
    return unless_stalled(judged, since_progress=since_progress, stall_after=600)


@pytest.mark.parametrize(
    ("signs", "activity"),
    [
        ({"started": False}, "unknown"),
        ({"started": False, "age": 10}, "needs_input"),
        ({"started": False, "age": 10, "status": BUSY}, "working"),
        ({"hook": hook("SessionStart")}, "idle"),
        ({"hook": hook("SessionStart"), "asked": True, "status": IDLE, "since_hook": 5}, "working"),
        ({"hook": hook("UserPromptSubmit"), "status": IDLE}, "working"),
        ({"hook": hook("UserPromptSubmit"), "status": IDLE, "since_hook": 1}, "idle"),
        ({"hook": hook("UserPromptSubmit"), "since_hook": 100}, "working"),
        ({"hook": hook("PreToolUse", "AskUserQuestion"), "status": WAITING, "since_hook": 1}, "needs_input"),
        ({"hook": hook("PermissionRequest", "Bash"), "status": BUSY}, "needs_input"),
        ({"hook": hook("PermissionRequest", "Bash"), "status": BUSY, "since_hook": 1}, "working"),
        ({"hook": hook("PermissionRequest", "Bash"), "status": IDLE, "since_hook": 1}, "idle"),
        ({"hook": hook("PermissionDenied", "Bash")}, "working"),
        ({"hook": hook("Stop"), "status": BUSY}, "working"),
        ({"hook": hook("Stop"), "status": IDLE}, "idle"),
        ({"hook": hook("Stop"), "background": ("subagent",)}, "working"),
        ({"hook": hook("Stop"), "background": ("subagent",), "status": IDLE, "since_hook": 1}, "working"),
        ({"hook": hook("Stop"), "background": ("subagent",), "status": IDLE, "since_hook": 5}, "idle"),
        ({"hook": hook("Stop"), "background": ("shell",)}, "idle"),
        ({"hook": hook("PreToolUse"), "status": WAITING, "since_hook": 1, "unattended": True}, "working"),
        ({"hook": hook("SessionStart"), "forgot": True}, "needs_input"),
        ({"hook": hook("StopFailure", error="rate_limit"), "status": IDLE, "since_hook": 1}, "blocked"),
        ({"status": Status("a word from a later version", "", "")}, "unknown"),
    ],
)
def test_activity_follows_the_hooks_and_then_the_status(signs, activity):
    assert doing(**signs).activity == activity


def test_a_dialog_is_named_as_soon_as_it_shows():
    assert "trust this folder" in doing(started=False, screen=TRUST).detail


def test_words_that_a_model_may_have_printed_name_no_dialog():
    assert doing(started=False, screen=TRUST, has_history=True).activity == "unknown"
    assert doing(hook=hook("Stop"), screen=TRUST, age=100).activity == "idle"


def test_only_a_working_agent_can_stall():
    events = ("UserPromptSubmit", "Stop", "PermissionRequest")
    found = [doing(hook=hook(event), since_progress=600).activity for event in events]
    assert found == ["stalled", "idle", "needs_input"]
    assert doing(hook=hook("UserPromptSubmit"), since_progress=599).activity == "working"


@pytest.mark.parametrize(
    ("error", "said", "activity", "fault"),
    [
        ("rate_limit", "You have hit your limit", "blocked", "rate_limit"),
        ("server_error", "API Error: 529 Overloaded", "blocked", "server"),
        ("server_error", "", "blocked", "server"),
        ("server_error", "API Error: Unable to connect to API (ECONNREFUSED)", "blocked", "network"),
        ("unknown", "API Error: Connection error.", "blocked", "network"),
        ("authentication_failed", "Please run /login", "blocked", "auth"),
        ("billing_error", "Credit balance is too low", "needs_input", None),
        ("unknown", "API Error: 400 bad request", "needs_input", None),
    ],
)
def test_an_api_error_is_told_apart_by_what_would_mend_it(error, said, activity, fault):
    found = doing(hook=hook("StopFailure", said, error))
    assert (found.activity, found.fault) == (activity, fault)
    assert (said or error) in found.detail
