"""Every decision about a run, as a pure function from (state, event) to (state, effects).

A run is always in one of three places: a turn, which one actor ends with `advance` or a timer ends for it;
the check; or its end. Each turn has a new number, which is how a late or repeated call is recognised.

    turn --advance, or a timeout with an edge--> [check] --> next turn, `complete` or `unresolved`
      |                                             +--failed--> the owner's turn; at the third, `unresolved`
      +--grace, deadline, cancel, any other timeout--> `cancelled`

A participant that crashes or loses its bridge causes no transition. It only changes which clocks count
(see state.py), and is given its turn again.
"""

import math
from dataclasses import dataclass
from typing import Literal, assert_never

from msgspec.structs import replace

from hydra_daemon.base.text import one_line
from hydra_daemon.base.times import spoken
from hydra_daemon.errors import HydraError
from hydra_daemon.run_model import Check, Outcome, Turn
from hydra_daemon.runs.protocol import Edge
from hydra_daemon.runs.state import (
    AVAILABLE,
    WARNING,
    Clock,
    Destination,
    Plan,
    RunState,
    Seen,
    Timer,
    after,
    timers,
)

MOST_EXTENSIONS = 2
MOST_FAILURES = 3

_ROUNDING = 1e-6


class Refused(HydraError):
    """A request that changes nothing."""


# Events


@dataclass(frozen=True, slots=True)
class Observed:
    """This long has passed since the last observation, and now the participants are like this."""

    seconds: float
    seen: dict[str, Seen]


@dataclass(frozen=True, slots=True)
class Resumed:
    """A new daemon has taken the run up."""


@dataclass(frozen=True, slots=True)
class Advanced:
    role: str
    content: str
    verdict: str | None = None
    turn: int | None = None


@dataclass(frozen=True, slots=True)
class Extended:
    role: str
    minutes: float
    reason: str


@dataclass(frozen=True, slots=True)
class Checked:
    passed: bool
    result: str
    output: str


@dataclass(frozen=True, slots=True)
class Cancelled:
    reason: str


Event = Observed | Resumed | Advanced | Extended | Checked | Cancelled


# Effects. Each is about the state that is returned with it.


@dataclass(frozen=True, slots=True)
class GiveTurn:
    """Supersedes whatever was sent to an actor before."""

    again: bool = False


@dataclass(frozen=True, slots=True)
class Nudge:
    why: Literal["warning", "reminder"]


@dataclass(frozen=True, slots=True)
class RunCheck:
    pass


@dataclass(frozen=True, slots=True)
class Report:
    kind: str
    text: str


@dataclass(frozen=True, slots=True)
class End:
    pass


Effect = GiveTurn | Nudge | RunCheck | Report | End
Step = tuple[RunState, list[Effect]]


def begin(plan: Plan) -> Step:
    seen = dict.fromkeys(plan.protocol.roles, Seen())
    return _head_for(RunState(plan, plan.protocol.start, seen=seen), Destination(plan.protocol.start, 1))


def step(state: RunState, event: Event) -> Step:
    if state.outcome:
        if isinstance(event, Advanced | Extended | Cancelled):
            raise Refused(standing(state))
        return state, []
    match event:
        case Observed():
            return _observed(state, event)
        case Resumed():
            state = replace(state, seen=dict.fromkeys(state.seen, Seen()))
            return state, [RunCheck() if state.checking else GiveTurn(again=True)]
        case Advanced():
            return _advanced(state, event)
        case Extended():
            return _extended(state, event)
        case Checked():
            return _checked(state, event) if state.checking else (state, [])
        case Cancelled(reason):
            return _end(state, "cancelled", reason + _troubles(state))
        case _:
            assert_never(event)


def standing(state: RunState) -> str:
    """Whose turn it is, in a sentence."""
    if state.outcome:
        return f"The run has ended: {state.outcome}" + (f" ({state.reason})." if state.reason else ".")
    if state.checking:
        return "It is nobody's turn: the check is running."
    return f"It is the {state.actor}'s turn (turn {state.turn}, {state.phase})."


# Turns


def _advanced(state: RunState, call: Advanced) -> Step:
    _require_actor(state, call.role, call.turn)
    phase, content, verdict = state.current, call.content.strip(), (call.verdict or "").strip() or None
    if not content:
        raise Refused("`content` is empty. It is all that the others will see of your turn.")
    edge = phase.next if verdict is None else phase.verdicts.get(verdict)
    if edge is None:
        if phase.verdicts:
            raise Refused(f"In {state.phase}, `verdict` must be one of: {', '.join(phase.verdicts)}.")
        raise Refused(f"{state.phase} takes no verdict. Call again with `content` alone.")
    turn = Turn(state.turn, state.phase, call.role, state.round, verdict, content)
    said = f"the {call.role} ended {state.phase}" + (f" with {verdict}" if verdict else "")
    state = replace(state, turns=(*state.turns, turn))
    return _reporting("advanced", said, _follow(state, edge, said, timed_out=False))


def _extended(state: RunState, call: Extended) -> Step:
    _require_actor(state, call.role)
    if len(state.clock.extensions) >= MOST_EXTENSIONS:
        raise Refused(f"This phase was already extended {MOST_EXTENSIONS} times. Hand over what you have.")
    if math.isnan(call.minutes) or not call.reason.strip():
        raise Refused("Give a `reason`, and a number of `minutes` from 1 to 15.")
    seconds = min(max(call.minutes, 1), 15) * 60
    clock = replace(state.clock, extensions=(*state.clock.extensions, seconds), overtime=False)
    text = f"the {call.role} extended {state.phase} by {spoken(seconds)}: {one_line(call.reason)}"
    return _with_clock(state, clock), [Report("extended", text)]


def _require_actor(state: RunState, role: str, turn: int | None = None) -> None:
    if role != state.actor:
        raise Refused(f"Nothing was changed. {standing(state)} You will get a message when it is yours.")
    if turn not in (None, state.turn):
        raise Refused(f"Nothing was changed: turn {turn} is not the present one. {standing(state)}")


def _follow(state: RunState, edge: Edge, cause: str, *, timed_out: bool) -> Step:
    if edge.last_round is None:
        name, number = edge.to, state.round
    elif state.round < state.plan.rounds:
        name, number = edge.to, state.round + 1
    else:
        name, number = edge.last_round, state.round
        cause = f"no round is left (of {state.plan.rounds}): {cause}"
    reason = cause if name == "unresolved" or timed_out else None
    rule = state.plan.protocol.check
    return _head_for(state, Destination(name, number, reason), bool(rule and state.phase in rule.after))


def _head_for(state: RunState, there: Destination, work_changed: bool = False) -> Step:
    rule = state.plan.protocol.check
    if rule and state.plan.check is not None:
        guarded = there.name in (*rule.before, "complete")
        if work_changed or (guarded and not state.verified):
            return replace(state, after_check=there), [RunCheck()]
    state = replace(state, round=there.round)
    if there.name == "complete":
        return _end(state, "complete", there.reason)
    if there.name == "unresolved":
        return _end(state, "unresolved", there.reason)
    return _give_turn(replace(state, phase=there.name))


def _give_turn(state: RunState) -> Step:
    rule = state.plan.protocol.check
    verified = state.verified and not (rule and state.phase in rule.after)
    return _with_clock(replace(state, turn=state.turn + 1, verified=verified), Clock()), [GiveTurn()]


def _with_clock(state: RunState, clock: Clock) -> RunState:
    """A warning is due only if there is more time left than it would announce."""
    state = replace(state, clock=clock)
    return replace(state, clock=replace(clock, warned=state.time_left <= WARNING))


def _checked(state: RunState, done: Checked) -> Step:
    rule, there = state.plan.protocol.check, state.after_check
    assert rule and there
    state = replace(
        state,
        after_check=None,
        verified=done.passed,
        failures=0 if done.passed else state.failures + 1,
        checks=(*state.checks, Check(state.turn, done.passed, done.result, done.output)),
    )
    if done.passed:
        return _reporting("checked", "the check passed", _head_for(state, there))
    if state.failures >= MOST_FAILURES:
        following = _end(state, "unresolved", f"the check failed {MOST_FAILURES} times in a row")
    else:
        following = _give_turn(replace(state, phase=rule.on_failure))
    return _reporting("checked", f"the check failed: it {done.result}", following)


def _end(state: RunState, outcome: Outcome, reason: str | None) -> Step:
    ended = replace(state, outcome=outcome, reason=reason, after_check=None, clock=Clock(), gone_for={})
    return ended, [End()]


def _reporting(kind: str, text: str, following: Step) -> Step:
    return following[0], [Report(kind, text), *following[1]]


# Time


def _observed(before: RunState, news: Observed) -> Step:
    state = after(before, news.seconds)
    ended = [role for role, seen in news.seen.items() if seen.condition == "ended"]
    state = replace(state, seen=news.seen, gone_for={role: state.gone_for.get(role, 0) for role in ended})
    effects: list[Effect] = []
    # Queued as the actor leaves, so that the one message waiting on its return is the right one.
    if state.actor and before.seen[state.actor].connection not in (None, news.seen[state.actor].connection):
        effects.append(GiveTurn(again=True))
    while due := [(timer, role) for timer, role, left in timers(state) if left <= _ROUNDING]:
        turn = state.turn
        state, more = _fire(state, *due[0])
        if state.turn != turn or state.actor is None:
            effects = [effect for effect in effects if isinstance(effect, Report)]
        effects += more
    return state, effects


def _fire(state: RunState, timer: Timer, role: str) -> Step:
    match timer:
        case "grace":
            return _end(state, "cancelled", f"the {role} ended: {state.seen[role].trouble}")
        case "deadline":
            reason = f"the run reached its deadline of {spoken(state.plan.deadline or 0)}"
            return _end(state, "cancelled", reason + _troubles(state))
        case "window" if state.seen[role].condition == "working":
            left = spoken(state.hard_limit - state.clock.spent)
            text = f"the {role} is still working, and has up to {left} more"
            clock = replace(state.clock, overtime=True, paused=0)
            return _with_clock(state, clock), [Report("overtime", text)]
        case "window" | "pause" | "hard_limit":
            return _out_of_time(state, role)
        case "warning":
            return replace(state, clock=replace(state.clock, warned=True)), [Nudge(timer)]
        case "reminder":
            return replace(state, clock=replace(state.clock, reminded=True)), [Nudge(timer)]
        case _:
            assert_never(timer)


def _out_of_time(state: RunState, role: str) -> Step:
    seen = state.seen[role]
    if seen.trouble or seen.condition not in AVAILABLE:
        cause = f"the {role} did not finish {state.phase}: {seen.trouble}"
    else:
        cause = f"the {role} timed out in {state.phase} after {spoken(state.clock.spent)}"
    if state.current.timeout and seen.condition in AVAILABLE:
        return _reporting("timeout", cause, _follow(state, state.current.timeout, cause, timed_out=True))
    return _end(state, "cancelled", cause + _troubles(state, apart_from=role))


def _troubles(state: RunState, apart_from: str | None = None) -> str:
    troubled = ((role, seen) for role, seen in state.seen.items() if seen.trouble and role != apart_from)
    return "".join(f"; the {role}: {seen.trouble}" for role, seen in troubled)
