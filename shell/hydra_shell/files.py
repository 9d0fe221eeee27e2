"""Reads and writes the files in one session's directory, which the daemon, the loop and the hooks share.

The file `launch` is the fence. It holds the id of the one launch that may start lives, or else STOP or
RETIRED. A loop checks it before each life, so overwriting it keeps an old loop from starting another.
"""

import errno
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

STOP = "stop"
"""In the fence, this says that the life which now ends was stopped on request."""
RETIRED = "retired"
"""In the fence, this says to start no further life, but to record this one as it really ended."""

_FENCE_WIDTH = 32


@dataclass(frozen=True, slots=True)
class SessionFiles:
    root: Path

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def of_life(self, life: int, kind: str) -> Path:
        """Returns the path of one life's file: a log such as stderr or screen, or a marker such as ready."""
        return self.root / f"{life}.{kind}"

    def write(self, name: str, content: bytes) -> None:
        with open_regular(self / name, "wb") as file:
            file.write(content)

    def replace(self, name: str, content: bytes) -> None:
        """Writes the file atomically, so that it is never seen half written."""
        self.write(f"{name}.new", content)
        os.replace(self / f"{name}.new", self / name)

    def set_fence(self, launch_id: str) -> None:
        """Overwrites the fence in place, at a fixed width, so that a stop works on a full disk."""
        descriptor = os.open(self / "launch", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600)
        try:
            os.write(descriptor, f"{launch_id:<{_FENCE_WIDTH}}\n".encode())
        finally:
            os.close(descriptor)

    def fence(self) -> str:
        return self.read_text("launch")

    def conversation(self) -> str | None:
        """Returns the id of the conversation that the agent is in."""
        return self.read_text("conversation") or None

    def remove(self, *names: str) -> None:
        for name in names:
            (self / name).unlink(missing_ok=True)

    def read_text(self, name: str) -> str:
        """Returns the file's text without surrounding white space, or "" if it cannot be read."""
        with suppress(OSError), open_regular(self / name) as file:
            return file.read().decode(errors="replace").strip()
        return ""


def open_regular(path: str | Path, mode: Literal["rb", "wb", "ab", "r+b"] = "rb") -> IO[bytes]:
    """Opens a regular file. Raises OSError for a pipe or a device, which could block for ever."""

    def opener(name: str, flags: int) -> int:
        descriptor = os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o600)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "it is not a regular file", name)
        return descriptor

    return open(path, mode, opener=opener)


def tail(path: Path, size: int) -> str:
    """Returns the end of a text file, at most `size` bytes, or an empty string if it cannot be read."""
    try:
        with open_regular(path) as file:
            start = max(0, file.seek(0, os.SEEK_END) - size)
            file.seek(start)
            content = file.read(size)
    except OSError:
        return ""
    if start:
        content = content.partition(b"\n")[2] or content
    return content.decode(errors="replace")
