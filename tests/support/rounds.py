"""A test's time limit is there to end a hang. In a test of many rounds, it would time the machine too."""

import pytest

_SETTINGS = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[_SETTINGS] = settings
    return (yield)


@pytest.fixture
def rounds(request):
    """As `range`, and each round has the time limit to itself. A round that hangs still fails the test."""
    item = request.node

    def rounds(*bounds):
        for number in range(*bounds):
            if settings := item.stash.get(_SETTINGS, None):
                item.ihook.pytest_timeout_cancel_timer(item=item)
                item.ihook.pytest_timeout_set_timer(item=item, settings=settings)
            yield number

    return rounds


@pytest.fixture
def each_step(rounds):
    """As `itertools.count`, for a loop that breaks once the daemon has outlived what it was asked to do."""

    def each_step(first=0, stride=1):
        yield from rounds(first, 1000, stride)
        pytest.fail("the daemon never got to the end")

    return each_step
