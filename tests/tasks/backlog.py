"""Tasks in a real daemon, whose agents are bash scripts."""

import json
import shlex

from hydra_daemon.demo.daemon import scripted_profile
from support.hydra import eventually
from support.repository import files_at, git

_SCRIPT = """
phase=$1 message=$2 task=${HYDRA_SESSION_NAME%-*} stage=STAGE
[[ $phase == implementing ]] || { echo "The summary of $task."; exit; }
gate() { until [[ -e $stage/gate-$1 ]]; do sleep 0.05; done; }
printf %s "$message" > "$stage/message-$task"
echo "$task" $(ls) >> "$stage/turns"
if [[ -e $stage/$task.sh ]]; then source "$stage/$task.sh" >&2; else echo "$task" > "$task.txt"; fi
echo "The summary of $task."
"""


class Backlog:
    """A builder writes NAME.txt, unless `script` says otherwise. A critic approves."""

    def __init__(self, hydra):
        self.hydra, self.stage = hydra, hydra.root / "stage"
        self.stage.mkdir()
        (script := self.stage / "agent").write_text(_SCRIPT.replace("STAGE", shlex.quote(str(self.stage))))
        hydra.profiles(scripted_profile(0.1, "worker", script))

    def script(self, **scripts):
        """In one, `gate NAME` waits for `open(NAME)`, and `$message` is that of the turn."""
        for task, text in scripts.items():
            (self.stage / f"{task}.sh").write_text(text)

    def open(self, *gates):
        for gate in gates:
            (self.stage / f"gate-{gate}").touch()

    def add(self, name, **fields):
        own = (
            {} if "parent" in fields else {"agent": "worker", "protocol": "solo", "cwd": str(self.hydra.work)}
        )
        return self.hydra.request("add-task", **{"title": f"Make {name}", "name": name, **own, **fields})

    def plan(self, tasks, top="night", **settings):
        """`tasks` is from each name to those that it comes after, as in {"a": "", "b": "a"}."""
        self.add(top, **settings)
        for name, after in tasks.items():
            self.add(name, parent=top, after=after.split())

    def start(self, name="night", **params):
        return self.hydra.request("start-task", task=name, **{"env": self.hydra.env, **params})

    def command(self, *arguments, **options):
        return self.hydra.cli("task", *arguments, **options)

    def __getitem__(self, name):
        return self.hydra.request("tasks", task=name)

    def statuses(self):
        return {each["name"]: each["status"] for each in self.hydra.request("tasks")}

    def until(self, name, status=None, check=lambda task: True):
        def matching():
            task = self[name]
            return status in (None, task["status"]) and check(task) and task

        return eventually(
            matching,
            lambda: json.dumps([(e["name"], e["status"], e["reason"]) for e in self.hydra.request("tasks")]),
        )

    def turns(self, task=None):
        """For each turn of a builder, its task and then the files that it found."""
        path = self.stage / "turns"
        found = [line.split() for line in path.read_text().split("\n")[:-1]] if path.exists() else []
        return [each for each in found if task in (None, each[0])]

    def at_work(self, task, turns=1):
        eventually(lambda: len(self.turns(task)) >= turns, lambda: self[task])

    def message_to(self, task):
        return (self.stage / f"message-{task}").read_text()

    def made_on(self, branch="hydra/night"):
        return [name for name in files_at(self.hydra.work, branch) if name not in ("README", "src/app.py")]

    def tips_of(self, branch="hydra/night"):
        """Every commit that the branch has pointed at."""
        return git(self.hydra.work, "log", "--walk-reflogs", "--format=%H", branch).split()
