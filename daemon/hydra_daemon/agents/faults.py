"""Recognises, in an error's text, the faults that keep an agent from its model."""

import re

from hydra_daemon.agents.reports import ActivityState
from hydra_daemon.base.text import one_line
from hydra_daemon.model import Fault

FAULT_WORDS: dict[Fault, str] = {
    "auth": "an authentication failure",
    "rate_limit": "a rate limit",
    "server": "a server error",
    "network": "a network error",
    "disk_full": "a full disk",
}
_PATTERNS: dict[Fault, str] = {
    "disk_full": r"No space left on device|\bENOSPC\b|Disk quota exceeded",
    "auth": r"API Error: 401|401 Unauthorized|authentication_(error|failed)|invalid (x-)?api[ -]key",
    "rate_limit": r"API Error: 429|429 Too Many Requests|rate_limit|usage_limit",
    "network": r"\bE(CONNREFUSED|CONNRESET|NOTFOUND|TIMEDOUT|AI_AGAIN)\b|Unable to connect"
    r"|Connection ?(error|refused)|Network is unreachable|Request timed out",
    "server": r"API Error: 5\d\d|overloaded_error|server_error",
}


def fault_in(text: str) -> Fault | None:
    for fault, pattern in _PATTERNS.items():
        if re.search(pattern, text, re.IGNORECASE):
            return fault
    return None


def after_api_error(message: str, fault: Fault | None) -> ActivityState:
    """Returns the activity of an agent whose turn an API error has ended with that message."""
    context_is_full = re.search(r"prompt is too long|context window|context limit", message, re.IGNORECASE)
    message = one_line(message, 160)
    match fault:
        case "rate_limit" | "server" | "network":
            return ActivityState("blocked", f"{FAULT_WORDS[fault]} ({message})", fault)
        case "auth":
            return ActivityState("blocked", f"{FAULT_WORDS[fault]} ({message}); a person must log in", fault)
        case _ if context_is_full:
            remedy = "Type /compact in `hydra attach NAME`, or begin again: `hydra respawn NAME --fresh`."
            return ActivityState("needs_input", f"its context is full ({message})", remedy=remedy)
        case _:
            remedy = (
                'Mend that, then `hydra send NAME "Go on"`. Or begin again: `hydra respawn NAME --fresh`.'
            )
            return ActivityState(
                "needs_input",
                f"its turn ended in an error that waiting will not mend ({message})",
                fault,
                remedy,
            )
