"""Tasks: what Hydra adds to a night's time, and how it grows with the board."""

import random
import subprocess
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench.history import SLOWEST_PING, ping_during
from bench.measures import Row, against, timed
from hydra_daemon.base.times import from_iso
from support.hydra import Hydra
from support.repository import files_at, git, make_repository
from tasks.backlog import Backlog

_TASKS, _AT_ONCE, _CHAIN = 50, 5, 21
_CHECK = "test -e README"
_LONGEST_HAND_OVER = 500
_SIZES = (1000, 10_000)


def nights(_: Path) -> Iterator[Row]:
    rounds = [(_with_hydra(), _with_a_script()) for _ in range(3)]
    figures = dict(zip(("hydra", "a plain script"), map(median, zip(*rounds, strict=True)), strict=True))
    yield against(f"{_TASKS} tasks of 2 s, {_AT_ONCE} at a time", "s", figures, "a plain script", 1.3)
    waits = _hand_overs()
    basis = f"{_LONGEST_HAND_OVER} ms (the median is {median(waits):.0f})"
    measure = f"from a landing to its dependent's agent, the longest of {len(waits)}"
    yield Row(measure, max(waits), "ms", _LONGEST_HAND_OVER, basis, _LONGEST_HAND_OVER)


def boards(_: Path) -> Iterator[Row]:
    rounds = {size: [_on_a_board(size) for _ in range(3)] for size in _SIZES}
    small, large = (
        {key: median(each[key] for each in rounds[size]) for key in rounds[size][0]} for size in _SIZES
    )
    for key in ("import", "`board`", "a scheduling step"):
        basis = f"10 x that at 1,000 ({small[key]:.0f})"
        yield Row(f"{key} at 10,000 tasks", large[key], "ms", 10 * small[key], basis, small[key])
    for key in ("during those three", "while all 10,000 are started"):
        slowest = max(each[key] for each in rounds[_SIZES[1]])
        yield Row(
            f"the slowest `ping` {key}", slowest, "ms", SLOWEST_PING, f"{SLOWEST_PING} ms", SLOWEST_PING
        )


def _to_the_end(hydra: Hydra) -> None:
    with hydra.connect() as connection:
        events = connection.events(None)
        connection.request("start-task", {"task": "night", "env": hydra.env})
        end = next(each for each in events if each["kind"] == "task.ended")
    assert end["data"]["status"] == "done", end


def _with_hydra() -> float:
    with Hydra() as hydra:
        hydra.quiet, hydra.env["HYDRA_MAX_TASKS"] = True, str(_AT_ONCE)
        make_repository(hydra.work)
        backlog, names = Backlog(hydra), [f"t{number}" for number in range(_TASKS)]
        backlog.script(**{name: f"sleep 2; echo {name} > {name}.txt" for name in names})
        backlog.plan(dict.fromkeys(names, ""), check=_CHECK)
        took = timed(partial(_to_the_end, hydra))
        assert len(backlog.made_on()) == _TASKS
        return took


def _with_a_script() -> float:
    with Hydra() as place:
        place.quiet = True
        repository = make_repository(place.work)
        for setting in (("user.name", "Bench"), ("user.email", "bench@example.invalid")):
            git(repository, "config", *setting)
        git(repository, "branch", "night")
        script = ("bash", Path(__file__).with_name("plain_backlog.sh"), repository, place.root, _CHECK)
        names = "".join(f"t{number}\n" for number in range(_TASKS))
        command = ("xargs", "-n1", f"-P{_AT_ONCE}", *script)
        took = timed(partial(subprocess.run, command, input=names, text=True, env=place.env, check=True))
        assert len(files_at(repository, "night")) == _TASKS + 2
        return took


def _hand_overs() -> list[float]:
    with Hydra() as hydra:
        hydra.quiet = True
        make_repository(hydra.work)
        names = [f"t{number}" for number in range(_CHAIN)]
        Backlog(hydra).plan({names[0]: ""} | {b: a for a, b in pairwise(names)}, check=_CHECK)
        _to_the_end(hydra)
        landed = {each["task"]: from_iso(each["landed"]["at"]) for each in hydra.request("runs")}
        began = {
            name: from_iso(hydra.request("why", name=f"{name}-builder")[0]["startedAt"]) for name in names
        }
        return [(began[b] - landed[a]) * 1000 for a, b in pairwise(names)]


def _on_a_board(size: int) -> dict[str, float]:
    """Groups of a hundred, in which each task comes after two others. All are queued, and none has a slot."""
    chance, lines = random.Random(1), ['agent = "worker"', 'check = "true"']
    for number in range(size - 1):
        group = number // 100 * 100
        earlier = chance.sample(range(group + 1, number), 2) if number > group + 2 else []
        lines += [f"[tasks.t{number}]", f'description = "{"A sentence or two. " * 10}"']
        lines += [f'parent = "t{group}"', f"after = {[f't{each}' for each in earlier]}"] * (number != group)
    with Hydra() as hydra:
        hydra.quiet, hydra.env["HYDRA_MAX_TASKS"] = True, "0"
        make_repository(hydra.work), Backlog(hydra), hydra.up()
        (plan := hydra.work / "night.toml").write_text("\n".join(lines))
        figures = {}

        def work() -> None:
            figures["`board`"] = median(timed(partial(hydra.cli, "tasks", "--json")) for _ in range(3))
            edits = (
                partial(hydra.request, "stop-task" if turn % 2 else "start-task", task="t5")
                for turn in range(1, 10)
            )
            figures["a scheduling step"] = median(map(timed, edits))

        # By the command, since this process must stay free to time the pings.
        ping, figures["import"] = ping_during(hydra, partial(hydra.cli, "task", "import", plan))
        figures["while all 10,000 are started"], _ = ping_during(
            hydra, partial(hydra.cli, "task", "start", "night")
        )
        figures["during those three"] = max(ping, ping_during(hydra, work)[0])
        return {key: each * 1000 for key, each in figures.items()}
