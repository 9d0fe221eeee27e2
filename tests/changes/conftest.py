from contextlib import closing

import pytest

from changes.project import Project
from tasks.backlog import Backlog


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as made:
        yield made


@pytest.fixture
def backlog(hydra, repo):
    return Backlog(hydra)
