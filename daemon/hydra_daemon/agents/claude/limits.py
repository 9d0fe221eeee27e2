"""When a limit lifts, read from what Claude Code says of it. No clock, no I/O."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_LONGEST_WAIT = 8 * 86400
"""A weekly limit resets within this. A later time is a misreading."""
_JUST_PAST = timedelta(minutes=10)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_EPOCH = re.compile(r"limit reached\|(\d{10})\b", re.IGNORECASE)
_SPAN = re.compile(
    r"(?:resets?|try again|retry) (?:in|after) ((?:\d{1,6} ?[dhms][a-z]*,? ?)+)", re.IGNORECASE
)
_CLOCK = re.compile(
    rf"resets? (?:at |on )?(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?),? (?:at )?)?"
    r"(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)?"
    r"(?: ?\((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)


def reset_time(complaint: str, said_at: float, local: tzinfo | None = None) -> float | None:
    """When a limit says that it lifts, in seconds since the epoch."""
    reset = None
    if epoch := _EPOCH.search(complaint):
        reset = float(epoch[1])
    elif span := _SPAN.search(complaint):
        units = {"d": 86400, "h": 3600, "ms": 0.001, "mil": 0.001, "m": 60, "s": 1}
        parts = re.findall(r"(\d+) ?(ms|mil|[dhms])", span[1].lower())
        reset = said_at + sum(int(count) * units[unit] for count, unit in parts)
    elif clock := _CLOCK.search(complaint):
        with suppress(ValueError, OSError, ZoneInfoNotFoundError):
            zone = ZoneInfo(clock["zone"]) if clock["zone"] else local
            reset = _next_occurrence(clock, datetime.fromtimestamp(said_at, UTC).astimezone(zone))
    return reset if reset and reset - said_at <= _LONGEST_WAIT else None


def _next_occurrence(clock: re.Match[str], now: datetime) -> float:
    """A time that has only just passed is not tomorrow's: the server's clock may be behind."""
    hour = int(clock["hour"])
    if half := clock["half"]:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    moment = now.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
    if month := clock["month"]:
        moment = moment.replace(month=_MONTHS.index(month.lower()) + 1, day=int(clock["day"]))
    if moment < now - _JUST_PAST:
        moment = moment.replace(year=now.year + 1) if month else moment + timedelta(days=1)
    return moment.timestamp()
