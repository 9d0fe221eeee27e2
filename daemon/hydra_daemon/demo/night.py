"""The demo's second part: a plan of four tasks in a diamond, which survives a conflict and a killed daemon.

A shell script stands in for each builder. Those of csv and json wait for a cue, which is a file, so the demo
decides when each finishes. Both change the file FORMATS, so the second to land has a conflict.
"""

import shutil
import time
from collections.abc import Callable

import trio

from hydra_daemon.base.wire import Frame
from hydra_daemon.changes.git import Git
from hydra_daemon.demo.daemon import DemoDaemon, DemoOutput, scripted_profile, wait_until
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


def night(daemon: DemoDaemon, output: DemoOutput) -> None:
    output.heading("A night of four tasks: rows, then csv and json side by side, then manual")
    if shutil.which("git") is None:
        output.remark("That needs git, which is not on PATH.")
        return
    began, plan = time.monotonic(), _Night(daemon, output)
    plan.until(lambda: plan.is_at_work("csv") and plan.is_at_work("json"), "csv and json to start")
    output.heading("A killed daemon: kill -9 while both builders are at work, then a new one")
    daemon.kill_daemon({})
    plan.cue("csv")
    plan.until(lambda: plan.tasks["csv"]["status"] == "done", "csv to land")
    output.heading("A conflict: json has changed the same line as csv")
    plan.cue("json")
    plan.until(lambda: plan.tasks["night"]["status"] == "done", "the night to end")
    daemon.request("land", name="night", env=daemon.env)
    if len(runs := [each for each in daemon.request("runs") if each["task"]]) != 4:
        raise HydraError(f"Four tasks had {len(runs)} runs. This is a fault in Hydra.")
    output.heading(f"{len(runs)} tasks landed, each once, in {time.monotonic() - began:.0f}s")
    output.remark(
        f"After `hydra land night`, MANUAL on main reads: {(plan.project / 'MANUAL').read_text().strip()}"
    )


class _Night:
    """Makes a repository, starts the plan in it, and follows its tasks."""

    def __init__(self, daemon: DemoDaemon, output: DemoOutput) -> None:
        self.project, self.tasks = daemon.work / "project", dict[str, Frame]()
        self._daemon, self._output = daemon, output
        self._shown = daemon.request("subscribe")["seq"]
        (plan := daemon.work / "night.toml").write_text(_PLAN)
        (script := daemon.work / "builder.sh").write_text(_BUILDER)
        with daemon.state.profiles.open("a", encoding="utf-8") as file:
            file.write(scripted_profile(absence=1, name="builder", script=script))
        self.project.mkdir()
        trio.run(self._make_repository)
        daemon.request("import-tasks", path=str(plan), cwd=str(self.project))
        daemon.request("start-task", task="night", env=daemon.env)

    def cue(self, task: str) -> None:
        """Lets the task's builder finish."""
        (self._daemon.work / f"cue-{task}").touch()

    def is_at_work(self, task: str) -> bool:
        return any(
            each["task"] == task and each["bridge"] == "connected" for each in self._daemon.request("list")
        )

    def until(self, condition: Callable[[], object], what: str) -> None:
        """Waits for the condition, and meanwhile prints the journal's events and keeps `tasks` up to date."""

        def holds() -> object:
            self.tasks = {each["name"]: each for each in self._daemon.request("tasks")}
            result = condition()
            for event in self._daemon.request("events", after=self._shown):
                self._shown = event["seq"]
                if event["kind"] in _SHOWN and not event.get("data", {}).get("parts"):
                    self._output.event(event)
            if stuck := [each for each in self.tasks.values() if each["status"] == "stuck"]:
                raise HydraError(f"The task {stuck[-1]['name']} is stuck: {stuck[-1]['reason']}")
            return result

        wait_until(holds, what)

    async def _make_repository(self) -> None:
        git = await Git.at(str(self.project), self._daemon.env).with_identity()
        await git.run("init", "--quiet", "--initial-branch=main")
        await git.run("commit", "--quiet", "--allow-empty", "--message", "The beginning")
