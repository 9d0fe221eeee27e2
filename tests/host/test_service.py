"""No real service manager is reached: `systemd-analyze verify` only reads, and the rest is a stand-in."""

import os
import plistlib
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hydra_daemon.host.service import login_scope
from support.hydra import SLEEP, alive
from support.needs import needs

needs_systemd = needs("systemd-analyze", "systemd")


@pytest.fixture
def home(hydra):
    """That of a login with a service manager."""
    programs = hydra.root / "bin"
    for folder in (programs, hydra.root / "run/systemd"):
        folder.mkdir(parents=True)
    stand_in = shlex.join([sys.executable, "-I", str(Path(__file__).with_name("service_manager.py"))])
    for name in ("systemctl", "loginctl", "systemd-run", "launchctl"):
        (programs / name).write_text(f'#!/bin/sh\nexec {stand_in} {name} "$@"\n')
        (programs / name).chmod(0o755)
    hydra.env |= {"PATH": f"{programs}:{hydra.env['PATH']}", "XDG_RUNTIME_DIR": str(hydra.root / "run")}
    return hydra.home


def daemon_pid(hydra):
    return hydra.request("ping")["pid"]


def is_the_services(hydra):
    return daemon_pid(hydra) == int((hydra.home / "main-pid").read_text())


def finding(hydra, check):
    return next(each for each in hydra.json("doctor") if each["check"] == check)


def verify(hydra, unit, **env):
    (hydra.work / "hydra.service").write_text(unit)
    command = [
        "systemd-analyze",
        "--user",
        "--man=no",
        "--generators=no",
        "verify",
        hydra.work / "hydra.service",
    ]
    env = hydra.env | {"XDG_RUNTIME_DIR": str(hydra.home), **env}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@needs_systemd
def test_systemd_finds_no_fault_in_the_unit(hydra):
    unit = hydra.cli("install", "--print", "--manager", "systemd").stdout
    assert verify(hydra, unit) == (0, "")
    assert "kill mode" in verify(hydra, unit.replace("KillMode=process", "KillMode=proces"))[1]


@needs_systemd
def test_systemd_reads_odd_paths_as_they_are_and_would_kill_only_the_daemon(hydra):
    state = f'{hydra.root}/100%h "a" $HOME \\n é'
    unit = hydra.cli("install", "--print", "--manager", "systemd", env={"HYDRA_STATE_DIR": state}).stdout
    understood = {line.strip() for line in verify(hydra, unit, SYSTEMD_LOG_LEVEL="debug")[1].splitlines()}
    assert {f"Environment: HYDRA_STATE_DIR={state}", "KillMode: process", "Restart: on-failure"} <= understood


def test_the_launchd_agent_returns_after_a_crash_and_leaves_the_agents(hydra):
    job = plistlib.loads(hydra.cli("install", "--print", "--manager", "launchd").stdout.encode())
    assert job["RunAtLoad"] and job["AbandonProcessGroup"] and job["KeepAlive"] == {"SuccessfulExit": False}


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_install_and_uninstall_hand_the_daemon_over_and_disturb_no_agent(hydra, home, manager):
    agent = hydra.spawn("a", SLEEP)["pid"]
    for _ in range(2):
        file = Path(hydra.json("install", "--manager", manager, env={"API_KEY": "sesame"})["file"])
        assert is_the_services(hydra)
    assert file.is_relative_to(home) and "sesame" not in file.read_text()
    hydra.cli("uninstall", "--manager", manager)
    assert not file.exists() and not is_the_services(hydra)
    assert hydra.until("a", state="running")["pid"] == agent
    assert "No login service" in hydra.cli("uninstall", "--manager", manager).stdout


def test_restart_and_up_go_through_the_installed_service(hydra, home):
    installed = hydra.json("install")
    assert f"systemctl --user enable {installed['service']}" in (home / "calls").read_text()
    hydra.cli("restart")
    assert is_the_services(hydra) and not alive(installed["pid"])
    hydra.cli("down")
    hydra.cli("up")
    assert is_the_services(hydra)


def test_a_service_that_does_not_start_leaves_hydra_usable(hydra, home):
    hydra.cli("install")
    (home / "broken").touch()
    assert "without its service" in hydra.cli("restart").stderr
    assert not is_the_services(hydra)


def test_a_failed_install_is_taken_back_and_the_daemon_returns(hydra, home):
    hydra.up()
    (home / "broken").touch()
    assert "Failed to connect to bus" in hydra.cli("install", code=1).stderr
    assert list(home.rglob("*.service")) == [] and daemon_pid(hydra)


def test_without_a_service_manager_nothing_is_installed(hydra):
    assert "nothing was installed" in hydra.cli("install", "--manager", "systemd", code=1).stderr
    assert list(hydra.home.iterdir()) == []


def test_install_and_doctor_warn_until_linger_is_on(hydra, home):
    said = hydra.cli("install").stderr
    assert "loginctl enable-linger" in said and "this shell's HYDRA_RESTART_DELAY" in said
    assert "loginctl enable-linger" in finding(hydra, "logout")["remedy"]
    (home / "linger").touch()
    assert "linger" not in hydra.cli("install").stderr
    assert "linger is off" not in finding(hydra, "logout")["detail"]


def test_doctor_notices_a_service_that_starts_another_python(hydra, home):
    file = Path(hydra.json("install")["file"])
    assert finding(hydra, "service")["status"] == "ok"
    file.write_text(file.read_text().replace(sys.executable, "/gone/python"))
    assert "hydra install" in finding(hydra, "service")["remedy"]


@pytest.mark.parametrize(
    ("files", "scoped"), [(["linger"], True), ([], False), (["linger", "broken"], False)]
)
def test_the_daemon_leaves_the_logins_scope_where_that_is_possible_and_safer(hydra, home, files, scoped):
    for name in files:
        (home / name).touch()
    assert ("IN_SCOPE" in psutil.Process(hydra.json("up")["pid"]).environ()) == scoped


@pytest.mark.parametrize(("files", "asked"), [(["linger"], True), (["linger", "before 253"], False)])
def test_the_scope_outlives_an_out_of_memory_kill_where_systemd_would_stop_it(hydra, home, files, asked):
    for name in files:
        (home / name).touch()
    assert ("OOMPolicy=continue" in psutil.Process(hydra.json("up")["pid"]).environ()["IN_SCOPE"]) == asked


def test_a_login_is_told_from_a_service_by_its_control_group():
    user = f"0::/user.slice/user-{os.getuid()}.slice"
    assert login_scope(f"{user}/session-c3.scope\n") == "session-c3.scope"
    assert login_scope(f"{user}/user@1000.service/app.slice/hydra.service\n") is None
