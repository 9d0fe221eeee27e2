import pytest

from runs.driving import Scripted


@pytest.fixture
def scripted(hydra):
    return Scripted(hydra)
