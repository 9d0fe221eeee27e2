"""The neutral words in which every kind reports."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hydra_daemon.model import Activity, Fault, Figure


@dataclass(frozen=True, slots=True)
class Doing:
    activity: Activity = "unknown"
    detail: str | None = None
    fault: Fault | None = None
    remedy: str | None = None
    """What a person should do, where that is not the usual. NAME stands for the session."""
    background: int = 0


FORGOT = Doing(
    "needs_input",
    "its conversation's file is gone, so it has started with no memory of its work",
    remedy="`hydra respawn NAME --fresh` gives it the first prompt again. Or send it a message.",
)


@dataclass(frozen=True, slots=True)
class Glance:
    """What an observer is given for one look. Times count only while the daemon was awake."""

    now: float
    age: float
    """Of the present life."""
    screen: str
    """Empty unless a sighting of this life has asked for it."""
    dialog_after: float
    title: str = ""
    """The pane's, if the last sighting asked for it."""


@dataclass(frozen=True, slots=True)
class Sighting:
    doing: Doing
    sign: object = None
    """Differs whenever the agent has reported something, which counts as progress."""
    turn_ended: bool = False
    """Since the last look."""
    wants_screen: bool = False
    holds_for: float = math.inf
    """How long the next look can wait if the activity file is not written."""
    wants_title: bool = False
    since: float | None = None
    """When the agent's own files say that this activity began, for a daemon that was not there."""


@dataclass(frozen=True, slots=True)
class Spending:
    cost_usd: float | None = None
    context_percent: float | None = None
    partial: tuple[Figure, ...] = ()


@dataclass(frozen=True, slots=True)
class Block:
    id: str
    """The same for one error under every daemon."""
    since: float
    lifts_at: float | None
    """Both in seconds since the epoch."""
    may_go_on_alone: bool = False
    """Unless a menu is open, the agent has a timer of its own."""


@dataclass(frozen=True, slots=True)
class LastMoment:
    """The last that a life reported."""

    step: str = ""
    """Within its turn, as in `running Bash`."""
    error: str | None = None
    """What the API said, if an error of its had ended the turn."""
    fault: Fault | None = None


class Finding(NamedTuple):
    """One line of `hydra doctor`."""

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str | None = None
