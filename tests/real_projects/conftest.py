"""Projects as their developers have them, with the real tools. Run these with `make test-projects`."""

import os
import subprocess
from pathlib import Path

import pytest

from agents.real_claude.conftest import claude_bin, home, hydra, model, model_server
from changes.conftest import project

__all__ = ["claude_bin", "home", "hydra", "model", "model_server", "project"]


@pytest.fixture
def packages():
    """The folder in which the Makefile has put all that these tests install."""
    return Path(os.environ["TEST_PACKAGES"])


def shell(script, cwd, env):
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
