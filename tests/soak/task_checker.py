"""The breaches of what Hydra promises of tasks, by what git holds and what the agents wrote down."""

from collections import Counter, defaultdict

NOT_LANDED_ONCE = "done tasks not on the branch exactly once"
BROKEN_BRANCH = "commits of the branch that fail the check"
BEGAN_EARLY = "tasks begun without a dependency"
OVER_THE_LIMIT = "tasks beyond the limit"
WORK_LOST = "pieces of work lost"
RUN_TWICE = "tasks run twice"
UNFINISHED = "tasks left undone"
BREACHES = (NOT_LANDED_ONCE, BROKEN_BRANCH, BEGAN_EARLY, OVER_THE_LIMIT, WORK_LOST, RUN_TWICE, UNFINISHED)


def judge(night, logs):
    """`logs` are those of the tasks' sessions."""
    entries = sorted((entry for log in logs for entry in log), key=lambda entry: entry["at"])
    work = defaultdict(list)
    for entry in (each for each in entries if each["kind"] == "work"):
        work[entry["task"]].append(entry)
    for name, task in night.tasks.items():
        yield from _judge_task(name, task, work[name], night)
    for tip in (each for each, passes in night.tips.items() if not passes):
        yield BROKEN_BRANCH, f"a branch pointed at {tip}"
    yield from _judge_overlaps(logs, night.slots)


def _judge_task(name, task, work, night):
    times = Counter(night.shared_lines)[name], Counter(night.steps)[name]
    if task.status == "done" and not (task.is_on_trunk and task.additions == 1 and max(times) <= 1):
        yield NOT_LANDED_ONCE, f"{name} was added by {task.additions} commits, with {times} lines and steps"
    if task.status != "done" and task.is_on_trunk:
        yield NOT_LANDED_ONCE, f"{name} is on the branch, and {task.status}"
    for entry in work:
        if missing := set(task.after) - set(entry["found"]):
            yield BEGAN_EARLY, f"{name} worked without {sorted(missing)}"
        if entry["token"] not in task.work:
            yield WORK_LOST, f"{name} wrote {entry['token']}, which its branch does not hold"
    if len(runs := {entry["run"] for entry in work}) > 1:
        yield RUN_TWICE, f"{name} had the runs {sorted(runs)}"
    awaited = any(night.tasks[each].status != "done" for each in task.after)
    if task.status != ("queued" if awaited else "stuck" if task.hopeless else "done"):
        yield UNFINISHED, f"{name} is {task.status}"


def _judge_overlaps(logs, slots):
    """An agent is known to be alive from its first line to its last."""
    lives = defaultdict(list)
    for entry in (entry for log in logs for entry in log):
        lives[entry["task"], entry["pid"], entry["life"]].append(entry["at"])
    spans = [(task, min(times), max(times)) for (task, *_), times in lives.items()]
    for task, began, _ in spans:
        if len(running := {other for other, start, end in spans if start <= began <= end}) > slots:
            yield OVER_THE_LIMIT, f"{task} began beside {sorted(running - {task})}"


def was_between_turns(run_id, moment, logs):
    """Whether every turn that the run had given by then was answered, so that it may have ended."""
    entries = [entry for log in logs for entry in log if entry["at"] <= moment]
    given = [entry["turn"] for entry in entries if entry["kind"] == "turn" and entry["run"] == run_id]
    contents = (entry["args"].get("content", "").split() for entry in entries if entry["kind"] == "call")
    answered = [int(words[1]) for words in contents if words[:1] == [run_id]]
    return bool(answered) and max(answered) >= max(given)
