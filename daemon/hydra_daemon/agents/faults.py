"""What keeps an agent from its model, and the words by which each fault is known."""

import re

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
    "rate_limit": r"API Error: 429|429 Too Many Requests|rate_limit",
    "network": r"\bE(CONNREFUSED|CONNRESET|NOTFOUND|TIMEDOUT|AI_AGAIN)\b|Unable to connect"
    r"|Connection ?(error|refused)|Network is unreachable|Request timed out",
    "server": r"API Error: 5\d\d|overloaded_error|server_error",
}


def fault_in(text: str) -> Fault | None:
    return next(
        (fault for fault, words in _COMPLAINTS.items() if re.search(words, text, re.IGNORECASE)), None
    )
