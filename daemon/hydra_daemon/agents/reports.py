"""The vendor-neutral values in which every kind reports on its agent."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hydra_daemon.model import Activity, Fault, Figure


@dataclass(frozen=True, slots=True)
class ActivityState:
    """What an agent is doing, with the details that a person is shown."""

    activity: Activity = "unknown"
    detail: str | None = None
    fault: Fault | None = None
    remedy: str | None = None
    """This says what a person should do, where the usual advice is wrong. NAME stands for the session."""
    background: int = 0
    """This many jobs and subagents are running in the background."""


CONVERSATION_LOST = ActivityState(
    "needs_input",
    "its conversation's file is gone, so it has started with no memory of its work",
    remedy="`hydra respawn NAME --fresh` gives it the first prompt again. Or send it a message.",
)


@dataclass(frozen=True, slots=True)
class ObserverInput:
    """What an observer is given for one observation. Times are seconds during which the daemon was awake."""

    now: float
    age: float
    """The present life has lasted this long."""
    screen: str
    """The pane's text is empty unless an observation of this life has asked for it."""
    dialog_after: float
    """An agent that has not started by this age is taken to be waiting at a dialog."""
    title: str = ""
    """The pane's title is given if the last observation asked for it."""


@dataclass(frozen=True, slots=True)
class Observation:
    """What an observer found, and what it needs for the next observation."""

    doing: ActivityState
    progress_token: object = None
    """This value changes whenever the agent has reported something, which counts as progress."""
    turn_ended: bool = False
    """This is True if a turn has ended since the last observation."""
    wants_screen: bool = False
    next_poll_in: float = math.inf
    """The next observation can wait this many seconds, unless the activity file is written."""
    wants_title: bool = False
    since: float | None = None
    """The agent's own files say that the activity began then, which a new daemon could not otherwise know."""


@dataclass(frozen=True, slots=True)
class Spending:
    """What a session has cost so far, and how full its context is."""

    cost_usd: float | None = None
    context_percent: float | None = None
    partial: tuple[Figure, ...] = ()
    """These figures are only lower bounds."""


@dataclass(frozen=True, slots=True)
class Block:
    """An API error at which an agent has stopped. Its times are in seconds since the epoch."""

    id: str
    """One error keeps its id when the daemon restarts."""
    since: float
    lifts_at: float | None
    """The limit resets then, if the error says when."""
    may_resume_by_itself: bool = False
    """This is True if the agent has a timer of its own, which resumes it unless a menu is open."""


@dataclass(frozen=True, slots=True)
class LastActivity:
    """The last thing that a life reported before it ended."""

    step: str = ""
    """This says where in its turn the agent was, as in `running Bash`."""
    error: str | None = None
    """If an API error had ended the turn, this is its message."""
    fault: Fault | None = None


class Finding(NamedTuple):
    """One line of `hydra doctor`."""

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str | None = None
