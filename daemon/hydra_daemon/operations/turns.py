"""The tools with which agents take part in runs."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from hydra_daemon.agents.launch import COMMAND, LaunchSettings
from hydra_daemon.base import wire
from hydra_daemon.base.times import spoken
from hydra_daemon.errors import HydraError
from hydra_daemon.operations.toolbox import Toolbox
from hydra_daemon.runs.catalogue import is_path
from hydra_daemon.runs.request import StartRun
from hydra_daemon.runs.runs import Runs
from hydra_daemon.runs.step import Advanced, Extended, standing
from hydra_daemon.sessions.session import TrackedSession

_Verdict = Annotated[str, Meta(description="One of those that your turn's message lists, if any.")]
_Protocol = Annotated[str, Meta(description="review, critique, build, spike, or one of the user's.")]


class Advance(Struct):
    content: Annotated[str, Meta(description="Your whole answer. The others see nothing else of your turn.")]
    verdict: _Verdict | None = None
    turn: Annotated[int, Meta(description="The number in your turn's message.")] | None = None


class ExtendPhase(Struct):
    reason: Annotated[str, Meta(description="What you need the time for.")]
    minutes: Annotated[float, Meta(description="From 1 to 15.")] = 5


class AskForRun(Struct):
    topic: Annotated[
        str, Meta(description="What to work on, and what it is meant to do. The guests know nothing else.")
    ]
    protocol: _Protocol = "review"
    rounds: Annotated[int, Meta(ge=1, le=10)] | None = None


def add_run_tools(toolbox: Toolbox, runs: Runs) -> None:
    def advance(session: TrackedSession, call: Advance) -> str:
        wire.check_size(call.content, "turn's content")
        runner, role = runs.part_of(session)
        state = runner.apply(Advanced(role, call.content, call.verdict, call.turn))
        verdict = state.turns[-1].verdict
        what_next = "" if state.outcome else " Stop here: a message will tell you when it is your turn."
        return f"advanced{f' (verdict: {verdict})' if verdict else ''}. {standing(state)}{what_next}"

    def extend_phase(session: TrackedSession, call: ExtendPhase) -> str:
        runner, role = runs.part_of(session)
        state = runner.apply(Extended(role, call.minutes, call.reason))
        return f"phase extended by {spoken(state.clock.extensions[-1])}. You have {spoken(state.time_left)}."

    def start_run(session: TrackedSession, call: AskForRun) -> str:
        if is_path(call.protocol):
            raise HydraError("Give the protocol's name, not a path.")
        request = StartRun(protocol=call.protocol, topic=call.topic, rounds=call.rounds, owner=session.id)
        runner = runs.start(request, _base_for_guests(session))
        return (
            f"Run {runner.record.id} has started. {standing(runner.state)} Stop here and leave the work"
            " alone: a message will tell you of your turn, or of the result."
        )

    toolbox.add("advance", "End your turn in a run, and hand your answer to the others.", Advance, advance)
    toolbox.add(
        "extend_phase", "Add time to your present turn in a run, twice at most.", ExtendPhase, extend_phase
    )
    toolbox.add(
        "start_run",
        "Start a run that you own. In `review`, a fresh critic examines your work and you answer it;"
        " in `critique`, it only reports to you.",
        AskForRun,
        start_run,
        offered=lambda session: not session.row.guest,
    )


def _base_for_guests(owner: TrackedSession) -> LaunchSettings | None:
    """An agent's guests are agents like it, and may do no more than it may."""
    if owner.launch is None or owner.launch.agent == COMMAND:
        return None
    return replace(owner.launch, prompt="")
