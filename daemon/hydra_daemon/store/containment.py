"""Keeps a failure from spreading, and tells a database that cannot be used from a fault in the daemon."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hydra_daemon.base.text import one_line
from hydra_daemon.store.database import StoreError

log = logging.getLogger(__name__)

MOST_FAULTS = 3
"""A run or a task is given up after so many unexpected errors."""


@contextmanager
def contained(work: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        log.error("The database holds up %s. %s", work, error)
    except Exception:
        log.exception("A fault in %s", work)


def in_words(errors: BaseExceptionGroup[Exception]) -> str:
    """Returns the reason for giving up once the budget of faults is spent."""
    cause = errors.exceptions[0]
    if isinstance(cause, BaseExceptionGroup):
        return in_words(cause)
    return f"Hydra met {MOST_FAULTS} unexpected errors (see daemon.log), lastly {one_line(repr(cause))}"
