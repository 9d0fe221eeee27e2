import pytest

from runs.driving import Scripted
from support.peers import unix

__all__ = ["unix"]


@pytest.fixture
def scripted(hydra):
    return Scripted(hydra)
