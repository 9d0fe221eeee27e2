import os
import shutil
import signal
import sys

import pytest

from support.repository import write


def findings(hydra, code=0, **env):
    found = hydra.json("doctor", code=code, env=env)
    return {each["check"]: each for each in found}


@pytest.fixture
def programs(hydra):
    """The whole PATH, so that no agent of this machine is run."""
    folder = hydra.root / "bin"
    folder.mkdir()
    for name in ("tmux", "git"):
        (folder / name).symlink_to(shutil.which(name))
    hydra.env["PATH"] = str(folder)
    return folder


pytestmark = pytest.mark.usefixtures("programs")


def pretend(path, says):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\necho '{says}'\n")
    path.chmod(0o755)


def test_a_first_run_finds_no_problem_and_changes_nothing(hydra):
    found = findings(hydra)
    assert [found[check]["status"] for check in ("tmux", "bash", "git", "settings", "state")] == ["ok"] * 5
    assert found["daemon"]["detail"] == "not running"
    assert not hydra.state.root.exists()


def test_a_running_daemon_passes(hydra):
    pid = hydra.up()["pid"]
    found = findings(hydra)
    assert f"pid {pid}" in found["daemon"]["detail"] and "permissions" not in found


def test_a_missing_or_old_tmux_is_a_problem_with_a_remedy(hydra, programs):
    (programs / "tmux").unlink()
    said = hydra.cli("doctor", code=1).stdout
    assert "not on PATH" in said and "apt install tmux" in said and "\x1b" not in said
    pretend(programs / "tmux", "tmux 2.9a")
    assert "too old" in findings(hydra, 1)["tmux"]["detail"]
    pretend(programs / "tmux", "tmux next-3.10")
    assert findings(hydra)["tmux"]["status"] == "ok"


def test_agents_are_listed_as_found_or_missing(hydra, programs):
    pretend(programs / "claude", "9.9.9 (Claude Code)")
    hydra.profiles(f'[agents.mine]\nstart = ["{sys.executable}"]\n[agents.gone]\nstart = ["nowhere"]')
    found = findings(hydra)
    assert found["agent claude"]["detail"].startswith("9.9.9")
    assert (found["agent mine"]["status"], found["agent gone"]["status"]) == ("ok", "warning")


def test_every_bad_file_is_named_in_one_run(hydra):
    hydra.profiles("[agents.mine]\nstrat = []")
    write(hydra.state.root, {".env": "HYDRA_MAX_RESTART=1", "protocols/mine.toml": "["})
    found = findings(hydra, 1)
    assert "Did you mean HYDRA_MAX_RESTARTS?" in found["settings"]["detail"]
    assert "hydra.toml" in found["agents"]["detail"] and "mine.toml" in found["protocol mine"]["detail"]


def test_disabled_hooks_are_a_problem_unless_the_project_enables_them(hydra):
    write(hydra.home, {".claude/settings.json": '\ufeff{"disableAllHooks": true}'})
    assert str(hydra.home / ".claude/settings.json") in findings(hydra, 1)["hooks"]["detail"]
    assert findings(hydra, CLAUDE_CONFIG_DIR=str(hydra.work))["hooks"]["status"] == "ok"
    write(hydra.work, {".claude/settings.json": '{"disableAllHooks": false}'})
    assert findings(hydra)["hooks"]["status"] == "ok"


def test_open_permissions_come_with_the_chmod_that_mends_them(hydra):
    hydra.up()
    hydra.state.root.chmod(0o755)
    assert findings(hydra, 1)["permissions"]["remedy"] == f"Run: chmod 700 {hydra.state.root}"


def test_an_unusable_state_directory_is_a_problem(hydra):
    write(hydra.work, {"file": ""})
    for directory in (hydra.work / ("x" * 100), hydra.work / "file/state"):
        found = findings(hydra, 1, HYDRA_STATE_DIR=str(directory))["state"]
        assert "HYDRA_STATE_DIR" in f"{found['detail']} {found['remedy']}"


def test_a_daemon_without_its_socket_is_a_problem(hydra):
    pid = hydra.up()["pid"]
    os.kill(pid, signal.SIGSTOP)
    hydra.state.socket.unlink()
    assert "hydra restart" in findings(hydra, 1)["daemon"]["remedy"]


def test_a_damaged_database_is_a_problem(hydra):
    hydra.state.create()
    hydra.state.database.write_text("not a database" * 100)
    assert "is damaged" in findings(hydra, 1)["database"]["detail"]
