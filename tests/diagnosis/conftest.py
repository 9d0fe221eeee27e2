import pytest


@pytest.fixture
def hydra(hydra):
    hydra.env |= {"HYDRA_DIALOG_AFTER": "1h", "HYDRA_STALL_AFTER": "1h", "HYDRA_RETRY_DELAY": "1h"}
    return hydra


@pytest.fixture
def standin(hydra):
    """Spawns standin.sh with a script, under the profile of Claude Code."""
    hydra.define_standin()
    return lambda name, script, **params: hydra.spawn(name, agent="standin", args=[script], **params)
