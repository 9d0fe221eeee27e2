"""`make mutants` takes long and is seldom run, so a change to the source could break a mutant unseen."""

import subprocess

import pytest

from soak.mutants import MUTANTS, ROOT


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_still_applies_to_the_source_and_leaves_it_well_formed(name):
    mutant = MUTANTS[name]
    mutated = mutant.apply((ROOT / mutant.path).read_text())
    if mutant.path.endswith(".py"):
        compile(mutated, mutant.path, "exec")
    else:
        subprocess.run(["bash", "-n"], input=mutated, text=True, check=True)
