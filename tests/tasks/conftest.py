import pytest

from tasks.backlog import Backlog


@pytest.fixture
def backlog(hydra, repo):
    return Backlog(hydra)
