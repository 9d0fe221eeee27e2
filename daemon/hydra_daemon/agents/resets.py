"""Reads when a usage limit resets from an agent's error message. It uses no clock and does no I/O.

A message gives the time in one of three ways: as seconds since the epoch ("limit reached|1767225600"), as a
span ("try again in 2h 5m"), or by the clock ("resets Jan 3 at 5pm (Europe/Paris)").
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_LONGEST_WAIT = 32 * 86400
"""A monthly limit resets within this. A later time is a misreading."""
_JUST_PAST = timedelta(minutes=10)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_EPOCH = re.compile(r"limit reached\|(\d{10})\b", re.IGNORECASE)
_SPAN = re.compile(
    r"(?:resets?|try again|retry) (?:in|after) ((?:\d{1,6} ?[dhms][a-z]*,? ?)+)", re.IGNORECASE
)
_CLOCK = re.compile(
    r"(?:resets?|try again) (?:at |on )?"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)?"
    r"(?: ?\((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)


def reset_time(message: str, said_at: float, local: tzinfo | None = None) -> float | None:
    """Returns when the limit resets, in seconds since the epoch, or None if the message gives no sane time.

    A time of day has no seconds, so it means the end of that minute. If it names no zone, it is in `local`.
    """
    reset = None
    if epoch := _EPOCH.search(message):
        reset = float(epoch[1])
    elif span := _SPAN.search(message):
        units = {"d": 86400, "h": 3600, "ms": 0.001, "mil": 0.001, "m": 60, "s": 1}
        parts = re.findall(r"(\d+) ?(ms|mil|[dhms])", span[1].lower())
        reset = said_at + sum(int(count) * units[unit] for count, unit in parts)
    elif clock := _CLOCK.search(message):
        with suppress(ValueError, OSError, ZoneInfoNotFoundError):
            zone = ZoneInfo(clock["zone"]) if clock["zone"] else local
            reset = _next_occurrence(clock, datetime.fromtimestamp(said_at, UTC).astimezone(zone)) + 60
    return reset if reset and reset - said_at <= _LONGEST_WAIT else None


def zone_of(environment: Mapping[str, str]) -> tzinfo | None:
    """Returns the zone in which an agent with this environment writes times. None means this machine's."""
    with suppress(ValueError, OSError, KeyError):
        return ZoneInfo(environment["TZ"].removeprefix(":"))
    return None


def _next_occurrence(clock: re.Match[str], now: datetime) -> float:
    """Returns the next moment that matches the time, and the date if one is given.

    A time that has only just passed is not taken for tomorrow's, since the server's clock may be behind.
    """
    hour = int(clock["hour"])
    if half := clock["half"]:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    moment = now.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
    if month := clock["month"]:
        year = int(clock["year"] or now.year)
        moment = moment.replace(year=year, month=_MONTHS.index(month.lower()) + 1, day=int(clock["day"]))
    if moment < now - _JUST_PAST and not clock["year"]:
        moment = moment.replace(year=now.year + 1) if month else moment + timedelta(days=1)
    return moment.timestamp()
