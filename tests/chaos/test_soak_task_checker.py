"""The soak's checker of tasks finds each breach, and none in a sound night."""

import pytest

from soak import task_checker as checker
from soak.evidence import Night, TaskFacts


def life(task, start, end, found=()):
    common = {"task": task, "pid": start, "life": 0}
    work = {"kind": "work", "run": f"r-{task}", "token": f"by-{task}", "found": list(found), "at": end}
    return [common | {"kind": "start", "at": start}, common | work]


@pytest.fixture
def night():
    tasks = {
        "a": TaskFacts("done", [], False, True, 1, ["by-a"]),
        "b": TaskFacts("stuck", ["a"], True, False, 0, ["by-b"]),
        "c": TaskFacts("queued", ["b"], False, False, 0, []),
    }
    return Night(1, tasks, {"first": True, "second": True}, ["a"], ["a"])


@pytest.fixture
def logs():
    return [life("a", 1, 2), life("b", 3, 4, found=["a"])]


def test_a_sound_night_holds_no_breach(night, logs):
    assert list(checker.judge(night, logs)) == []


@pytest.mark.parametrize(
    ("breach", "spoil"),
    [
        (checker.NOT_LANDED_ONCE, lambda night, _: setattr(night.tasks["a"], "is_on_trunk", False)),
        (checker.NOT_LANDED_ONCE, lambda night, _: night.shared_lines.append("a")),
        (checker.NOT_LANDED_ONCE, lambda night, _: setattr(night.tasks["b"], "is_on_trunk", True)),
        (checker.BROKEN_BRANCH, lambda night, _: night.tips.update(first=False)),
        (checker.BEGAN_EARLY, lambda _, logs: logs[1][1]["found"].clear()),
        (checker.OVER_THE_LIMIT, lambda _, logs: logs[1][0].update(at=1.5)),
        (checker.WORK_LOST, lambda night, _: night.tasks["b"].work.clear()),
        (checker.RUN_TWICE, lambda _, logs: logs[0].append(logs[0][1] | {"run": "another"})),
        (checker.UNFINISHED, lambda night, _: setattr(night.tasks["b"], "hopeless", False)),
    ],
)
def test_each_breach_is_found(night, logs, breach, spoil):
    spoil(night, logs)
    assert {found for found, _ in checker.judge(night, logs)} == {breach}


def test_a_stop_is_accounted_for_only_between_turns():
    log = [
        {"kind": "turn", "run": "r", "turn": 1, "at": 1},
        {"kind": "call", "args": {"content": "r 1 x"}, "at": 3},
    ]
    log += [{"kind": "turn", "run": "r", "turn": 2, "at": 5}]
    assert [checker.was_between_turns("r", moment, [log]) for moment in (0, 2, 4, 6)] == [
        False,
        False,
        True,
        False,
    ]
