"""The check that offline.sh has done its work, before a real agent is started."""

import os
import shutil

import psutil
import pytest


def links_beyond_loopback():
    """The network interfaces by which a process could leave this machine."""
    # Some kernels put tunnel devices, which are down, in every new namespace.
    return [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]


def offline_copy_of(agent):
    """The folder of the tests' copy. Fails, and never skips: trying nothing must not look like passing."""
    variable, remedy = f"TEST_{agent.upper()}_BIN", f"Use `make test-{agent}`."
    if reachable := links_beyond_loopback():
        pytest.fail(f"A real agent must not reach the network ({reachable}). {remedy}", False)
    folder = os.environ.get(variable, "")
    if not (os.path.isabs(folder) and shutil.which(agent, path=folder)):
        pytest.fail(f"{variable} must name the tests' own copy of the CLI. {remedy}", False)
    return folder
