"""Keeps the values of an agent's environment out of what is shown or kept."""

import json
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|DSN|WEBHOOK", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:]*:[^/\s@]+@")
_PLAIN_SETTING = re.compile(r"true|false|null|none|auto|\d{1,5}", re.IGNORECASE)


def redact(text: str, environment: Mapping[str, str], *, only_secrets: bool = False) -> str:
    """Writes `$NAME` for each value. Short values such as `1` stand in ordinary text, and are left."""
    names: dict[str, str] = {}
    for name, value in environment.items():
        named_as_secret = _SECRET_NAME.search(name) and not _PLAIN_SETTING.fullmatch(value)
        secret = named_as_secret or _URL_WITH_PASSWORD.search(value)
        if secret or not only_secrets:
            forms = (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
            if len(value) >= (4 if secret else 8):
                names.update({form: name for form in forms if form in text})
            names.update({line: name for line in value.splitlines() if len(line) >= 16 and line in text})
    if not names:
        return text
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: f"${names[found[0]]}", text)
