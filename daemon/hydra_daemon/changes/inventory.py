"""What was in and around a checkout before its agents came, and which new files can never be work."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path, PurePath
from typing import Literal

import msgspec

from hydra_daemon.agents.kinds import KINDS
from hydra_daemon.changes.git import Difference
from hydra_daemon.errors import HydraError
from hydra_daemon.store.database import dump, load

_DROPPINGS = re.compile(
    r"(^|/)(__pycache__/|\.(pytest|mypy|ruff)_cache/|\.hypothesis/|\.DS_Store$|\.coverage$)|^(src/)?[^/]+\.egg-info/"
)
"""Tools leave these, also where the project does not ignore them."""
_AGENTS_FILES = [f"*/{name}" for kind in KINDS.values() for name in kind.own_files]
_DEPENDENCIES = ("node_modules", ".venv", ".tox", ".nox")
_BUILD_FOLDERS = ("build", "dist", "target", "out", "coverage", "htmlcov", ".next", ".cache")
_MOST_FILES_IN_A_FOLDER = 200
_LARGEST_TEXT = 1 << 20


class Inventory(msgspec.Struct, kw_only=True):
    """It is kept in a file beside the checkout, since it can name every file of a node_modules."""

    v: Literal[1] = 1
    setup: str | None = None
    """The set-up that has run there."""
    files: dict[str, str] = {}
    """The stamp of each file that a set-up or a check left. Such a file is work only once it changes."""
    private: dict[str, str] = {}
    """What is never staged, with the digest of each copied text. A folder ends in a slash."""
    rewritten: dict[str, Difference] = {}
    """The tracked files that the set-up changed."""
    taken_out: list[str] = []
    """What an agent edited or committed, and Hydra took out again."""
    stash: dict[str, str] = {}
    """The message of each entry that has been seen in the repository's stash."""
    applied: list[str] = []
    """The entries that an agent is known to have applied."""
    users_files: dict[str, str] = {}
    """The stamp of each uncommitted file in the user's checkout."""
    users_head: str | None = None
    users_branch: str | None = None

    @classmethod
    def read(cls, file: Path) -> "Inventory":
        try:
            return load(file.read_text(), cls)
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError, HydraError):
            raise HydraError(f"Cannot read {file}, which says what is not work. Move it aside.") from None

    def write(self, file: Path) -> None:
        try:
            file.parent.mkdir(exist_ok=True)
            (draft := file.with_name(f"{file.name}.draft")).write_text(dump(self))
            draft.replace(file)
        except OSError as error:
            raise HydraError(f"Cannot write {file}: {error.strerror}.") from None

    def is_private(self, path: str) -> bool:
        return path in self.private or any(f"{each}/" in self.private for each in PurePath(path).parents)

    def explains(self, root: str, path: str) -> bool:
        """Whether that new file is Hydra's, the set-up's or a tool's, and so no agent's."""
        return (
            self.is_private(path)
            or bool(_DROPPINGS.search(path))
            or any(fnmatch(f"/{path}", each) for each in _AGENTS_FILES)
            or (path in self.files and self.files[path] == stamp(root, path))
            or _is_placeholder(root, path)
        )

    def is_duplicate(self, root: str, path: str) -> bool:
        """Whether it has the text of a private file, as a backup of .env does."""
        return any(self.private.values()) and (digest(root, path) or None) in self.private.values()

    def prepared_folder(self, path: str) -> str | None:
        """Returns the folder of the set-up's dependencies or build products that the path is in."""
        return next((f"{each}/" for each in PurePath(path).parents if f"{each}/" in self.files), None)

    def edited_copies(self, root: str) -> list[str]:
        return [
            path for path, known in self.private.items() if known and digest(root, path) not in ("", known)
        ]


def stamp(root: str, path: str) -> str:
    with suppress(OSError):
        status = os.lstat(os.path.join(root, path))
        return "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns}"
    return ""


def digest(root: str, path: str) -> str:
    """Only a small text has one, since running the tests may well change a database or a dependency."""
    with suppress(OSError):
        if (
            (file := Path(root, path)).is_file()
            and file.stat().st_size < _LARGEST_TEXT
            and not dependencies_of(root, path)
        ):
            content = file.read_bytes()
            return "" if b"\0" in content or not content.strip() else hashlib.sha256(content).hexdigest()
    return ""


def dependencies_of(root: str, path: str) -> str | None:
    """Returns the folder of installed packages that the path is in, if any."""
    parts = path.split("/")
    for depth, name in enumerate(parts[:-1], start=1):
        folder = "/".join(parts[:depth])
        if name in _DEPENDENCIES or ("env" in name and os.path.exists(f"{root}/{folder}/pyvenv.cfg")):
            return f"{folder}/"
    return None


def leads_to(root: str, path: str, places: Iterable[str | None]) -> bool:
    """Whether it is a link that reaches one of those places in a way that no other clone would."""
    with suppress(OSError):
        target = os.path.join(os.path.dirname(path), os.readlink(f"{root}/{path}"))
        if os.path.isabs(target) or os.path.normpath(target).startswith("../"):
            reached = Path(os.path.realpath(os.path.join(root, target)))
            return any(reached.is_relative_to(each) for each in places if each and each != "/")
    return False


def spelt_out(root: str, paths: Iterable[str]) -> Iterator[str]:
    """Yields the files of each folder among `paths`. One of dependencies or build products stays a folder."""
    for path in paths:
        if not path.endswith("/") or dependencies_of(root, path) or path[:-1] in _BUILD_FOLDERS:
            yield dependencies_of(root, path) or path
            continue
        found = (
            os.path.join(folder, name) for folder, _, names in os.walk(f"{root}/{path}") for name in names
        )
        files = [os.path.relpath(each, root) for each in islice(found, _MOST_FILES_IN_A_FOLDER + 1)]
        yield from files if len(files) <= _MOST_FILES_IN_A_FOLDER else [path]


def _is_placeholder(root: str, path: str) -> bool:
    """A sandbox guards a path that does not exist by putting an empty, read-only file there."""
    with suppress(OSError):
        status = os.lstat(os.path.join(root, path))
        return stat.S_ISREG(status.st_mode) and not status.st_size and not status.st_mode & 0o222
    return False
