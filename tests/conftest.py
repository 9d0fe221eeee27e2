import pytest

from support.hydra import Hydra


@pytest.fixture
def hydra():
    """A state directory and tmux server of its own. The daemon starts on first use."""
    with Hydra() as instance:
        yield instance
