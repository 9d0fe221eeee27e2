"""Files that are not work: what a set-up or a check left lying about, for as long as nobody changes it."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import trio

from hydra_daemon.errors import HydraError

_NEVER_WORK = ("*/__pycache__/*", "*/.DS_Store", "*/.coverage")
"""Left by running the tests or by looking at a folder, also where the project does not ignore them."""


class Litter:
    def __init__(self, root: str, file: Path) -> None:
        self._root = root
        self._file = file

    async def sift(self, paths: Iterable[str]) -> list[str]:
        """Those of the untracked `paths` that are work."""
        return await trio.to_thread.run_sync(self._sift, paths)

    async def add(self, paths: Iterable[str]) -> None:
        try:
            await trio.to_thread.run_sync(self._add, paths)
        except OSError as error:
            raise HydraError(f"Cannot write {self._file}: {error.strerror}.") from None

    def _sift(self, paths: Iterable[str]) -> list[str]:
        known = self._read()
        return [
            path
            for path in paths
            if not any(fnmatch(f"/{path}", pattern) for pattern in _NEVER_WORK)
            and (path not in known or known[path] != self._stamp(path))
        ]

    def _add(self, paths: Iterable[str]) -> None:
        if found := {path: self._stamp(path) for path in paths}:
            self._file.parent.mkdir(exist_ok=True)
            draft = self._file.with_name(f"{self._file.name}.draft")
            draft.write_text(json.dumps({"v": 1, "files": self._read() | found}))
            draft.replace(self._file)

    def _read(self) -> dict[str, str]:
        """Without the record everything counts as work, which loses nothing."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return dict(json.loads(self._file.read_bytes())["files"])
        return {}

    def _stamp(self, path: str) -> str:
        with suppress(OSError):
            status = os.lstat(os.path.join(self._root, path))
            return f"{status.st_size} {status.st_mtime_ns}"
        return ""
