"""The demo: a review between two scripted agents, with a fault in all turns but the last; then a night."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hydra_daemon.base.wire import Frame
from hydra_daemon.demo.daemon import PROFILE, DemoDaemon, DemoOutput, give_cue, temporary_daemon, wait_until
from hydra_daemon.demo.night import night
from hydra_daemon.errors import HydraError

TOPIC = "the retry helper (a made-up change)"


@dataclass(frozen=True, slots=True)
class ScriptedTurn:
    """One turn of the review: the fault that is injected first, and what the agent then answers."""

    heading: str
    """What is printed first. It may hold the {name}, {pid} and {loopPid} of the session whose turn it is."""
    fault: Callable[[DemoDaemon, Frame], None] | None
    answer: str
    verdict: str | None = None


TURNS = (
    ScriptedTurn(
        "A killed agent: kill -9 {pid}, in the middle of {name}'s turn",
        DemoDaemon.kill_agent,
        "1. Blocking: retry() sleeps once more after its last attempt.",
        "request_changes",
    ),
    ScriptedTurn(
        "A dropped bridge: {name} loses its connection for a second",
        DemoDaemon.drop_bridge,
        "1. Fixed: the last failure is raised at once.",
    ),
    ScriptedTurn(
        "A killed loop: kill -9 {loopPid}, the script that restarts {name}",
        DemoDaemon.kill_loop,
        "1. Blocking: nothing tests that fix.",
        "request_changes",
    ),
    ScriptedTurn(
        "A killed tmux session: that of {name}",
        DemoDaemon.kill_tmux_session,
        "1. Fixed: a test now counts the sleeps.",
    ),
    ScriptedTurn(
        "A killed daemon: kill -9, then a new one", DemoDaemon.kill_daemon, "No finding is open.", "approve"
    ),
    ScriptedTurn(
        "No fault this time", None, "retry() no longer sleeps after its last attempt, and a test shows it."
    ),
)


def tour(output: DemoOutput) -> None:
    began = time.monotonic()
    output.heading("A review between two scripted agents")
    output.remark("No model is involved: their lines are fixed. The daemon, tmux and the faults are real,")
    output.remark("and each line with a time is from the daemon's journal.")
    with temporary_daemon() as daemon:
        output.remark(f"Its state is in {daemon.state.root}, and is removed at the end.")
        _show_review(daemon, output, began)
        night(daemon, output)
    output.remark('With Claude Code, in a repository: hydra task add "your task" --check "make test" --start')


def _show_review(daemon: DemoDaemon, output: DemoOutput, began: float) -> None:
    run = _Review(daemon, output).play()
    turns = [turn["turn"] for turn in run["turns"]]
    if run["outcome"] != "complete" or turns != list(range(1, len(TURNS) + 1)):
        raise HydraError(f"The run ended {run['outcome']} ({run['reason']}), with the turns {turns}.")
    faults = sum(turn.fault is not None for turn in TURNS)
    output.heading(
        f"The review is complete: {len(turns)} turns, each recorded once, through {faults} faults,"
        f" in {time.monotonic() - began:.0f}s"
    )


class _Review:
    """Starts the review, and takes it through the scripted turns."""

    def __init__(self, daemon: DemoDaemon, output: DemoOutput) -> None:
        self._daemon = daemon
        self._output = output
        self._shown = 0
        self._run: Frame = daemon.request(
            "start-run", protocol="review", topic=TOPIC, agent=PROFILE, cwd=str(daemon.work)
        )

    def play(self) -> Frame:
        """Returns the run once it has ended."""
        for number, turn in enumerate(TURNS, start=1):
            self._play_turn(number, turn)
        self._until(lambda: self._run["outcome"], "the run to end")
        return self._run

    def _play_turn(self, number: int, turn: ScriptedTurn) -> None:
        self._until(self._all_are_ready, "the agents to connect")
        name = self._run["participants"][self._run["actor"]]
        before = self._session(name)
        self._output.heading(turn.heading.format(**before))
        if turn.fault:
            mark = self._shown
            turn.fault(self._daemon, before)
            self._until(
                lambda: self._has_reconnected(name, mark) and self._all_are_ready(), f"{name} to return"
            )
            pid = self._session(name)["pid"]
            how = "was left running" if pid == before["pid"] else "was started again"
            self._output.remark(f"{name} {how} (pid {pid}), and the run still waits for its turn.")
        self._output.remark(f'{name} says, from its script: "{turn.answer}"')
        give_cue(self._daemon.work, number, turn.answer, turn.verdict)
        self._until(lambda: len(self._run["turns"]) >= number, f"turn {number}")

    def _session(self, name: str) -> Frame:
        sessions: list[Frame] = self._daemon.request("list")
        return next(each for each in sessions if each["name"] == name)

    def _all_are_ready(self) -> bool:
        sessions = self._daemon.request("list")
        return all(
            each["state"] == "running" and each["bridge"] == "connected" and each["paneId"]
            for each in sessions
        )

    def _has_reconnected(self, name: str, since: int) -> bool:
        events = self._daemon.request("events", after=since)
        return any(event["kind"] == "bridge.connected" and event["session"] == name for event in events)

    def _until(self, condition: Callable[[], object], what: str) -> None:
        """Waits for the condition, and meanwhile prints the journal's events and keeps `_run` up to date."""

        def holds() -> object:
            self._run = self._daemon.request("runs", runId=self._run["runId"])
            result = condition()
            for event in self._daemon.request("events", after=self._shown):
                self._shown = event["seq"]
                # A stop only repeats the end of the session's last life.
                if not event["kind"].startswith(("message.", "session.stopped")):
                    self._output.event(event)
            if self._run["outcome"] not in (None, "complete"):
                raise HydraError(f"The run ended {self._run['outcome']}: {self._run['reason']}.")
            return result

        wait_until(holds, what)
