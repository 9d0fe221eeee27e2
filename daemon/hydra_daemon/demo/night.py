"""The demo's second act: four tasks in a diamond, with one conflict, through a killed daemon."""

import shutil
import time
from collections.abc import Callable

import trio

from hydra_daemon.base.wire import Frame
from hydra_daemon.changes.git import Git
from hydra_daemon.demo.stage import Audience, Stage, scripted_profile, wait_until
from hydra_daemon.errors import HydraError

_PLAN = """
title = "Export"
agent = "builder"
protocol = "solo"
check = "! grep -rqs '^<<<<<<<' FORMATS"

[tasks]
rows = { title = "Give the report as rows" }
csv = { title = "Export rows as CSV", after = ["rows"] }
json = { title = "Export rows as JSON", after = ["rows"] }
manual = { title = "Document the formats", after = ["csv", "json"] }
"""
_BUILDER = """
task=${HYDRA_SESSION_NAME%-builder}
case $task in
  rows) touch rows FORMATS ;;
  manual) echo "Formats: $(paste -sd, FORMATS | sed 's/,/, /')" > MANUAL ;;
  *)
    until [[ -e ${0%/*}/cue-$task ]]; do sleep 0.05; done
    formats=$(echo "$task" | cat - FORMATS | grep -v '^[<=>]' | sort -u) && echo "$formats" > FORMATS ;;
esac
echo "Did $task."
"""
_SHOWN = ("task.running", "task.landing", "task.done", "task.stuck", "task.ended", "daemon.started")


def night(stage: Stage, audience: Audience) -> None:
    audience.heading("A night of four tasks: rows, then csv and json side by side, then manual")
    if shutil.which("git") is None:
        audience.remark("That needs git, which is not on PATH.")
        return
    began, act = time.monotonic(), _Night(stage, audience)
    act.until(lambda: act.is_at_work("csv") and act.is_at_work("json"), "csv and json to start")
    audience.heading("A killed daemon: kill -9 while both builders are at work, then a new one")
    stage.kill_daemon({})
    act.cue("csv")
    act.until(lambda: act.tasks["csv"]["status"] == "done", "csv to land")
    audience.heading("A conflict: json has changed the same line as csv")
    act.cue("json")
    act.until(lambda: act.tasks["night"]["status"] == "done", "the night to end")
    stage.request("land", name="night", env=stage.env)
    if len(runs := [each for each in stage.request("runs") if each["task"]]) != 4:
        raise HydraError(f"Four tasks had {len(runs)} runs. This is a fault in Hydra.")
    audience.heading(f"{len(runs)} tasks landed, each once, in {time.monotonic() - began:.0f}s")
    audience.remark(
        f"After `hydra land night`, MANUAL on main reads: {(act.project / 'MANUAL').read_text().strip()}"
    )


class _Night:
    def __init__(self, stage: Stage, audience: Audience) -> None:
        self.project, self.tasks = stage.work / "project", dict[str, Frame]()
        self._stage, self._audience = stage, audience
        self._shown = stage.request("subscribe")["seq"]
        (plan := stage.work / "night.toml").write_text(_PLAN)
        (script := stage.work / "builder.sh").write_text(_BUILDER)
        with stage.state.profiles.open("a", encoding="utf-8") as file:
            file.write(scripted_profile(absence=1, name="builder", script=script))
        self.project.mkdir()
        trio.run(self._make_repository)
        stage.request("import-tasks", path=str(plan), cwd=str(self.project))
        stage.request("start-task", task="night", env=stage.env)

    def cue(self, task: str) -> None:
        (self._stage.work / f"cue-{task}").touch()

    def is_at_work(self, task: str) -> bool:
        return any(
            each["task"] == task and each["bridge"] == "connected" for each in self._stage.request("list")
        )

    def until(self, condition: Callable[[], object], what: str) -> None:
        """Shows the journal meanwhile."""

        def holds() -> object:
            self.tasks = {each["name"]: each for each in self._stage.request("tasks")}
            result = condition()
            for event in self._stage.request("events", after=self._shown):
                self._shown = event["seq"]
                if event["kind"] in _SHOWN and not event.get("data", {}).get("parts"):
                    self._audience.event(event)
            if stuck := [each for each in self.tasks.values() if each["status"] == "stuck"]:
                raise HydraError(f"The task {stuck[-1]['name']} is stuck: {stuck[-1]['reason']}")
            return result

        wait_until(holds, what)

    async def _make_repository(self) -> None:
        git = await Git.at(str(self.project), self._stage.env).with_identity()
        await git.run("init", "--quiet", "--initial-branch=main")
        await git.run("commit", "--quiet", "--allow-empty", "--message", "The beginning")
