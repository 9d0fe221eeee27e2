"""Parses and formats times and durations."""

import re
import time
from datetime import UTC, datetime

_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|s|m|h|d)"
_YEAR = 365 * 86400


def iso(seconds: float | None = None) -> str:
    """Formats a Unix time, by default the present one, as ISO 8601 in UTC."""
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_iso(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def parse_duration(value: str | float) -> float:
    """Returns the seconds in a number, or in text such as `500ms`, `2m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d*)?|\.\d+", text):
        text += "s"
    if not re.fullmatch(rf"(?:{_PART}\s*)+", text):
        raise ValueError(f"{value!r} is not a duration; write seconds, or a unit as in 500ms, 2m or 1h")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if seconds > _YEAR:
        raise ValueError(f"{value!r} is longer than a year")
    return seconds


def positive_duration(value: str | float) -> float:
    if (seconds := parse_duration(value)) <= 0:
        raise ValueError("it must be more than zero")
    return seconds


def format_duration(seconds: float) -> str:
    """Formats a duration in at most two units, as in `2.5s`, `45s` or `1h30m`."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    for unit, size, smaller, smaller_size in (
        ("d", 86400, "h", 3600),
        ("h", 3600, "m", 60),
        ("m", 60, "s", 1),
    ):
        if round(seconds) >= size:
            count, rest = divmod(round(seconds), size)
            return f"{count}{unit}" + (f"{rest // smaller_size}{smaller}" if rest >= smaller_size else "")
    return f"{round(seconds)}s"
