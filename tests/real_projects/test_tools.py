"""A change, with the real pip and with a git that keeps its refs in a reftable."""

import os
import shutil
import sys

import pytest

from changes import test_history, test_what_is_work
from real_projects.conftest import shell
from support import repository
from support.repository import commit, git, make_repository

BACKENDS = {"setuptools": "setuptools.build_meta", "hatchling": "hatchling.build"}


@pytest.mark.parametrize(
    ("backend", "layout"), [("setuptools", "src/"), ("setuptools", ""), ("hatchling", "src/")]
)
@pytest.mark.parametrize("setup", [None, "pip install -e . iniconfig"])
async def test_the_check_tests_the_commit_and_the_users_environment_stays_as_it_was(
    project, packages, backend, layout, setup
):
    repo, venv, module = project.repo, project.home / "venv", f"{layout}shop/__init__.py"
    project.env |= {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(packages / "wheels"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    pyproject = '[project]\nname = "shop"\nversion = "1"\nscripts = {shop = "shop:main"}\n[build-system]\n'
    git(repo, "rm", "src/app.py")
    commit(
        repo,
        {
            "pyproject.toml": f'{pyproject}requires = ["{backend}"]\nbuild-backend = "{BACKENDS[backend]}"',
            module: "main = print\n",
        },
    )
    shell(f"{sys.executable} -m venv {venv} && {venv}/bin/pip install -e .", repo, project.env)
    project.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{project.env['PATH']}"}

    def contents():
        return {path: path.read_bytes() for path in venv.rglob("*") if path.is_file()}

    before, work = contents(), await project.open(setup=setup)
    await work.commit({module: "def main(:\n"})
    assert "SyntaxError" in (await work.check("shop")).output
    await work.commit({module: "def main():\n    print('mended')\n"})
    await work.land(check="shop | grep mended")

    assert work.changed() == [module] and (await work.release()).kept is None and contents() == before


@pytest.mark.parametrize(
    "scenario",
    [
        test_history.test_nothing_lands_during_the_users_revert,
        test_history.test_nor_when_the_work_is_brought_up_to_date,
        test_history.test_hooks_in_an_ignored_folder_run_and_are_not_work,
        test_what_is_work.test_work_that_is_still_in_the_stash_is_not_committed_as_nothing,
    ],
)
async def test_a_reftable_makes_no_difference(project, monkeypatch, scenario):
    project.env["PATH"] = path = f"{os.environ['TEST_NEW_GIT']}:{project.env['PATH']}"
    monkeypatch.setitem(repository.ENVIRONMENT, "PATH", path)
    monkeypatch.setitem(repository.ENVIRONMENT, "GIT_DEFAULT_REF_FORMAT", "reftable")
    shutil.rmtree(project.repo), make_repository(project.repo)
    assert git(project.repo, "rev-parse", "--show-ref-format") == "reftable"
    await scenario(project)
