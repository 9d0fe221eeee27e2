"""Keeps an error in one piece of work from ending the daemon."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hydra_daemon.base.text import one_line
from hydra_daemon.store.database import StoreError

log = logging.getLogger(__name__)

MOST_FAULTS = 3
"""A run or a task is given up after this many unexpected errors."""


@contextmanager
def contained(work: str) -> Iterator[None]:
    """Logs and swallows any error in the block. `work` names the block in the log.

    A database that cannot be used is no bug in the daemon, so it is logged without a traceback.
    """
    try:
        yield
    except StoreError as error:
        log.error("The database holds up %s. %s", work, error)
    except Exception:
        log.exception("A fault in %s", work)


def give_up_reason(errors: BaseExceptionGroup[Exception]) -> str:
    """Returns the reason to give when a run or a task is given up after `MOST_FAULTS` errors."""
    cause = errors.exceptions[0]
    if isinstance(cause, BaseExceptionGroup):
        return give_up_reason(cause)
    return f"Hydra met {MOST_FAULTS} unexpected errors (see daemon.log), lastly {one_line(repr(cause))}"
