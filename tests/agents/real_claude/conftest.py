"""Tests of the real Claude Code. Run them with `make test-claude`, or one file with

    tests/support/offline.sh env TEST_CLAUDE_BIN="$(echo "$PWD"/.tools/claude-*/node_modules/.bin)" \
        .venv/bin/pytest tests/agents/real_claude/test_restarts.py

    model           what an agent talks to by default: script it, and assert on its requests
    model_server    `.model(name)` makes another; give its `.url` to that agent as ANTHROPIC_BASE_URL
    home            the temporary home: `.env` is an agent's whole environment, `.project` is trusted
    hydra           as in the other tests, but with that environment, and with `.work` the trusted project
    spawn           `spawn("a prompt", "--model", "x", name="a")` runs `hydra spawn`, and returns a Claude

support/claude.py has what a Claude can do, and support/mock_model.py shows how to script a model.
"""

import sys
import tempfile
from pathlib import Path

import pytest

from support.claude import Claude, ClaudeHome
from support.hydra import Hydra
from support.mock_model import ModelServer
from support.network import offline_copy_of


@pytest.fixture(scope="session", autouse=True)
def claude_bin():
    return offline_copy_of("claude")


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(model_server):
    return model_server.model("agent")


@pytest.fixture
def home(claude_bin, model):
    # Not tmp_path, which is too long for the sockets that go here.
    with tempfile.TemporaryDirectory(prefix="cc-", dir="/tmp", ignore_cleanup_errors=True) as root:
        yield ClaudeHome(Path(root).resolve(), claude_bin, model.url)


@pytest.fixture
def hydra(home):
    with Hydra() as instance:
        instance.env |= home.env | {"PATH": f"{home.env['PATH']}:{Path(sys.executable).parent}"}
        instance.work, instance.home = home.project, Path(home.env["HOME"])
        yield instance
        instance.print_panes()


@pytest.fixture
def spawn(hydra, home):
    def start(*arguments, name="agent", mode="manual", **options):
        """Not in the CLI's own default mode, which would ask the mock to judge each tool call."""
        permissions = ("--permission-mode", mode) if mode else ()
        hydra.cli("spawn", "--name", name, *permissions, *arguments, **options)
        return Claude(hydra, home, name)

    return start
