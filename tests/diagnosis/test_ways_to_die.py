"""Each way to die or stall, on real tmux, and what Hydra then says of it."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from support.hydra import eventually

MARKER = 'echo "[uds-messaging] Shutting down" >>"$HYDRA_DEBUG_LOG"'
VANISHED = "tmux no longer reports the session; whether the agent meant to exit is unknown"
KILLED = "ended with code 137: killed by SIGKILL, or it exited with that code itself"
READY = "touch ready; sit"
TWO_LIVES = {"restart": "on-failure", "maxRestarts": 1}


@dataclass
class Death:
    script: str
    cause: str
    reason: str
    labels: dict = field(default_factory=dict)
    """Those that differ from: not vanished, no fault, not in flight, no signal."""
    blow: Callable | None = None
    """Dealt once the script has made the file `ready`."""
    settings: dict = field(default_factory=dict)
    lives: int = 1
    plain: bool = False


def sending(number, to="pid"):
    return lambda hydra, session: os.kill(session[to], number)


def kill_session(hydra, session):
    hydra.tmux("kill-session", "-t", session["sessionId"])


def kill_server(hydra, session):
    hydra.tmux("kill-server")


def stop(hydra, session):
    hydra.request("kill", name=session["name"])


DEATHS = {
    "exit 0": Death("true", "finished", "finished", plain=True),
    "exit 0 after a complaint": Death("echo ECONNREFUSED >&2", "finished", "finished", plain=True),
    "last words on stderr": Death(
        "echo fine; echo 'no such branch' >&2; exit 3",
        "crashed",
        "exited with code 3: no such branch",
        plain=True,
    ),
    "last words on the screen": Death(
        "echo 'No conversation found'; exit 2", "crashed", "exited with code 2: No conversation found"
    ),
    "no last words": Death("exit 7", "crashed", "exited with code 7", plain=True),
    "last words in colour": Death(
        r"printf '\e[31mred\e[0m\e]0;title\a\n' >&2; exit 1", "crashed", "exited with code 1: red", plain=True
    ),
    "an exception in Node": Death(
        r"printf 'Error: boom\n    at main (x.js:1)\n\nNode.js v22.1.0\n' >&2; exit 1",
        *("crashed", "exited with code 1: Error: boom"),
        plain=True,
    ),
    "a command that is missing further in": Death(
        "no-such-tool",
        "crashed",
        "exited with code 127: bash: line 1: no-such-tool: command not found",
        plain=True,
    ),
    "exit 255": Death("exit 255", "signalled", "exited with code 255", plain=True),
    "exit 137": Death("exit 137", "signalled", KILLED, {"signal": 9}, plain=True),
    "SIGKILL when idle": Death(
        f"start; turn; finish; {READY}", "signalled", KILLED, {"signal": 9}, sending(9)
    ),
    "SIGKILL in a turn": Death(
        f"start; turn; {READY}", "signalled", KILLED, {"signal": 9, "inFlight": True}, sending(9)
    ),
    "SIGKILL after Esc": Death(
        f"start; turn; status idle; {READY}", "signalled", KILLED, {"signal": 9}, sending(9)
    ),
    "SIGTERM": Death(
        *(READY, "signalled", "ended with code 143: killed by SIGTERM, or it exited with that code itself"),
        *({"signal": 15}, sending(signal.SIGTERM)),
    ),
    "a segmentation fault": Death(
        "ulimit -c 0; kill -SEGV $$",
        *("signalled", "ended with code 139: killed by SIGSEGV, or it exited with that code itself"),
        {"signal": 11},
    ),
    "SIGTERM to the loop": Death(
        *(READY, "signalled", "its loop was sent SIGTERM and passed it on; the agent ended with code 143"),
        *({"signal": 15}, sending(signal.SIGTERM, "loopPid")),
    ),
    "SIGKILL to the loop": Death(
        f"start; turn; {READY}",
        *("lost", "its loop ended without leaving a record, so how the agent ended is unknown"),
        *({"inFlight": True}, sending(signal.SIGKILL, "loopPid")),
    ),
    "kill-session": Death(READY, "signalled", VANISHED, {"sessionVanished": True, "signal": 1}, kill_session),
    "kill-server": Death(READY, "signalled", VANISHED, {"sessionVanished": True, "signal": 1}, kill_server),
    "kill-session at a rate limit": Death(
        f"start; turn; fail rate_limit 'API Error: 429'; {READY}",
        *("signalled", f"{VANISHED} (after a rate limit)"),
        *({"sessionVanished": True, "signal": 1, "fault": "rate_limit"}, kill_session),
    ),
    "hydra kill": Death(READY, "stopped", "stopped on request", {"signal": 15}, stop),
    "hydra kill, with TERM ignored": Death(
        f"trap '' TERM; {READY}", "stopped", "stopped on request", {"signal": 9}, stop
    ),
    "a person quits": Death(
        f"""start; {MARKER}; hook SessionEnd '"reason":"prompt_input_exit"'""", "quit", "quit from its pane"
    ),
    "it shuts itself down": Death(
        f"start; {MARKER}",
        "self_exit",
        "shut itself down: exit code 0, with the shutdown marker in its debug log",
    ),
    "an earlier life's shutdown marker": Death(
        f"start; ((HYDRA_LIFE)) || {MARKER}", "finished", "finished", settings=TWO_LIVES, lives=2
    ),
    "an earlier life's turn and API error": Death(
        "start; ((HYDRA_LIFE)) || { turn; fail rate_limit 429; turn; }; exit 4",
        *("crashed", "exited with code 4; its restart budget of 1 is spent"),
        settings=TWO_LIVES,
        lives=2,
    ),
    "an earlier life's last words": Death(
        "((HYDRA_LIFE)) || echo 'old news'; exit 4",
        *("crashed", "exited with code 4; its restart budget of 1 is spent"),
        settings=TWO_LIVES,
        lives=2,
        plain=True,
    ),
    "its directory is removed": Death(
        'rmdir "$PWD"; exit 4',
        *(
            "launch_failed",
            "could not start: {work}: No such file or directory; its restart budget of 1 is spent",
        ),
        settings=TWO_LIVES,
        lives=2,
        plain=True,
    ),
    "it never gets as far as SessionStart": Death(
        "echo 'unknown option --x' >&2; exit 1",
        "launch_failed",
        "could not start: exited with code 1 before it was ready, twice running: unknown option --x",
        settings={"restart": "always"},
        lives=2,
    ),
    "a full disk": Death(
        "echo 'write: No space left on device' >&2; exit 1",
        *("crashed", "exited with code 1: write: No space left on device (after a full disk)"),
        {"fault": "disk_full"},
        plain=True,
    ),
    "a refused login": Death(
        "start; turn; fail authentication_failed 'API Error: 401'; exit 1",
        *("crashed", "exited with code 1 (after an authentication failure)", {"fault": "auth"}),
    ),
    "a network error": Death(
        "echo 'connect ECONNREFUSED' >&2; exit 1",
        *(
            "crashed",
            "exited with code 1: connect ECONNREFUSED (after a network error)",
            {"fault": "network"},
        ),
        plain=True,
    ),
    "a model's talk of errors": Death(
        "start; turn; echo 'API Error: 429'; exit 1", "crashed", "exited with code 1", {"inFlight": True}
    ),
}

TRUST = "echo 'Trust this folder?'; echo '> No, exit'; echo '  Yes, I trust this folder'"
STALLS = {
    "the trust dialog": (
        TRUST,
        "needs_input",
        "waiting at the dialog that asks whether to trust this folder",
    ),
    "a first-run dialog": (
        "echo 'Do you want to use this API key?'",
        *("needs_input", "waiting at the first-run dialog about using an API key"),
    ),
    "an unknown dialog": ("echo 'Go on?'", "needs_input", "not started after 3s; a dialog may be open"),
    "a permission prompt": (
        """start; turn; hook PermissionRequest '"tool_name":"Bash"'; status waiting""",
        *("needs_input", "waiting at a permission prompt for Bash"),
    ),
    "a question to the person": (
        "start; turn; tool AskUserQuestion; status waiting 'input needed'",
        *("needs_input", "waiting at a dialog (input needed)"),
    ),
    "an error that will not pass": (
        "start; turn; fail billing_error 'No credit'",
        *("needs_input", "its turn ended in an error that waiting will not mend (No credit)"),
    ),
    "a rate limit": (
        "start; turn; fail rate_limit 'API Error: 429'",
        *("blocked", "a rate limit (API Error: 429); will be prompted at "),
    ),
    "a server error": (
        "start; turn; fail server_error 'API Error: 529'",
        *("blocked", "a server error (API Error: 529); will be prompted at "),
    ),
    "a network error": (
        "start; turn; fail unknown 'Connection error.'",
        *("blocked", "a network error (Connection error.); will be prompted at "),
    ),
    "a refused login": (
        "start; turn; fail authentication_failed 'API Error: 401'",
        *("blocked", "an authentication failure (API Error: 401); a person must log in"),
    ),
    "a tool that hangs": (
        "start; turn; tool Bash",
        "stalled",
        "no sign of progress for 2s while running Bash",
    ),
    "SIGSTOP": ("start; turn; kill -STOP $$", "stalled", "no sign of progress for 2s"),
}


@pytest.mark.parametrize("death", DEATHS.values(), ids=DEATHS)
def test_a_death_gets_its_cause_labels_and_sentence(hydra, standin, death):
    (hydra.bash if death.plain else standin)("it", death.script, **{"restart": "never", **death.settings})
    if death.blow:
        eventually((hydra.work / "ready").exists)
        death.blow(hydra, hydra.until("it", lambda session: session["pid"] and session["loopPid"]))
    session = hydra.until("it", lambda session: session["endedAt"])

    exits = hydra.request("why", name="it")
    expected = {"sessionVanished": False, "fault": None, "inFlight": False, "signal": None, **death.labels}
    reason = death.reason.format(work=hydra.work)
    expected |= {"cause": death.cause, "reason": reason}
    assert len(exits) == death.lives
    assert {key: exits[-1][key] for key in expected} == expected
    assert bool(exits[-1]["crashLog"]) == (death.cause not in ("finished", "quit", "stopped"))
    assert session["lastExit"] == exits[-1]
    assert hydra.events(session="it")[-1]["text"] == reason
    assert hydra.request("thread", name="it")[-1]["text"].endswith(reason)


@pytest.mark.parametrize(("script", "activity", "detail"), STALLS.values(), ids=STALLS)
def test_a_stall_is_named_and_the_agent_left_alone(hydra, standin, script, activity, detail):
    hydra.env |= {"HYDRA_DIALOG_AFTER": "3", "HYDRA_STALL_AFTER": "2"}
    standin("it", f"{script}; read -r; touch answered")

    session = hydra.until("it", lambda it: (it["activityDetail"] or "").startswith(detail), activity=activity)

    assert (session["state"], session["life"], session["restartsLeft"]) == ("running", 0, 10)
    assert detail.startswith(hydra.events(f"session.{activity}", "it")[-1]["text"])
    assert not (hydra.work / "answered").exists()
