"""Tests of the real Claude Code. Run them with `make test-claude`, or one file with

    tests/support/offline.sh env TEST_CLAUDE_BIN="$(echo "$PWD"/.tools/claude-*/node_modules/.bin)" \
        .venv/bin/pytest tests/claude/test_restarts.py

    model           what an agent talks to by default: script it, and assert on its requests
    model_server    `.model(name)` makes another; give its `.url` to that agent as ANTHROPIC_BASE_URL
    home            the temporary home: `.env` is an agent's whole environment, `.project` is trusted

support/mock_model.py shows how to script a model.
"""

import os
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from support.claude import ClaudeHome
from support.mock_model import ModelServer


@pytest.fixture(scope="session", autouse=True)
def claude_bin():
    """Fails, and never skips: a run that tried nothing must not look like one that passed."""
    # Some kernels put tunnel devices, which are down, in every new namespace.
    if reachable := [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]:
        pytest.fail(f"A real agent must not reach the network ({reachable}). Use `make test-claude`.", False)
    directory = os.environ.get("TEST_CLAUDE_BIN", "")
    if not (os.path.isabs(directory) and shutil.which("claude", path=directory)):
        pytest.fail(
            "TEST_CLAUDE_BIN must name the tests' own copy of the CLI. Use `make test-claude`.", False
        )
    return directory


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
