"""A review between two scripted agents, with one fault in each turn; then a night of tasks."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hydra_daemon.base.wire import Frame
from hydra_daemon.demo.night import night
from hydra_daemon.demo.stage import PROFILE, Audience, Stage, give_cue, throwaway_stage, wait_until
from hydra_daemon.errors import HydraError

TOPIC = "the retry helper (a made-up change)"


@dataclass(frozen=True, slots=True)
class Scene:
    """One turn. `heading` may name the actor's {name}, {pid} and {loopPid}."""

    heading: str
    fault: Callable[[Stage, Frame], None] | None
    line: str
    verdict: str | None = None


SCENES = (
    Scene(
        "A killed agent: kill -9 {pid}, in the middle of {name}'s turn",
        Stage.kill_agent,
        "1. Blocking: retry() sleeps once more after its last attempt.",
        "request_changes",
    ),
    Scene(
        "A dropped bridge: {name} loses its connection for a second",
        Stage.drop_bridge,
        "1. Fixed: the last failure is raised at once.",
    ),
    Scene(
        "A killed loop: kill -9 {loopPid}, the script that restarts {name}",
        Stage.kill_loop,
        "1. Blocking: nothing tests that fix.",
        "request_changes",
    ),
    Scene(
        "A killed tmux session: that of {name}",
        Stage.kill_tmux_session,
        "1. Fixed: a test now counts the sleeps.",
    ),
    Scene("A killed daemon: kill -9, then a new one", Stage.kill_daemon, "No finding is open.", "approve"),
    Scene(
        "No fault this time", None, "retry() no longer sleeps after its last attempt, and a test shows it."
    ),
)


def tour(audience: Audience) -> None:
    began = time.monotonic()
    audience.heading("A review between two scripted agents")
    audience.remark("No model is involved: their lines are fixed. The daemon, tmux and the faults are real,")
    audience.remark("and each line with a time is from the daemon's journal.")
    with throwaway_stage() as stage:
        audience.remark(f"Its state is in {stage.state.root}, and is removed at the end.")
        _review(stage, audience, began)
        night(stage, audience)
    audience.remark(
        'With Claude Code, in a repository: hydra task add "your task" --check "make test" --start'
    )


def _review(stage: Stage, audience: Audience, began: float) -> None:
    run = _Performance(stage, audience).play()
    turns = [turn["turn"] for turn in run["turns"]]
    if run["outcome"] != "complete" or turns != list(range(1, len(SCENES) + 1)):
        raise HydraError(f"The run ended {run['outcome']} ({run['reason']}), with the turns {turns}.")
    faults = sum(scene.fault is not None for scene in SCENES)
    audience.heading(
        f"The review is complete: {len(turns)} turns, each recorded once, through {faults} faults,"
        f" in {time.monotonic() - began:.0f}s"
    )


class _Performance:
    def __init__(self, stage: Stage, audience: Audience) -> None:
        self._stage = stage
        self._audience = audience
        self._shown = 0
        self._run: Frame = stage.request(
            "start-run", protocol="review", topic=TOPIC, agent=PROFILE, cwd=str(stage.work)
        )

    def play(self) -> Frame:
        for number, scene in enumerate(SCENES, start=1):
            self._play(number, scene)
        self._until(lambda: self._run["outcome"], "the run to end")
        return self._run

    def _play(self, number: int, scene: Scene) -> None:
        self._until(self._all_are_ready, "the agents to connect")
        name = self._run["participants"][self._run["actor"]]
        before = self._session(name)
        self._audience.heading(scene.heading.format(**before))
        if scene.fault:
            mark = self._shown
            scene.fault(self._stage, before)
            self._until(
                lambda: self._has_reconnected(name, mark) and self._all_are_ready(), f"{name} to return"
            )
            pid = self._session(name)["pid"]
            how = "was left running" if pid == before["pid"] else "was started again"
            self._audience.remark(f"{name} {how} (pid {pid}), and the run still waits for its turn.")
        self._audience.remark(f'{name} says, from its script: "{scene.line}"')
        give_cue(self._stage.work, number, scene.line, scene.verdict)
        self._until(lambda: len(self._run["turns"]) >= number, f"turn {number}")

    def _session(self, name: str) -> Frame:
        sessions: list[Frame] = self._stage.request("list")
        return next(each for each in sessions if each["name"] == name)

    def _all_are_ready(self) -> bool:
        sessions = self._stage.request("list")
        return all(
            each["state"] == "running" and each["bridge"] == "connected" and each["paneId"]
            for each in sessions
        )

    def _has_reconnected(self, name: str, since: int) -> bool:
        events = self._stage.request("events", after=since)
        return any(event["kind"] == "bridge.connected" and event["session"] == name for event in events)

    def _until(self, condition: Callable[[], object], what: str) -> None:
        """Shows the journal meanwhile."""

        def holds() -> object:
            self._run = self._stage.request("runs", runId=self._run["runId"])
            result = condition()
            for event in self._stage.request("events", after=self._shown):
                self._shown = event["seq"]
                # A stop only repeats the end of the session's last life.
                if not event["kind"].startswith(("message.", "session.stopped")):
                    self._audience.event(event)
            if self._run["outcome"] not in (None, "complete"):
                raise HydraError(f"The run ended {self._run['outcome']}: {self._run['reason']}.")
            return result

        wait_until(holds, what)
