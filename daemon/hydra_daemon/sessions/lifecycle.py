"""Every decision about a session, as a pure function from (state, event) to (state, effects).

The loop in the pane restarts the agent by itself, so most of the time the daemon is only WATCHING.
A suspicion (a bridge dropped, the loop's process ended, the health poll disagreed, the daemon
started) leads to a probe of the pane and its processes, and only what a probe saw leads to action:

    WATCHING -suspect-> PROBING --loop alive, or no clear answer--> WATCHING
                           |
                           | pane dead, session gone, or the records show an end
                           v
     stop or respawn -> CLEARING --budget left--> BACKING_OFF --> LAUNCHING --> WATCHING
                           |
                           +--nothing more to run--> REMOVING --> ENDED

Nothing is launched except after CLEARING has confirmed the old loop and agent dead, so a session never
has two agents. The generation counts the bridge's connects and disconnects. A probe and the wait for a
bridge carry the generation they began under; when it has moved they are dropped and the present is judged
afresh. The results of clearing and launching always apply.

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

ProbeFinding = Literal["waiting", "unreachable", "unanswered", "pane_dead", "vanished"]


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
    """The exit record of the latest life, once that life is over."""


@dataclass(frozen=True, slots=True)
class Lifecycle:
    """The whole state of one supervised session."""

    policy: Policy
    expects_bridge: bool
    wanted: Wanted = "run"
    phase: SessionPhase = SessionPhase.WATCHING
    recorded: RecordedLives = RecordedLives()
    generation: int = 0
    bridge: Literal["awaited", "connected", "dropped", "overdue", "unreachable"] = "awaited"
    """How the agent's bridge stands.

    It is "awaited" until a new life connects, and "dropped" after a disconnect. It is "overdue" once the wait
    has run out, and "unreachable" once a probe has then found the agent alive.
    """
    probe_again: bool = False
    """Whether a new suspicion came during the present probe, whose result is then out of date."""
    unclear_probes: int = 0
    """How many probes in a row gave no clear answer."""
    launches_without_life: int = 0
    """How many launches there have been since the last one that led to a life."""
    outcome: State = "stopped"
    """The state in which the session ends. It has a meaning from REMOVING on."""


# Events


@dataclass(frozen=True, slots=True)
class Created:
    """The session has just been stored. Nothing of it runs yet, so it needs no probe."""


@dataclass(frozen=True, slots=True)
class BridgeChanged:
    connected: bool


@dataclass(frozen=True, slots=True)
class LossSuspected:
    """Something suggests that the loop or its pane may be gone."""


@dataclass(frozen=True, slots=True)
class Recorded:
    """The loop's records have changed."""

    recorded: RecordedLives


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
    """Someone has asked for a stop or a respawn."""

    wanted: Literal["stop", "respawn"]


@dataclass(frozen=True, slots=True)
class Cleared:
    """Nothing of the session runs any more, and its last life has a record."""

    recorded: RecordedLives


@dataclass(frozen=True, slots=True)
class BackOffEnded:
    pass


@dataclass(frozen=True, slots=True)
class LoopLaunched:
    confirmed: bool
    """Whether the new loop is known to have started."""


@dataclass(frozen=True, slots=True)
class Removed:
    """The session's pane has been removed."""


Result = Probed | Cleared | BackOffEnded | LoopLaunched | Removed
"""The events that report the end of an effect."""
Event = Created | BridgeChanged | LossSuspected | Recorded | TimerFired | Requested | Result


# Effects


@dataclass(frozen=True, slots=True)
class Probe:
    """Look whether the pane, the loop and the agent are alive."""

    generation: int


@dataclass(frozen=True, slots=True)
class SetTimer:
    """Set the session's one timer, in place of any earlier one."""

    seconds: float
    then: TimerFired


@dataclass(frozen=True, slots=True)
class Clear:
    """Forbid the loop to start another life, end whatever runs, and see that the last life has a record."""

    vanished: bool = False
    """Whether the pane disappeared from tmux while the session was running."""


@dataclass(frozen=True, slots=True)
class BackOff:
    """Wait this long, and then for a turn among the sessions that are coming back."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Launch:
    """Start a new loop."""

    spent: int
    """How many restarts of the budget have been used."""
    is_respawn: bool = False
    """Whether a respawn begins here, so that earlier lives no longer count."""


@dataclass(frozen=True, slots=True)
class RemovePane:
    pass


@dataclass(frozen=True, slots=True)
class RecordSessionEvent:
    """Tell the journal what a probe found."""

    what: ProbeFinding


Effect = Probe | SetTimer | Clear | BackOff | Launch | RemovePane | RecordSessionEvent
Step = tuple[Lifecycle, list[Effect]]

_OBSERVING = (SessionPhase.WATCHING, SessionPhase.PROBING)


def step(state: Lifecycle, event: Event) -> Step:
    """Returns the state after the event, and the effects to carry out."""
    match event:
        case Created():
            return _launch(state, Launch(spent=0))
        case BridgeChanged(connected):
            return _bridge_changed(state, connected)
        case LossSuspected():
            return _request_probe(state)
        case Recorded(recorded):
            return _recorded(state, recorded)
        case Probed():
            return _probed(state, event) if state.phase is SessionPhase.PROBING else (state, [])
        case TimerFired():
            return _timer_fired(state, event)
        case Requested(wanted):
            return _requested(state, wanted)
        case Cleared(recorded):
            return _cleared(replace(state, recorded=recorded))
        case BackOffEnded():
            return _back_off_ended(state) if state.phase is SessionPhase.BACKING_OFF else (state, [])
        case LoopLaunched(confirmed):
            return _launched(state, confirmed)
        case Removed():
            if state.wanted == "respawn":
                return _clear(state)
            return replace(state, phase=SessionPhase.ENDED), []
        case _:
            assert_never(event)


def public_state(state: Lifecycle) -> State:
    """Returns the state that users are shown."""
    if state.wanted == "respawn":
        return "restarting"
    if state.phase is SessionPhase.ENDED:
        return state.outcome
    if state.wanted == "stop" or state.phase is SessionPhase.REMOVING or _records_show_an_end(state):
        return "stopping"
    if state.recorded.lives == 0:
        return "starting"
    if state.recorded.exit or state.phase in (SessionPhase.CLEARING, SessionPhase.BACKING_OFF):
        return "restarting"
    if state.expects_bridge and state.bridge == "awaited":
        return "starting" if state.recorded.lives == 1 else "restarting"
    return "unreachable" if state.bridge == "unreachable" else "running"


def _bridge_changed(state: Lifecycle, connected: bool) -> Step:
    state = replace(state, generation=state.generation + 1, expects_bridge=True)
    if connected:
        return replace(state, bridge="connected"), []
    return _request_probe(replace(state, bridge="dropped" if state.bridge == "connected" else state.bridge))


def _request_probe(state: Lifecycle) -> Step:
    """Starts a probe, or has the present one repeated. The other phases have no use for a probe."""
    if state.phase is SessionPhase.PROBING:
        return replace(state, probe_again=True), []
    return _probe(state) if state.phase is SessionPhase.WATCHING else (state, [])


def _probe(state: Lifecycle) -> Step:
    return replace(state, phase=SessionPhase.PROBING, probe_again=False), [Probe(state.generation)]


def _recorded(state: Lifecycle, recorded: RecordedLives) -> Step:
    if recorded.lives <= state.recorded.lives:
        return replace(state, recorded=recorded), []
    state = replace(state, recorded=recorded, launches_without_life=0)
    if state.bridge == "connected":  # A new life's bridge can connect before its record is read.
        return state, []
    state = replace(state, bridge="awaited")
    if state.phase is not SessionPhase.WATCHING:
        return state, []
    return _probe(state) if state.unclear_probes else _await_bridge(state)


def _await_bridge(state: Lifecycle) -> Step:
    """Goes back to WATCHING, with a timer if a bridge is still to be waited for."""
    state = replace(state, phase=SessionPhase.WATCHING)
    if not state.expects_bridge or state.bridge in ("connected", "unreachable"):
        return state, []
    return state, [SetTimer(state.policy.disconnect_wait, TimerFired(state.generation, "bridge"))]


def _probed(state: Lifecycle, seen: Probed) -> Step:
    if seen.generation != state.generation or state.probe_again:
        return _probe(state)
    if _records_show_an_end(state) and not seen.loop_alive:
        return _clear(state)
    if seen.pane == "unknown" or (seen.pane == "alive" and not seen.loop_alive):
        # Unknown is not dead; and tmux can be a moment behind the loop's start or end.
        pause = doubled(_FIRST_RETRY, state.unclear_probes, _LONGEST_PROBE_RETRY)
        again = SetTimer(pause, TimerFired(state.generation, "probe"))
        news = _report("unanswered", seen.pane == "unknown" and not state.unclear_probes)
        state = replace(state, phase=SessionPhase.WATCHING, unclear_probes=state.unclear_probes + 1)
        return state, [*news, again]
    state = replace(state, unclear_probes=0)
    # A loss is reported only of a session that was running, and not of a launch that led to no life.
    was_there = (
        state.recorded.lives > 0 and not state.launches_without_life and not _records_show_an_end(state)
    )
    match seen.pane:
        case "alive":
            return _healthy(state, seen.agent_alive)
        case "dead":
            return replace(state, phase=SessionPhase.CLEARING), [*_report("pane_dead", was_there), Clear()]
        case "gone":
            news = _report("vanished", was_there)
            return replace(state, phase=SessionPhase.CLEARING), [*news, Clear(vanished=was_there)]
        case _:
            assert_never(seen.pane)


def _report(what: ProbeFinding, is_news: bool) -> list[Effect]:
    return [RecordSessionEvent(what)] if is_news else []


def _healthy(state: Lifecycle, agent_alive: bool) -> Step:
    """Handles a probe that found the loop alive. An agent is never ended for lack of a bridge."""
    if state.bridge == "overdue" and agent_alive:
        return replace(state, phase=SessionPhase.WATCHING, bridge="unreachable"), [
            RecordSessionEvent("unreachable")
        ]
    state, effects = _await_bridge(state)
    return state, [*_report("waiting", state.bridge == "dropped" and agent_alive), *effects]


def _timer_fired(state: Lifecycle, timer: TimerFired) -> Step:
    if timer.purpose == "probe":
        return _request_probe(state)
    if timer.generation != state.generation or state.phase not in _OBSERVING:
        return state, []
    return _request_probe(replace(state, bridge="overdue"))


def _requested(state: Lifecycle, wanted: Wanted) -> Step:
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
        return _launch(
            replace(state, wanted="run", recorded=RecordedLives()), Launch(spent=0, is_respawn=True)
        )
    exit = state.recorded.exit
    outcome = final_state(state.policy, exit) if exit else None
    if outcome or state.wanted == "stop":
        return replace(state, phase=SessionPhase.REMOVING, outcome=outcome or "stopped"), [RemovePane()]
    delay = delay_after(state.policy, exit.spent if exit else 0)
    if state.launches_without_life:
        delay = max(delay, doubled(_FIRST_RETRY, state.launches_without_life))
    return replace(state, phase=SessionPhase.BACKING_OFF), [BackOff(delay)]


def _back_off_ended(state: Lifecycle) -> Step:
    exit = state.recorded.exit
    return _launch(state, Launch(spent=exit.spent + 1 if exit else 0))


def _launch(state: Lifecycle, launch: Launch) -> Step:
    launches = state.launches_without_life + 1
    state = replace(state, phase=SessionPhase.LAUNCHING, launches_without_life=launches, unclear_probes=0)
    return state, [launch]


def _launched(state: Lifecycle, confirmed: bool) -> Step:
    if state.wanted != "run":
        return _clear(state)
    # A command that timed out may have run, or may yet.
    return _await_bridge(state) if confirmed else _probe(state)


def _records_show_an_end(state: Lifecycle) -> bool:
    return state.recorded.exit is not None and state.recorded.exit.next == "end"
