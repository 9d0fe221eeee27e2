"""Makes a thin virtual environment over the Python that runs this script, for one checkout of a project.

    python -c SCRIPT LAYER CHECKOUT USERS_CHECKOUT...

The layer finds every package of the user's, but an install of the project itself leads to CHECKOUT, and what
pip installs stays in the layer. Running it again adds what is missing. That Python may be as old as 3.7.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import site
import sys
import sysconfig
import venv
from pathlib import Path
from urllib.parse import unquote


def main(layer: Path, checkout: str, sources: list[str]) -> None:
    if not (layer / "bin/python").exists():
        venv.create(layer, symlinks=True)
    own_site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(layer)}))
    own_site.mkdir(parents=True, exist_ok=True)
    known = [*site.getsitepackages(), site.getusersitepackages()]
    sites = [Path(each) for each in sys.path if each in known]

    def moved(text: str) -> str:
        """Points the paths in the text that lead into the user's checkouts at the new checkout.

        The user's environment may itself be inside their checkout, and paths into it stay as they are.
        """

        def in_checkout(found: re.Match[str]) -> str:
            path = os.path.realpath(found[0]) + "/"
            source = next((each for each in sources if path.startswith(each + "/")), None)
            if source is None or path.startswith(os.path.realpath(sys.prefix) + "/"):
                return found[0]
            return (checkout + path[len(source) :]).rstrip("/")

        # A path is either a whole line, as in a .pth file, or a quoted string, as in an editable finder.
        return re.sub(r"""(?m)^/.*$|(?<=')/[^'\n]*(?=')|(?<=")/[^"\n]*(?=")""", in_checkout, text)

    # The layer's path has the project's sources first, and then the user's packages.
    first = [moved(each) for folder in sites for each in _installed_copies(folder) if moved(each) != each]
    (own_site / "00-hydra.pth").write_text("".join(f"{each}\n" for each in (*first, *sites)))
    for folder in sites:
        for file in (*folder.glob("*.pth"), *folder.glob("_*editable*.py")):
            lines = file.read_text(errors="surrogateescape").splitlines()
            if file.suffix == ".pth":
                lines = [e if e.startswith(("import", "#")) or not e else str(folder / e) for e in lines]
            _add(own_site / file.name, moved("\n".join(lines)))
    # The user's scripts are wrapped to run with the layer's Python, and their environment's other programs
    # are linked.
    venv_bin = Path(sys.prefix, "bin") if sys.prefix != sys.base_prefix else None
    for folder in (Path(sysconfig.get_path("scripts")), Path(site.getuserbase(), "bin")):
        for program in folder.glob("*"):
            if _is_script_of_this_python(program):
                words = " ".join(shlex.quote(str(each)) for each in (layer / "bin/python", program))
                _add(layer / "bin" / program.name, f'#!/bin/sh\nexec {words} "$@"', mode=0o777)
            elif folder == venv_bin and not os.path.lexists(layer / "bin" / program.name):
                (layer / "bin" / program.name).symlink_to(program)


def _installed_copies(folder: Path) -> list[str]:
    """Returns the source folders of packages that were installed as copies, not as editable.

    The checkout's sources must come before such a copy on the path, since the copy is stale.
    """
    origins = (json.loads(each.read_text()) for each in folder.glob("*.dist-info/direct_url.json"))
    folders = (
        unquote(e["url"][len("file://") :]) for e in origins if e.get("dir_info") in ({}, {"editable": False})
    )
    return [f"{each}/src" if os.path.isdir(f"{each}/src") else each for each in folders]


def _is_script_of_this_python(program: Path) -> bool:
    """Returns whether the program is a script whose first lines start the Python that runs this file."""
    if not (program.is_file() and os.access(program, os.R_OK | os.X_OK)):
        return False
    with program.open("rb") as file:
        opening = os.fsdecode(b"".join(file.read(2048).splitlines()[:2]))
    named = re.search(r"""(/[^'"]*)/python[\d.]*""", opening[2:].replace("/bin/sh", "", 1))
    is_here = named and os.path.realpath(named[1]) == os.path.realpath(os.path.dirname(sys.executable))
    return opening.startswith("#!") and bool(is_here or "'''exec' \"$(dirname" in opening)


def _add(path: Path, text: str, mode: int = 0o666) -> None:
    """Writes the file unless it exists, so that what a set-up has installed in the layer stays."""
    if not os.path.lexists(path):
        path.touch(mode)
        path.write_text(f"{text}\n", errors="surrogateescape")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sorted(sys.argv[3:], key=len, reverse=True))
