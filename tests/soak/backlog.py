"""A random graph of tasks in a real repository, and a person who retries those that get stuck."""

import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress

from hydra_daemon.errors import HydraError
from soak import checker
from soak.evidence import Night, TaskFacts
from soak.world import PATIENCE, TEMPERS, UNENDING, Stuck
from support.repository import commit, git, make_repository

SLOTS = 3
TRUNK = "hydra/night"

_CHECK = """
! ls broken/* 2>/dev/null && ! grep -rs '^<<<<<<<' shared &&
  ! ls steps 2>/dev/null | cut -d- -f1 | uniq -d | grep . &&
  for need in $(cat needs/* 2>/dev/null); do test -e "$need" || exit 1; done
"""
_MOST_RETRIES = 8
_OWN_FAULTS = ("the check failed 3 times in a row", "it could not be landed, after 2 returns")


class Backlog:
    def __init__(self, world, count, seed, seconds):
        """`seconds` is how long the faults will last, over which the work is spread."""
        self._world, self._repository = world, world.hydra.root / "project"
        self._pace = seconds * SLOTS / max(count, 1) / 6
        self._tasks = _random_graph(count, random.Random(seed))
        world.hydra.env["HYDRA_MAX_TASKS"] = str(SLOTS)

    def start(self):
        if not self._tasks:
            return
        hydra = self._world.hydra
        commit(make_repository(self._repository), {"check.sh": _CHECK, ".gitignore": "ignored/\n"})
        lines = ['check = "bash check.sh"', 'restart = "always"', f"max_restarts = {UNENDING['maxRestarts']}"]
        for number, (name, task) in enumerate(self._tasks.items()):
            (hydra.work / f"{name}.json").write_text(json.dumps(task | {"pace": self._pace}))
            settings = {key: task[key] for key in ("after", "priority", "protocol")} | {
                "agent": TEMPERS[number % 4]
            }
            lines += [f"[tasks.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
        (plan := hydra.root / "night.toml").write_text("\n".join(lines))
        self._world.ask("import-tasks", path=str(plan), cwd=str(self._repository))
        self._world.ask("start-task", task="night")
        self._world.in_background(self._look_after)

    def _look_after(self):
        world, revision, moved_at, retries = self._world, 0, time.monotonic(), Counter()

        def is_given_up(task):
            return self._tasks[task["name"]]["hopeless"] or retries[task["name"]] == _MOST_RETRIES

        while True:
            live = {each["sessionId"]: each["run"] for each in world.ask("list") if each["task"]}
            world.diary.task_sessions |= live
            world.live_workers = set(live)
            board = world.ask("board")
            stuck = [
                each for each in board["tasks"][1:] if each["status"] == "stuck" and not is_given_up(each)
            ]
            for task in stuck:
                if not task["reason"].startswith(_OWN_FAULTS):
                    world.found(checker.STRANDED, f"the task {task['name']} got stuck: {task['reason']}")
                retries[task["name"]] += 1
                with suppress(HydraError):  # only the answer to the same request was lost
                    world.ask("retry-task", task=task["name"])
            if board["tasks"][0]["status"] in ("done", "stuck") and not (live or stuck):
                return
            if board["revision"] != revision or not world.calm.is_set():
                revision, moved_at = board["revision"], time.monotonic()
            if time.monotonic() > moved_at + PATIENCE:
                raise Stuck(f"the tasks stand still: {board['tasks'][0]['counts']}")
            time.sleep(0.5)

    def evidence(self):
        if not self._tasks:
            return None
        world, repository = self._world, self._repository
        world.diary.task_sessions |= {
            e["sessionId"]: e["run"] for e in world.ask("list", ended=True) if e["task"]
        }
        tasks = {}
        for task in world.ask("tasks")[1:]:
            name, given = task["name"], self._tasks[task["name"]]
            branch = TRUNK if task["status"] == "done" else task["branch"]
            tasks[name] = TaskFacts(
                status=task["status"],
                after=given["after"],
                hopeless=given["hopeless"],
                is_on_trunk=bool(_text_at(repository, TRUNK, f"tasks/{name}")),
                additions=len(
                    git(
                        repository, "log", "--format=%H", "--diff-filter=A", TRUNK, "--", f"tasks/{name}"
                    ).split()
                ),
                work=_text_at(repository, branch, f"tasks/{name}").split() if branch else [],
            )
        tips = _tips_of(repository, TRUNK)
        shared = [_text_at(repository, TRUNK, f"shared/{number}") for number in range(2)]
        steps = [
            path.partition("-")[2]
            for path in git(repository, "ls-tree", "--name-only", TRUNK, "steps/").split()
        ]
        with suppress(HydraError):  # A broken branch is refused, and counted by its own tips.
            world.ask("land", name="night", force=True)
        tips += _tips_of(repository, "main")[:-1]  # Its first commit has no check yet.
        return Night(
            SLOTS, tasks, {tip: _passes(repository, tip) for tip in tips}, "\n".join(shared).split(), steps
        )


def _random_graph(count, chance):
    """Tasks that share a file conflict. Those that take a step's number pass alone, and break together."""
    tasks = {}
    for number in range(count):
        earlier = [name for name, task in tasks.items() if not task["hopeless"] or number == count - 1]
        after = chance.sample(earlier, min(len(earlier), chance.choice([0, 0, 1, 1, 2, 3])))
        tasks[f"t{number}"] = {
            "after": [*after, f"t{number - 1}"] if number == count - 1 > 0 else after,
            "priority": chance.choice([0, 0, 1]),
            "protocol": chance.choice(["solo", "solo", "build"]),
            "shares": chance.choice([None, None, 0, 1]),
            "takes_a_step": chance.random() < 0.5,
            "hides": number % 4 == 2,
            "amends": number % 3 == 0,
            "failures": 3 if number % 10 == 1 else chance.choice([0, 0, 0, 1]),
            "hopeless": number == count - 2,
        }
    return tasks


def _text_at(repository, branch, path):
    with suppress(subprocess.CalledProcessError):
        return git(repository, "show", f"{branch}:{path}")
    return ""


def _tips_of(repository, branch):
    return git(repository, "log", "--walk-reflogs", "--format=%H", branch).split()


def _passes(repository, tip):
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "clone", "--shared", "--no-checkout", repository, ".")
        git(folder, "checkout", "--detach", tip)
        done = subprocess.run(["bash", "check.sh"], cwd=folder, capture_output=True)
    return done.returncode == 0
