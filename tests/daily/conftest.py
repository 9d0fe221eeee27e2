import shutil

import pytest

from hydra_daemon.agents.profiles import BUILT_IN
from support.repository import make_repository


@pytest.fixture
def hydra(hydra):
    """`doctor` asks each built-in agent for its version, and must not find this machine's."""
    decoys = hydra.root / "decoys"
    decoys.mkdir()
    for profile in BUILT_IN.values():
        (decoys / profile.start[0]).symlink_to(shutil.which("true"))
    hydra.env["PATH"] = f"{decoys}:{hydra.env['PATH']}"
    return hydra


@pytest.fixture
def repo(hydra):
    """Where the commands are run."""
    return make_repository(hydra.work)
