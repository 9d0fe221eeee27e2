from datetime import UTC, datetime

import pytest

from hydra_daemon.agents.resets import reset_time
from hydra_daemon.messages.unblocking import back_off


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


NOW = at("2026-12-30 14:05")


@pytest.mark.parametrize(
    ("complaint", "reset"),
    [
        ("You've hit your limit · resets 3pm (UTC)", at("2026-12-30 15:01")),
        ("You've hit your limit · resets 4:30pm (Europe/Berlin)", at("2026-12-30 15:31")),
        ("5-hour limit reached, resets 12am", at("2026-12-31 00:01")),
        ("Your limit will reset at 18:45", at("2026-12-30 18:46")),
        ("resets 2pm", at("2026-12-30 14:01")),
        ("Weekly limit reached · resets Jan 2, 9am (UTC)", at("2027-01-02 09:01")),
        ("You've hit your weekly limit · resets Jan 2, 2027, 11:32am (UTC)", at("2027-01-02 11:33")),
        ("You've hit your usage limit. Try again at Jan 2nd, 2027 3:04 PM.", at("2027-01-02 15:05")),
        (f"Claude AI usage limit reached|{int(NOW) + 600}", NOW + 600),
        ("Please try again in 2 minutes 5 seconds", NOW + 125),
        ("retry after 500ms", NOW + 0.5),
        ("API Error: 429 slow down", None),
        ("resets 25:00", None),
        ("resets 3pm (Nowhere/Land)", None),
        ("resets Jun 2 at 9am", None),
    ],
)
def test_the_reset_time_is_read_from_the_complaint(complaint, reset):
    """A time of day has no seconds, so the limit may hold to the end of that minute."""
    assert reset_time(complaint, NOW, local=UTC) == reset


def test_back_off_doubles_up_to_a_ceiling():
    assert [back_off(30, attempts) for attempts in (0, 1, 2, 4, 5, 10_000)] == [30, 60, 120, 480, 900, 900]
