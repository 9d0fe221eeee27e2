"""What keeps an agent from its model, and the words by which each fault is known."""

import re

from hydra_daemon.agents.reports import Doing
from hydra_daemon.base.text import one_line
from hydra_daemon.model import Fault

FAULT_WORDS: dict[Fault, str] = {
    "auth": "an authentication failure",
    "rate_limit": "a rate limit",
    "server": "a server error",
    "network": "a network error",
    "disk_full": "a full disk",
}
_COMPLAINTS: dict[Fault, str] = {
    "disk_full": r"No space left on device|\bENOSPC\b|Disk quota exceeded",
    "auth": r"API Error: 401|401 Unauthorized|authentication_(error|failed)|invalid (x-)?api[ -]key",
    "rate_limit": r"API Error: 429|429 Too Many Requests|rate_limit|usage_limit",
    "network": r"\bE(CONNREFUSED|CONNRESET|NOTFOUND|TIMEDOUT|AI_AGAIN)\b|Unable to connect"
    r"|Connection ?(error|refused)|Network is unreachable|Request timed out",
    "server": r"API Error: 5\d\d|overloaded_error|server_error",
}


def fault_in(text: str) -> Fault | None:
    return next(
        (fault for fault, words in _COMPLAINTS.items() if re.search(words, text, re.IGNORECASE)), None
    )


def after_api_error(said: str, fault: Fault | None) -> Doing:
    """What an agent is doing once that error has ended its turn."""
    is_full = re.search(r"prompt is too long|context window|context limit", said, re.IGNORECASE)
    said = one_line(said, 160)
    match fault:
        case "rate_limit" | "server" | "network":
            return Doing("blocked", f"{FAULT_WORDS[fault]} ({said})", fault)
        case "auth":
            return Doing("blocked", f"{FAULT_WORDS[fault]} ({said}); a person must log in", fault)
        case _ if is_full:
            remedy = "Type /compact in `hydra attach NAME`, or begin again: `hydra respawn NAME --fresh`."
            return Doing("needs_input", f"its context is full ({said})", remedy=remedy)
        case _:
            remedy = (
                'Mend that, then `hydra send NAME "Go on"`. Or begin again: `hydra respawn NAME --fresh`.'
            )
            return Doing(
                "needs_input",
                f"its turn ended in an error that waiting will not mend ({said})",
                fault,
                remedy,
            )
