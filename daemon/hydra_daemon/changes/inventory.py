"""Tells the agents' work from the other new files in a checkout.

A checkout's `Inventory` records what Hydra copied in, what the set-up and the checks made, and the state of
the stash and of the user's own checkout. Patterns cover what tools leave behind. A file is recognised again
by its *stamp*, which is its size and modification time, or by a *digest* of its text. Paths are relative to
the checkout's `root`.
"""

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

_TOOL_CACHES = re.compile(
    r"(^|/)(__pycache__/|\.(pytest|mypy|ruff)_cache/|\.hypothesis/|\.DS_Store$|\.coverage$)|^(src/)?[^/]+\.egg-info/"
)
"""Tools leave these files behind. They are never work, even if the project does not ignore them."""
_AGENT_FILE_PATTERNS = [f"*/{name}" for kind in KINDS.values() for name in kind.own_files]
_DEPENDENCY_FOLDERS = ("node_modules", ".venv", ".tox", ".nox")
_BUILD_FOLDERS = ("build", "dist", "target", "out", "coverage", "htmlcov", ".next", ".cache")
_MOST_FILES_IN_A_FOLDER = 200
_LARGEST_TEXT = 1 << 20


class Inventory(msgspec.Struct, kw_only=True):
    """What is known not to be the agents' work in one checkout.

    It is kept in a file beside the checkout, and not in the database, since it can name every file of a
    node_modules.
    """

    v: Literal[1] = 1
    setup: str | None = None
    """The set-up command that has run in the checkout."""
    files: dict[str, str] = {}
    """The stamp of each file that a set-up or a check left. Such a file is work only once it changes."""
    private: dict[str, str] = {}
    """The paths that are never staged, each with its digest if it is a copied text. A folder ends in "/"."""
    rewritten: dict[str, Difference] = {}
    """The tracked files that the set-up changed."""
    taken_out: list[str] = []
    """The files in which Hydra undid what an agent had edited or committed."""
    stash: dict[str, str] = {}
    """The message of each entry that has been seen in the repository's stash, by the entry's commit."""
    applied: list[str] = []
    """The stash entries that an agent is known to have applied."""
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

    def is_not_work(self, root: str, path: str) -> bool:
        """Returns whether a new file comes from Hydra, the set-up or a tool, and so is no agent's work."""
        return (
            self.is_private(path)
            or bool(_TOOL_CACHES.search(path))
            or any(fnmatch(f"/{path}", each) for each in _AGENT_FILE_PATTERNS)
            or (path in self.files and self.files[path] == stamp(root, path))
            or _is_sandbox_placeholder(root, path)
        )

    def is_duplicate(self, root: str, path: str) -> bool:
        """Returns whether the file has the same text as a private file, as a backup of .env does."""
        known = set(self.private.values()) - {""}
        return bool(known) and digest(root, path) in known

    def prepared_folder(self, path: str) -> str | None:
        """Returns the folder of the set-up's dependencies or build products that the path is in."""
        return next((f"{each}/" for each in PurePath(path).parents if f"{each}/" in self.files), None)

    def edited_copies(self, root: str) -> list[str]:
        """Returns the copied-in files whose text is no longer what was copied."""
        return [
            path for path, known in self.private.items() if known and digest(root, path) not in ("", known)
        ]


def stamp(root: str, path: str) -> str:
    """Returns a text that changes when the file does: "folder" for a folder, and "" for a missing path."""
    with suppress(OSError):
        status = os.lstat(os.path.join(root, path))
        return "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns}"
    return ""


def digest(root: str, path: str) -> str:
    """Returns the SHA-256 of a small text file that is not a dependency, and "" for any other path.

    Other files get none, since running the tests may well change a database or a dependency.
    """
    with suppress(OSError):
        file = Path(root, path)
        if file.is_file() and file.stat().st_size < _LARGEST_TEXT and not dependency_folder_of(root, path):
            content = file.read_bytes()
            return "" if b"\0" in content or not content.strip() else hashlib.sha256(content).hexdigest()
    return ""


def dependency_folder_of(root: str, path: str) -> str | None:
    """Returns the folder of installed packages that the path is in, if any."""
    parts = path.split("/")
    for depth, name in enumerate(parts[:-1], start=1):
        folder = "/".join(parts[:depth])
        if name in _DEPENDENCY_FOLDERS or ("env" in name and os.path.exists(f"{root}/{folder}/pyvenv.cfg")):
            return f"{folder}/"
    return None


def is_local_link(root: str, path: str, places: Iterable[str | None]) -> bool:
    """Returns whether the path is a symbolic link into one of `places` that would break in another clone.

    That is so if the link's target is absolute, or leaves the checkout.
    """
    with suppress(OSError):
        target = os.path.join(os.path.dirname(path), os.readlink(f"{root}/{path}"))
        if os.path.isabs(target) or os.path.normpath(target).startswith("../"):
            reached = Path(os.path.realpath(os.path.join(root, target)))
            return any(reached.is_relative_to(each) for each in places if each and each != "/")
    return False


def expand_folders(root: str, paths: Iterable[str]) -> Iterator[str]:
    """Yields `paths`, with each folder replaced by the files in it.

    A folder of dependencies or build products, or one with very many files, stays a folder.
    """
    for path in paths:
        if not path.endswith("/") or dependency_folder_of(root, path) or path[:-1] in _BUILD_FOLDERS:
            yield dependency_folder_of(root, path) or path
            continue
        found = (
            os.path.join(folder, name) for folder, _, names in os.walk(f"{root}/{path}") for name in names
        )
        files = [os.path.relpath(each, root) for each in islice(found, _MOST_FILES_IN_A_FOLDER + 1)]
        yield from files if len(files) <= _MOST_FILES_IN_A_FOLDER else [path]


def _is_sandbox_placeholder(root: str, path: str) -> bool:
    """Returns whether the file is empty and read-only. A sandbox guards a missing path with such a file."""
    with suppress(OSError):
        status = os.lstat(os.path.join(root, path))
        return stat.S_ISREG(status.st_mode) and not status.st_size and not status.st_mode & 0o222
    return False
