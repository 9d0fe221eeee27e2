"""Keeps the settings of the machine, and of the shell that started the tests, out of the tests."""

import atexit
import locale
import os
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_LOCALE = "C.UTF-8"
# These say where things are, or are addressed to the tests. Every other variable is dropped.
_KEPT = ("PATH", "PYTHONPATH", "TMPDIR", "HYDRA_TEST_BASH")
_KEPT_PREFIXES = ("TEST_", "PYTEST_")
# Python ignores these for itself, and restores them for each program that it starts.
_PYTHONS_OWN = {signal.SIGPIPE, signal.SIGXFSZ}

PLAIN_GIT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TEMPLATE_DIR": str(Path(__file__).with_name("git_template")),
}
"""git reads these three from the system. It finds the user's settings through HOME."""


def plain_environment(home):
    """Returns the environment of a user who has set nothing."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": _LOCALE, "TZ": "UTC", **PLAIN_GIT}


def isolate():
    """Resets all that this process has inherited and would pass on to the programs that it starts."""
    _reset_environment()
    _reset_signals()
    os.umask(0o022)


def _reset_environment():
    home = tempfile.mkdtemp(prefix="home-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for name in list(os.environ):
        if name not in _KEPT and not name.startswith(_KEPT_PREFIXES):
            del os.environ[name]
    os.environ.update(plain_environment(home))
    time.tzset()
    with suppress(locale.Error):  # An older macOS lacks it.
        locale.setlocale(locale.LC_CTYPE, _LOCALE)


def _reset_signals():
    """A script's `&` ignores INT and QUIT, and nohup ignores HUP. Every descendant would do the same.

    A handler is not passed on. So one that does nothing keeps this process as its caller wanted it, and
    gives the programs that it starts the default.
    """
    for number in signal.valid_signals() - _PYTHONS_OWN:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
