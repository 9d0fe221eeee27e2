"""Promise 9: what a session was started with holds, whatever becomes of the files that it came from."""

import json
import os
import signal
from pathlib import Path

import pytest

from hydra_daemon.client import Client
from hydra_daemon.errors import HydraError
from support.hydra import SLEEP, lines

DENY = {"permissions": {"deny": ["Bash(rm:*)"]}}
# Writes down each flag with the text of the file that it names.
SHOWS_FILES = """for word in "${@:2}"; do
  [[ -f ${word#*=} ]] && echo "${word%%=*} $(tr -d '\\n' <"${word#*=}")"
done >seen.new; mv seen.new seen.$HYDRA_LIFE; sit"""


def seen(hydra, life, flag):
    found = (line.partition(" ") for line in lines(hydra.work / f"seen.{life}", 1))
    return [text for name, _, text in found if name == flag]


def denied(hydra, life):
    [settings] = seen(hydra, life, "--settings")
    return json.loads(settings).get("permissions")


def lose_loop(hydra, life):
    lines(hydra.work / f"seen.{life}", 1)
    os.kill(hydra.until("job", state="running", life=life)["loopPid"], signal.SIGKILL)


@pytest.fixture
def spawn(hydra):
    hydra.define_standin()
    (hydra.work / "f.json").write_text(json.dumps(DENY))
    return lambda *args, **params: hydra.spawn(
        "job", **{"agent": "standin", **params}, args=[SHOWS_FILES, *args]
    )


@pytest.mark.parametrize("fate", ["edited", "deleted", "a FIFO"])
def test_settings_file_holds_until_it_is_given_again(hydra, spawn, fate):
    spawn("--settings", "f.json")
    file = hydra.work / "f.json"
    file.unlink()
    {"edited": lambda: file.write_text("{}"), "deleted": lambda: None, "a FIFO": lambda: os.mkfifo(file)}[
        fate
    ]()
    lose_loop(hydra, 0)
    assert denied(hydra, 1) == DENY["permissions"]
    hydra.request("respawn", name="job", model="another")
    assert denied(hydra, 2) == DENY["permissions"]
    file.unlink(missing_ok=True)
    file.write_text("{}")
    hydra.request("respawn", name="job", args=[SHOWS_FILES, "--settings=f.json"])
    assert denied(hydra, 3) is None


def test_settings_file_of_a_profile_holds_too(hydra, spawn):
    hydra.profiles(
        f'[agents.careful]\nextends = "standin"\nargs = {json.dumps([SHOWS_FILES, "--settings=f.json"])}'
    )
    spawn(agent="careful")
    (hydra.work / "f.json").unlink()
    lose_loop(hydra, 0)
    assert denied(hydra, 1) == DENY["permissions"]


def test_other_files_of_settings_hold_through_a_restart_by_the_loop(hydra, spawn):
    texts = {"a.json": '{"a":1}', "b.json": '{"b":1}', "prompt.md": "Be brief."}
    for name, text in texts.items():
        (hydra.work / name).write_text(text, encoding="utf-16")
    spawn("--mcp-config", "a.json", "b.json", "--append-system-prompt-file", "prompt.md")
    for name in texts:
        (hydra.work / name).unlink()
    os.kill(hydra.until("job", state="running")["pid"], signal.SIGKILL)
    assert seen(hydra, 1, "--mcp-config")[:2] == [texts["a.json"], texts["b.json"]]
    assert seen(hydra, 1, "--append-system-prompt-file") == ["Be brief."]


@pytest.mark.parametrize("flag", ["--settings", "--mcp-config", "--system-prompt-file"])
@pytest.mark.parametrize("path", ["fifo", "/dev/zero", "."])
def test_what_is_no_regular_file_is_refused(hydra, spawn, flag, path):
    os.mkfifo(hydra.work / "fifo")
    with pytest.raises(HydraError, match=r"Cannot read .*: it is not a regular file"):
        spawn(flag, path)
    assert hydra.request("list", ended=True) == []


@pytest.mark.parametrize("name", [".env", "hydra.toml", "protocols/mine.toml"])
def test_fifo_in_place_of_a_users_file_is_refused(hydra, name):
    hydra.up()
    (hydra.state.root / "protocols").mkdir()
    os.mkfifo(hydra.state.root / name)
    with pytest.raises(HydraError, match="it is not a regular file"):
        hydra.request("start-run", protocol="mine" if "mine" in name else "review", topic="x")


def test_fifo_in_place_of_an_agents_log_holds_up_nothing(hydra):
    hydra.bash("job", 'log=$HYDRA_SESSION_DIR/0.stderr; rm "$log"; mkfifo "$log"; exit 3', restart="never")
    assert hydra.until("job", state="failed")["lastExit"]["cause"] == "crashed"
    assert hydra.request("logs", name="job")["stderr"] == ""


@pytest.mark.parametrize("broken", ["exec.sh", "loop.sh"])
def test_relaunch_that_fails_spends_budget_and_is_explained(hydra, broken):
    hydra.spawn("job", SLEEP, maxRestarts=2)
    loop, path = hydra.until("job", state="running")["loopPid"], hydra.files("job") / broken
    path.unlink()
    path.mkdir()
    os.kill(loop, signal.SIGKILL)
    reason = hydra.until("job", state="failed")["lastExit"]["reason"]
    assert hydra.causes("job") == ["lost", "launch_failed", "launch_failed"]
    assert reason.startswith("could not start: ") and broken in reason
    assert "Mend" in hydra.request("postmortem", name="job")["advice"]


def test_why_does_not_advise_waiting_while_launches_fail(hydra):
    hydra.env["HYDRA_RESTART_DELAY"] = "30"
    hydra.spawn("job", SLEEP)
    loop, path = hydra.until("job", state="running")["loopPid"], hydra.files("job") / "exec.sh"
    path.unlink()
    path.mkdir()
    os.kill(loop, signal.SIGKILL)
    hydra.until("job", lambda session: session["lastExit"] and session["lastExit"]["life"] == 1)
    report = hydra.cli("why", "job").stdout
    assert "exec.sh" in report and "Mend what keeps it from starting" in report


def test_callers_umask_holds_for_the_agent_its_worktree_and_its_set_up(hydra, repo):
    hydra.cli("up", umask=0o002)
    script = 'echo "$(umask) ${HYDRA_UMASK-unset}" >>masks; exec sleep 600'
    hydra.cli("exec", "--name=job", "--worktree", "--setup=umask >masks", "bash", "-c", script, umask=0o027)
    session = hydra.until("job", state="running")
    masks = Path(session["worktree"], "masks")
    lines(masks, 2)
    os.kill(session["loopPid"], signal.SIGKILL)
    assert lines(masks, 3) == ["0027", "0027 unset", "0027 unset"]
    assert {path.stat().st_mode & 0o777 for path in masks.parent.iterdir() if path.is_file()} == {0o640}


def test_python_client_passes_its_umask(hydra):
    hydra.up()
    before = os.umask(0o057)
    try:
        with Client(state_dir=hydra.state.root) as client:
            client.spawn(command=["sh", "-c", "umask >mask"], cwd=hydra.work, env=hydra.env)
    finally:
        os.umask(before)
    assert lines(hydra.work / "mask", 1) == ["0057"]


def test_damaged_file_that_a_launch_reads_spends_budget_and_is_explained(hydra, spawn):
    hydra.expect_faults = True
    spawn(maxRestarts=1)
    (hydra.files("job") / "prompt-offset").write_text("damaged")
    lose_loop(hydra, 0)
    assert "damaged" in hydra.until("job", state="failed")["lastExit"]["reason"]
