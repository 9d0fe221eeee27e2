"""Every decision about delivering to one session, as a pure function from (state, event) to (state, effect).

A message goes from `queued` to `sent` to `received`, in order, with one batch out at a time. A batch belongs
to the epoch that it was sent under: the connection, life or queue whose loss would lose it. Without its
receipts it goes out again, under the same ids, when the epoch has changed or the agent has sat idle:

    starting --started, or long idle--> Send --idle, no receipt--> Send again --no try left--> Nudge
                                          |
                                          +--a turn went by and left no transcript--> ExpectNoReceipt

Nothing is sent again to an agent that is busy: it may simply not have got to the message yet.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, assert_never

from hydra_daemon.sessions.policy import doubled

INBOX_TRIES = 3
"""Before the last resort. A channel gets one try: where it fails at all, it always does."""

_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 1.0
_LONGEST_PATIENCE = 600.0

Way = Literal["channel", "inbox", "queue"]
"""A notification for each message; or one text for a batch, by the bridge or by the agent's own queue."""


@dataclass(frozen=True, slots=True)
class Route:
    """Which way messages go at present, and what will prove that they arrived."""

    connection: str
    way: Way | None
    """None while the courier that is to reach the inbox is missing."""
    receipts: Literal["acks", "transcript"] | None
    epoch: str
    nudges: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    """How the delivery of the oldest undelivered message stands."""

    message: str = ""
    epoch: str = ""
    tries: int = 0
    looks: int = 0
    idle_since: float | None = None
    work_changes: int = 0
    """As they were before the first try."""
    started_on: str = ""
    """The connection whose agent is taken to have started, though it never said so."""


# Events


@dataclass(frozen=True, slots=True)
class DeliveryFacts:
    now: float
    route: Route | None
    oldest: str
    sent_in: str | None
    """The epoch under which the oldest message was last sent."""
    idle: bool
    work_changes: int
    """How often the agent has begun or ceased to work."""
    starting: bool
    has_transcript: bool
    patience: float
    """How long the agent may sit idle without a message, the first time."""
    time_to_start: float


@dataclass(frozen=True, slots=True)
class Tried:
    """A batch has gone out, or the agent has been nudged."""


Event = DeliveryFacts | Tried


# Effects


@dataclass(frozen=True, slots=True)
class Sleep:
    """Unless the session changes first."""

    seconds: float


@dataclass(frozen=True, slots=True)
class SendBatch:
    again: bool = False


@dataclass(frozen=True, slots=True)
class WakeAgent:
    pass


@dataclass(frozen=True, slots=True)
class ExpectNoReceipt:
    pass


Effect = Sleep | SendBatch | WakeAgent | ExpectNoReceipt
Step = tuple[Attempt, Effect]


def step(state: Attempt, event: Event) -> Step:
    match event:
        case DeliveryFacts(route=Route() as route):
            return _looked(_follow(state, event, route), event, route)
        case DeliveryFacts():
            return replace(state, idle_since=None), Sleep(math.inf)
        case Tried():
            return replace(state, tries=state.tries + 1, looks=0, idle_since=None), Sleep(0)
        case _:
            assert_never(event)


def _follow(state: Attempt, seen: DeliveryFacts, route: Route) -> Attempt:
    if (state.message, state.epoch) != (seen.oldest, route.epoch):
        tries = int(seen.sent_in == route.epoch)  # by an earlier daemon
        state = Attempt(
            seen.oldest, route.epoch, tries, work_changes=seen.work_changes, started_on=state.started_on
        )
    if not state.tries:
        state = replace(state, work_changes=seen.work_changes)
    if not seen.idle:
        return replace(state, idle_since=None)
    return replace(state, idle_since=seen.now) if state.idle_since is None else state


def _looked(state: Attempt, seen: DeliveryFacts, route: Route) -> Step:
    idle_for = -1 if state.idle_since is None else seen.now - state.idle_since
    if seen.starting and route.receipts != "acks" and state.started_on != route.connection:
        # Where the user has turned an agent's hooks off, nothing but idleness tells that the start is over.
        if idle_for < max(seen.time_to_start, seen.patience):
            return _look_again(state, seen)
        state = replace(state, started_on=route.connection)
    if route.way and seen.sent_in != route.epoch:
        return state, SendBatch()
    if idle_for >= doubled(seen.patience, max(0, state.tries - 1), _LONGEST_PATIENCE):
        return replace(state, idle_since=None), _remedy(state, seen, route)
    if route.receipts == "acks" and state.idle_since is None:
        return state, Sleep(math.inf)
    return _look_again(state, seen)


def _remedy(state: Attempt, seen: DeliveryFacts, route: Route) -> Effect:
    if route.way == "inbox" and seen.work_changes > state.work_changes and not seen.has_transcript:
        return ExpectNoReceipt()
    exhausted = route.way is None or state.tries >= (INBOX_TRIES if route.way == "inbox" else 1)
    return WakeAgent() if exhausted and route.nudges else SendBatch(again=True)


def _look_again(state: Attempt, seen: DeliveryFacts) -> Step:
    """Nothing announces a line in the transcript, so it is looked for, less and less often."""
    looks = state.looks + 1
    pause = doubled(_FIRST_LOOK, looks // 4, min(_SLOWEST_LOOK, seen.patience / 2))
    return replace(state, looks=looks), Sleep(pause)
