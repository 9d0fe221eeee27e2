import pytest

from support.repository import make_repository


@pytest.fixture
def repo(hydra):
    """Where the commands are run."""
    return make_repository(hydra.work)
