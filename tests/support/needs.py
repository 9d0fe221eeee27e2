"""For tests that need more than Python, tmux, git and make."""

import shutil

import pytest


def missing(program, package):
    return f"needs {program}. Install it: sudo apt install {package}"


def needs(program, package):
    """A mark that skips the test, and says what to install."""
    return pytest.mark.skipif(not shutil.which(program), reason=missing(program, package))
