"""Tests of the real Codex, against a loopback mock of the Responses API. Run them with `make test-codex`."""

import shutil
import sys
from pathlib import Path

import pytest

from support.codex import KEY, codex_model, configure_codex
from support.hydra import Hydra
from support.network import offline_copy_of


@pytest.fixture
def model():
    with codex_model() as model:
        yield model


@pytest.fixture
def hydra(model):
    folders = (offline_copy_of("codex"), *(Path(shutil.which(tool)).parent for tool in ("tmux", "node")))
    with Hydra() as instance:
        path = ":".join(map(str, (*folders, "/usr/bin", "/bin", Path(sys.executable).parent)))
        instance.env |= {"PATH": path, **KEY}
        configure_codex(instance.home, model, instance.work)
        yield instance
        instance.print_panes()
