import json
from pathlib import Path

import pytest

STANDIN = Path(__file__).with_name("standin.sh")


@pytest.fixture
def hydra(hydra):
    hydra.env |= {"HYDRA_DIALOG_AFTER": "1h", "HYDRA_STALL_AFTER": "1h", "HYDRA_RETRY_DELAY": "1h"}
    return hydra


@pytest.fixture
def standin(hydra):
    """Spawns standin.sh with a script, under the profile of Claude Code."""
    hydra.profiles(f"""
        [agents.standin]
        extends = "claude"
        bridge = false
        start = ["bash", {json.dumps(str(STANDIN))}]
        env.CLAUDE_CONFIG_DIR = "{hydra.home}/claude"
    """)
    return lambda name, script, **params: hydra.spawn(name, agent="standin", args=[script], **params)
