"""`--check`, with real commands."""

import os

import pytest

from hydra_daemon.base.config import Config
from hydra_daemon.host.checks import run_check
from support.hydra import alive, eventually


async def check(command, tmp_path, within=60):
    owner = f"r-{os.getpid()}-{tmp_path.name}"
    return await run_check(
        command,
        owner=owner,
        cwd=str(tmp_path),
        env=os.environ,
        config=Config(check_timeout=within, stop_grace=0.2),
    )


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


async def test_only_the_end_of_the_output_is_kept(tmp_path):
    done = await check("seq 200000; printf '\\033[31mred\\033[0m\\n' >&2; exit 3", tmp_path)
    assert (done.passed, done.result) == (False, "exited with code 3")
    assert done.output.split("\n") == [*map(str, range(199942, 200001)), "red"]


async def test_check_that_overruns_is_stopped_and_fails_even_if_it_then_exits_with_zero(tmp_path):
    done = await check("trap 'exit 0' TERM; sleep 600 & wait", tmp_path, within=0.5)
    assert (done.passed, done.result) == (False, "was stopped at its time limit of 0.5s")


@pytest.mark.parametrize("wrapper", ["", "env -i"])
async def test_what_a_check_leaves_running_is_ended(tmp_path, wrapper):
    command = f"{wrapper} /bin/sh -c 'echo $$ > pid; exec sleep 600' & until test -s pid; do sleep 0.01; done"
    assert (await check(command, tmp_path)).passed
    eventually(lambda: not alive(pid_in(tmp_path / "pid")))


async def test_missing_directory_fails_the_check(tmp_path):
    assert (await check("true", tmp_path / "gone")).result.startswith("could not start")


def test_failure_goes_back_to_the_owner_with_its_output(hydra, scripted):
    scripted.cues(None, None, "approve", None)
    env = hydra.env | {"COMPLAINT": "2 failed"}
    run = scripted.start("build", check='test -e once || { touch once; echo "$COMPLAINT"; exit 1; }', env=env)
    ended = run.ended()
    assert [turn["phase"] for turn in ended["turns"]] == [
        "implementing",
        "implementing",
        "reviewing",
        "closing",
    ]
    assert (ended["outcome"], [each["passed"] for each in ended["checks"]]) == ("complete", [False, True])
    assert (
        "it exited with code 1. The end of its output:\n> 2 failed" in run.messages_to("builder")[1]["text"]
    )
    assert "The check passed" in run.messages_to("critic")[0]["text"]
    assert (hydra.work / "once").exists()


def test_check_has_the_callers_umask(hydra, scripted):
    scripted.cues("approve", None)
    run = scripted.start(check="umask", env=hydra.env | {"HYDRA_UMASK": "027"})
    assert [each["output"] for each in run.ended()["checks"]] == ["0027"]


def test_new_daemon_ends_the_check_that_was_running_and_runs_it_again(hydra, scripted):
    scripted.cues("approve", None)
    run = scripted.start(check="test -e pid || { echo $$ > pid; exec sleep 600; }")
    first = pid_in(hydra.work / "pid")
    assert run.now()["phase"] == "check"
    hydra.kill_daemon()
    assert alive(first)
    hydra.up()
    ended = run.ended()
    assert (ended["outcome"], [each["passed"] for each in ended["checks"]]) == ("complete", [True])
    assert not alive(first)


def test_cancel_ends_the_check(hydra, scripted):
    scripted.cues("approve")
    run = scripted.start(check="echo $$ > pid; exec sleep 600")
    pid = pid_in(hydra.work / "pid")
    assert hydra.request("cancel-run", runId=run.id)["checks"] == []
    assert not alive(pid)
