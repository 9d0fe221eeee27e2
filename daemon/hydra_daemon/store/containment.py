"""Keeps a failure from spreading, and tells a database that cannot be used from a fault in the daemon."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hydra_daemon.store.database import StoreError

log = logging.getLogger(__name__)


@contextmanager
def contained(work: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        log.error("The database holds up %s. %s", work, error)
    except Exception:
        log.exception("A fault in %s", work)
