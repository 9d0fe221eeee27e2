"""Decides how to deliver to one session, as a pure function from (state, event) to (state, effect).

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
"""How often a batch goes to an inbox before the agent is nudged.

A channel gets one try, since a channel that fails at all fails every time.
"""

_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 1.0
_LONGEST_IDLE_TIMEOUT = 600.0

Way = Literal["channel", "inbox", "queue"]
"""How messages reach an agent.

A `channel` takes one notification for each message. An `inbox` takes one text for a whole batch, through a
bridge. A `queue` is the agent's own, and also takes one text for a batch.
"""


@dataclass(frozen=True, slots=True)
class Route:
    """Which way messages go at present, and what will prove that they arrived."""

    connection: str
    way: Way | None
    """The way is None while the courier, the bridge that writes to the agent's inbox, is not connected."""
    receipts: Literal["acks", "transcript"] | None
    """What proves that a message arrived: the bridge's acks, its id in the transcript, or nothing."""
    epoch: str
    nudges: bool = False
    """Whether the agent can be asked, in its pane, to fetch its messages."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """How the delivery of the oldest undelivered message stands."""

    message: str = ""
    epoch: str = ""
    tries: int = 0
    looks: int = 0
    """How often a receipt has been looked for since the last try."""
    idle_since: float | None = None
    work_changes: int = 0
    """The value that `DeliveryFacts.work_changes` had before the first try."""
    started_on: str = ""
    """The connection whose agent is taken to have started, though it never said so."""


# Events


@dataclass(frozen=True, slots=True)
class DeliveryFacts:
    """What the deliverer sees of a session that has an undelivered message."""

    now: float
    route: Route | None
    oldest: str
    """The id of the oldest undelivered message."""
    sent_in: str | None
    """The epoch under which the oldest message was last sent."""
    idle: bool
    work_changes: int
    """How often the agent has begun or ceased to work."""
    starting: bool
    has_transcript: bool
    idle_timeout: float
    """How long the agent may sit idle without a receipt after the first try. It doubles with each try."""
    time_to_start: float
    """How long an agent that never says it has started must sit idle to be taken as started."""


@dataclass(frozen=True, slots=True)
class Tried:
    """A batch has gone out, or the agent has been nudged."""


Event = DeliveryFacts | Tried


# Effects


@dataclass(frozen=True, slots=True)
class Sleep:
    """Wait this long, or until the session changes."""

    seconds: float


@dataclass(frozen=True, slots=True)
class SendBatch:
    again: bool = False


@dataclass(frozen=True, slots=True)
class Nudge:
    """Ask the agent, in its pane, to fetch its messages."""


@dataclass(frozen=True, slots=True)
class ExpectNoReceipt:
    """Take the batch as delivered, since this agent will never give a receipt."""


Effect = Sleep | SendBatch | Nudge | ExpectNoReceipt
Step = tuple[Attempt, Effect]


def step(state: Attempt, event: Event) -> Step:
    match event:
        case DeliveryFacts(route=Route() as route):
            return _decide(_track(state, event, route), event, route)
        case DeliveryFacts():
            return replace(state, idle_since=None), Sleep(math.inf)
        case Tried():
            return replace(state, tries=state.tries + 1, looks=0, idle_since=None), Sleep(0)
        case _:
            assert_never(event)


def _track(state: Attempt, facts: DeliveryFacts, route: Route) -> Attempt:
    """Brings the attempt up to date with the facts. A new oldest message or a new epoch starts it afresh."""
    if (state.message, state.epoch) != (facts.oldest, route.epoch):
        tries = int(facts.sent_in == route.epoch)  # An earlier daemon may have sent the message already.
        state = Attempt(
            facts.oldest, route.epoch, tries, work_changes=facts.work_changes, started_on=state.started_on
        )
    if not state.tries:
        state = replace(state, work_changes=facts.work_changes)
    if not facts.idle:
        return replace(state, idle_since=None)
    return replace(state, idle_since=facts.now) if state.idle_since is None else state


def _decide(state: Attempt, facts: DeliveryFacts, route: Route) -> Step:
    idle_for = -1 if state.idle_since is None else facts.now - state.idle_since
    if facts.starting and route.receipts != "acks" and state.started_on != route.connection:
        # Where the user has turned an agent's hooks off, nothing but idleness tells that the start is over.
        if idle_for < max(facts.time_to_start, facts.idle_timeout):
            return _look_again(state, facts)
        state = replace(state, started_on=route.connection)
    if route.way and facts.sent_in != route.epoch:
        return state, SendBatch()
    if idle_for >= doubled(facts.idle_timeout, max(0, state.tries - 1), _LONGEST_IDLE_TIMEOUT):
        return replace(state, idle_since=None), _remedy(state, facts, route)
    if route.receipts == "acks" and state.idle_since is None:
        return state, Sleep(math.inf)
    return _look_again(state, facts)


def _remedy(state: Attempt, facts: DeliveryFacts, route: Route) -> Effect:
    """Returns what to do when the agent has sat idle for too long without a receipt."""
    if route.way == "inbox" and facts.work_changes > state.work_changes and not facts.has_transcript:
        return ExpectNoReceipt()
    exhausted = route.way is None or state.tries >= (INBOX_TRIES if route.way == "inbox" else 1)
    return Nudge() if exhausted and route.nudges else SendBatch(again=True)


def _look_again(state: Attempt, facts: DeliveryFacts) -> Step:
    """Sleeps until the next look for a receipt, for longer and longer.

    Nothing announces a new line in the transcript, so it has to be polled.
    """
    looks = state.looks + 1
    pause = doubled(_FIRST_LOOK, looks // 4, min(_SLOWEST_LOOK, facts.idle_timeout / 2))
    return replace(state, looks=looks), Sleep(pause)
