"""The imports among the page's modules. No browser."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

from hydra_daemon import web

PAGE = Path(web.__file__).resolve().with_name("page")
# This matches `from "./a.js"`, `import "./a.js"` and `import("./a.js")`.
IMPORT = re.compile(r"""\b(?:from|import)[\s(]*["'](\.[^"']+)["']""")


def imports_of(module):
    return {(module.parent / path).resolve() for path in IMPORT.findall(module.read_text(encoding="utf-8"))}


def test_the_pages_modules_import_each_other_without_a_cycle():
    imports = {module: imports_of(module) for module in PAGE.rglob("*.js")}
    order = list(TopologicalSorter(imports).static_order())  # This raises CycleError, with the cycle.
    # Every module but the entry point is imported, which also shows that the pattern finds the imports.
    assert set(order) - set().union(*imports.values()) == {PAGE / "main.js"}
