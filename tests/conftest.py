import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from xdist import is_xdist_controller

from hydra_daemon.agents.profiles import BUILT_IN
from hydra_daemon.host.commands import bash
from hydra_daemon.host.process_table import HAS_PROC
from support.fork_server import ForkServer
from support.hydra import Hydra
from support.isolation import isolate
from support.peers import bridges, door, inbox, unix
from support.repository import make_repository
from support.rounds import each_step, pytest_timeout_set_timer, rounds

__all__ = ["bridges", "door", "each_step", "inbox", "pytest_timeout_set_timer", "rounds", "unix"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption("--quick", action="store_true", help="only tests that start no daemon and no pane")
    parser.addoption("--like-a-mac", action="store_true", help="check that like_a_mac.sh has done its work")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow: a kill sweep, a limit or a browser's test, for `make test-slow`"
    )


def pytest_sessionstart(session):
    if not is_xdist_controller(session):  # It runs no test, and prints to the caller's terminal.
        isolate()
    sys.dont_write_bytecode = False  # Without a cache, each worker compiles every test at every run.
    if session.config.getoption("--like-a-mac"):
        assert not HAS_PROC
        assert subprocess.check_output([bash(), "-c", "echo $BASH_VERSINFO"]) < b"5"
        assert ctypes.CDLL(None).inotify_init1(0) == -1
        with pytest.raises(OSError, match="not implemented"):
            os.pidfd_open(os.getpid())


def pytest_itemcollected(item):
    if {"each_step", "capped_daemon", "browser"}.intersection(item.fixturenames):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [item for item in items if {"hydra", "rig"}.isdisjoint(item.fixturenames)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield), collector.config)


def _failed_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture
def hydra(fork_server):
    """A state directory and tmux server of its own. The daemon starts on first use."""
    with Hydra(fork_server) as instance:
        _hide_the_machines_agents(instance)
        yield instance


def _hide_the_machines_agents(hydra):
    """`doctor` asks each built-in agent for its version."""
    decoys = hydra.root / "decoys"
    decoys.mkdir()
    for profile in BUILT_IN.values():
        (decoys / profile.start[0]).symlink_to(shutil.which("true"))
    hydra.env["PATH"] = f"{decoys}:{hydra.env['PATH']}"


@pytest.fixture
def repo(hydra):
    """Where the commands are run."""
    return make_repository(hydra.work)


@pytest.fixture
def standin(hydra):
    """Spawns standin.sh with a script, under the profile of Claude Code. Hydra's waits are long."""
    for setting in ("HYDRA_DIALOG_AFTER", "HYDRA_STALL_AFTER", "HYDRA_RETRY_DELAY"):
        hydra.env.setdefault(setting, "1h")
    hydra.define_standin()
    return lambda name, script, **params: hydra.spawn(name, agent="standin", args=[script], **params)
