"""An installed release, and the checkout installed over it. Run these with `make test-upgrade`.

hydra           drives the release, in an environment where the real Claude Code and Codex can start
release         the commit of that release: the first, unless a module overrides the fixture
installation    `.upgrade()` replaces the package on disk by the checkout or a later release, and nothing else
models          `.claude(name)` and `.codex` are what the agents talk to
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.claude import ClaudeHome
from support.codex import KEY, codex_model, configure_codex
from support.hydra import Hydra
from support.mock_model import ModelServer
from support.network import offline_copy_of
from support.repository import make_repository


class Installation:
    def __init__(self, folder, release):
        self.python = folder / "bin/python"
        self.released_wheel = self._wheel(release)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self._install(self.released_wheel)

    def upgrade(self, to="checkout"):
        wheel = self._wheel(to)
        self._pip("uninstall", "--yes", "hydra-daemon")
        self._install(wheel)

    def move(self):
        """Returns the interpreter's new path."""
        folder = self.python.parents[1]
        self.python = folder.rename(folder.with_name("elsewhere")) / "bin/python"
        return self.python

    def _install(self, wheel):
        self._pip("install", "--no-index", "--no-compile", "--find-links", wheel.parent, f"{wheel}[notify]")

    def _pip(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--isolated", "--quiet", "--python", self.python]
        subprocess.run([*pip, *arguments], check=True)

    def _wheel(self, version):
        [wheel] = Path(os.environ["TEST_WHEELS"], f"wheels-{version}").glob("hydra_daemon-*.whl")
        return wheel


class Models:
    def __init__(self, server, codex):
        self.claude, self.codex = server.model, codex


@pytest.fixture
def release():
    return "78119f0"


@pytest.fixture
def installation(tmp_path, release):
    return Installation(tmp_path / "venv", release)


@pytest.fixture
def models():
    with ModelServer() as server, codex_model() as codex:
        yield Models(server, codex)


@pytest.fixture
def home(models):
    # Not tmp_path, which is too long for the sockets that go here.
    with tempfile.TemporaryDirectory(prefix="cc-", dir="/tmp", ignore_cleanup_errors=True) as root:
        yield ClaudeHome(Path(root).resolve(), offline_copy_of("claude"), models.claude("claude").url)


@pytest.fixture
def hydra(installation, home, models):
    with Hydra() as instance:
        path = f"{offline_copy_of('codex')}:{home.env['PATH']}:{installation.python.parent}"
        instance.env |= home.env | KEY | {"PATH": path}
        instance.work, instance.home = make_repository(home.project), Path(home.env["HOME"])
        instance.python = installation.python
        configure_codex(instance.home, models.codex, instance.work)
        yield instance
        instance.print_panes()
