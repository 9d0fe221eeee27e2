"""Every decision about a session, as a pure function from (state, event) to (state, effects).

The loop in the pane restarts the agent by itself, so most of the time the daemon only WATCHES.
A reason for doubt (a bridge dropped, the loop's process ended, the health poll disagreed, the daemon
started) leads to a PROBE, and only what a probe saw leads to action:

    WATCHING --doubt--> PROBING --loop alive, or no clear answer--> WATCHING
                           |
                           | pane dead, session gone, or the records show an end
                           v
     stop or respawn -> CLEARING --budget left--> BACKING_OFF --> LAUNCHING --> WATCHING
                           |
                           +--nothing more to run--> REMOVING --> ENDED

Nothing is launched except after CLEARING has confirmed the old loop and agent dead, so a session never
has two agents. A probe and the wait for a bridge carry the generation they began under; when it has
moved they are dropped and the present is judged afresh. The results of clearing and launching always apply.

What is wanted is kept apart from what is observed. A request only changes `wanted`, which every phase
consults when it ends, so a stop overtakes any restart.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, assert_never

from hydra_daemon.model import State, Wanted
from hydra_daemon.sessions.policy import Policy, delay_after, doubled, final_state
from hydra_shell.records import ExitRecord

_FIRST_RETRY = 0.05
_LONGEST_PROBE_RETRY = 5.0

Finding = Literal["waiting", "unreachable", "unanswered", "pane_dead", "vanished"]


class SessionPhase(Enum):
    WATCHING = auto()
    PROBING = auto()
    CLEARING = auto()
    BACKING_OFF = auto()
    LAUNCHING = auto()
    REMOVING = auto()
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class RecordedLives:
    """What the loop's records say of the lives since someone last asked for a start."""

    lives: int = 0
    exit: ExitRecord | None = None
    """Of the latest life, once that is over."""


@dataclass(frozen=True, slots=True)
class Lifecycle:
    policy: Policy
    expects_bridge: bool
    wanted: Wanted = "run"
    phase: SessionPhase = SessionPhase.WATCHING
    standing: RecordedLives = RecordedLives()
    generation: int = 0
    bridge: Literal["awaited", "connected", "dropped", "overdue", "unreachable"] = "awaited"
    doubt_during_probe: bool = False
    unclear_probes: int = 0
    barren_launches: int = 0
    """Launches since the last one that led to a life."""
    outcome: State = "stopped"
    """How it ends, from REMOVING on."""


# Events


@dataclass(frozen=True, slots=True)
class Created:
    """Just stored: nothing of it exists yet, so there is nothing to look for."""


@dataclass(frozen=True, slots=True)
class BridgeChanged:
    connected: bool


@dataclass(frozen=True, slots=True)
class Doubted:
    pass


@dataclass(frozen=True, slots=True)
class Recorded:
    standing: RecordedLives


@dataclass(frozen=True, slots=True)
class Probed:
    generation: int
    pane: Literal["alive", "dead", "gone", "unknown"]
    loop_alive: bool
    agent_alive: bool


@dataclass(frozen=True, slots=True)
class TimerFired:
    generation: int
    purpose: Literal["bridge", "probe"]


@dataclass(frozen=True, slots=True)
class Requested:
    wanted: Literal["stop", "respawn"]


@dataclass(frozen=True, slots=True)
class Cleared:
    standing: RecordedLives


@dataclass(frozen=True, slots=True)
class BackOffEnded:
    pass


@dataclass(frozen=True, slots=True)
class LoopLaunched:
    confirmed: bool


@dataclass(frozen=True, slots=True)
class Removed:
    pass


Result = Probed | Cleared | BackOffEnded | LoopLaunched | Removed
Event = Created | BridgeChanged | Doubted | Recorded | TimerFired | Requested | Result


# Effects


@dataclass(frozen=True, slots=True)
class Probe:
    generation: int


@dataclass(frozen=True, slots=True)
class SetTimer:
    """Replaces the session's one timer."""

    seconds: float
    then: TimerFired


@dataclass(frozen=True, slots=True)
class Clear:
    """Fence the loop, end whatever is left, and see that the last life has its record."""

    vanished: bool = False


@dataclass(frozen=True, slots=True)
class BackOff:
    """Wait this long, and then for a turn among the sessions that are coming back."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Launch:
    spent: int
    renewed: bool = False
    """A respawn begins here: earlier lives no longer count."""


@dataclass(frozen=True, slots=True)
class RemovePane:
    pass


@dataclass(frozen=True, slots=True)
class RecordSessionEvent:
    what: Finding


Effect = Probe | SetTimer | Clear | BackOff | Launch | RemovePane | RecordSessionEvent
Step = tuple[Lifecycle, list[Effect]]

_OBSERVING = (SessionPhase.WATCHING, SessionPhase.PROBING)


def step(state: Lifecycle, event: Event) -> Step:
    match event:
        case Created():
            return _launch(state, Launch(spent=0))
        case BridgeChanged(connected):
            return _bridge_changed(state, connected)
        case Doubted():
            return _look(state)
        case Recorded(standing):
            return _recorded(state, standing)
        case Probed():
            return _probed(state, event) if state.phase is SessionPhase.PROBING else (state, [])
        case TimerFired():
            return _timer_fired(state, event)
        case Requested(wanted):
            return _asked(state, wanted)
        case Cleared(standing):
            return _cleared(replace(state, standing=standing))
        case BackOffEnded():
            return _rested(state) if state.phase is SessionPhase.BACKING_OFF else (state, [])
        case LoopLaunched(confirmed):
            return _launched(state, confirmed)
        case Removed():
            return (
                _clear(state) if state.wanted == "respawn" else (replace(state, phase=SessionPhase.ENDED), [])
            )
        case _:
            assert_never(event)


def public_state(state: Lifecycle) -> State:
    if state.wanted == "respawn":
        return "restarting"
    if state.phase is SessionPhase.ENDED:
        return state.outcome
    if state.wanted == "stop" or state.phase is SessionPhase.REMOVING or _records_show_an_end(state):
        return "stopping"
    if state.standing.lives == 0:
        return "starting"
    if state.standing.exit or state.phase in (SessionPhase.CLEARING, SessionPhase.BACKING_OFF):
        return "restarting"
    if state.expects_bridge and state.bridge == "awaited":
        return "starting" if state.standing.lives == 1 else "restarting"
    return "unreachable" if state.bridge == "unreachable" else "running"


def _bridge_changed(state: Lifecycle, connected: bool) -> Step:
    state = replace(state, generation=state.generation + 1, expects_bridge=True)
    if connected:
        return replace(state, bridge="connected"), []
    return _look(replace(state, bridge="dropped" if state.bridge == "connected" else state.bridge))


def _look(state: Lifecycle) -> Step:
    if state.phase is SessionPhase.PROBING:
        return replace(state, doubt_during_probe=True), []
    return _probe(state) if state.phase is SessionPhase.WATCHING else (state, [])


def _probe(state: Lifecycle) -> Step:
    return replace(state, phase=SessionPhase.PROBING, doubt_during_probe=False), [Probe(state.generation)]


def _recorded(state: Lifecycle, standing: RecordedLives) -> Step:
    if standing.lives <= state.standing.lives:
        return replace(state, standing=standing), []
    state = replace(state, standing=standing, barren_launches=0)
    if state.bridge == "connected":  # the new life's bridge can be heard of before its record is read
        return state, []
    state = replace(state, bridge="awaited")
    if state.phase is not SessionPhase.WATCHING:
        return state, []
    return _probe(state) if state.unclear_probes else _await_bridge(state)


def _await_bridge(state: Lifecycle) -> Step:
    state = replace(state, phase=SessionPhase.WATCHING)
    if not state.expects_bridge or state.bridge in ("connected", "unreachable"):
        return state, []
    return state, [SetTimer(state.policy.disconnect_wait, TimerFired(state.generation, "bridge"))]


def _probed(state: Lifecycle, seen: Probed) -> Step:
    if seen.generation != state.generation or state.doubt_during_probe:
        return _probe(state)
    if _records_show_an_end(state) and not seen.loop_alive:
        return _clear(state)
    if seen.pane == "unknown" or (seen.pane == "alive" and not seen.loop_alive):
        # Unknown is not dead; and tmux can be a moment behind the loop's start or end.
        pause = doubled(_FIRST_RETRY, state.unclear_probes, _LONGEST_PROBE_RETRY)
        again = SetTimer(pause, TimerFired(state.generation, "probe"))
        news = _report("unanswered", seen.pane == "unknown" and not state.unclear_probes)
        return replace(state, phase=SessionPhase.WATCHING, unclear_probes=state.unclear_probes + 1), [
            *news,
            again,
        ]
    state = replace(state, unclear_probes=0)
    # A launch that never took is not a session that was there and went.
    was_there = state.standing.lives > 0 and not state.barren_launches and not _records_show_an_end(state)
    match seen.pane:
        case "alive":
            return _healthy(state, seen.agent_alive)
        case "dead":
            return replace(state, phase=SessionPhase.CLEARING), [*_report("pane_dead", was_there), Clear()]
        case "gone":
            return replace(state, phase=SessionPhase.CLEARING), [
                *_report("vanished", was_there),
                Clear(was_there),
            ]
        case _:
            assert_never(seen.pane)


def _report(what: Finding, is_news: bool) -> list[Effect]:
    return [RecordSessionEvent(what)] if is_news else []


def _healthy(state: Lifecycle, agent_alive: bool) -> Step:
    if state.bridge == "overdue" and agent_alive:
        return replace(state, phase=SessionPhase.WATCHING, bridge="unreachable"), [
            RecordSessionEvent("unreachable")
        ]
    state, effects = _await_bridge(state)
    return state, [*_report("waiting", state.bridge == "dropped" and agent_alive), *effects]


def _timer_fired(state: Lifecycle, timer: TimerFired) -> Step:
    if timer.purpose == "probe":
        return _look(state)
    if timer.generation != state.generation or state.phase not in _OBSERVING:
        return state, []
    return _look(replace(state, bridge="overdue"))


def _asked(state: Lifecycle, wanted: Wanted) -> Step:
    if state.phase is SessionPhase.ENDED and wanted == "stop":
        return state, []
    state = replace(state, wanted=wanted)
    if state.phase in (SessionPhase.CLEARING, SessionPhase.LAUNCHING, SessionPhase.REMOVING):
        return state, []
    return _clear(state)


def _clear(state: Lifecycle) -> Step:
    return replace(state, phase=SessionPhase.CLEARING), [Clear()]


def _cleared(state: Lifecycle) -> Step:
    if state.wanted == "respawn":
        return _launch(replace(state, wanted="run", standing=RecordedLives()), Launch(spent=0, renewed=True))
    exit = state.standing.exit
    outcome = final_state(state.policy, exit) if exit else None
    if outcome or state.wanted == "stop":
        return replace(state, phase=SessionPhase.REMOVING, outcome=outcome or "stopped"), [RemovePane()]
    delay = delay_after(state.policy, exit.spent if exit else 0)
    if state.barren_launches:
        delay = max(delay, doubled(_FIRST_RETRY, state.barren_launches))
    return replace(state, phase=SessionPhase.BACKING_OFF), [BackOff(delay)]


def _rested(state: Lifecycle) -> Step:
    exit = state.standing.exit
    return _launch(state, Launch(spent=exit.spent + 1 if exit else 0))


def _launch(state: Lifecycle, launch: Launch) -> Step:
    launches = state.barren_launches + 1
    return replace(state, phase=SessionPhase.LAUNCHING, barren_launches=launches, unclear_probes=0), [launch]


def _launched(state: Lifecycle, confirmed: bool) -> Step:
    if state.wanted != "run":
        return _clear(state)
    # A command that timed out may have run, or may yet.
    return _await_bridge(state) if confirmed else _probe(state)


def _records_show_an_end(state: Lifecycle) -> bool:
    return state.standing.exit is not None and state.standing.exit.next == "end"
