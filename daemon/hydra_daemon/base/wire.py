"""Encodes and decodes frames, and holds the limits on them.

A frame is one JSON object: a line on the Unix socket, or a message on the WebSocket. The standard `json`
module is used because it writes ASCII only and lets a lone surrogate through; the Node bridge needs both.
"""

import json
import re
from typing import Any

from hydra_daemon.errors import HydraError

Frame = dict[str, Any]

MAX_FRAME = 8 << 20
MAX_TEXT = 1 << 20
"""The most bytes of a message or a prompt."""
MAX_NESTING = 100
MAX_CONTAINERS = 250_000
"""The most arrays and objects in a frame. Each takes two bytes there, but up to two hundred in memory."""
LONGEST_INLINE = 40_000
"""The most bytes of a message that a model is handed. Claude Code cuts a tool result at twice this."""

KEEPALIVE = "[system] keepalive"
"""The text of the notification that HYDRA_KEEPALIVE turns on.

Hydra's bridge does not pass it to the agent.
"""

_JSON_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'


class BadFrame(HydraError):
    """A frame is not a JSON object, or is beyond one of the limits."""


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode("ascii")


def decode(data: bytes | str) -> Frame:
    too_deep = BadFrame(f"A frame may nest at most {MAX_NESTING} levels deep.")
    try:
        text = data.decode(errors="surrogatepass") if isinstance(data, bytes) else data
        # Brackets inside strings do not count, but strings are taken out only if the quick count is high.
        if (
            _count_brackets(text) > MAX_CONTAINERS
            and _count_brackets(re.sub(_JSON_STRING, "", text)) > MAX_CONTAINERS
        ):
            raise BadFrame(
                f"A frame may hold at most {MAX_CONTAINERS:,} arrays and objects,"
                f" nested at most {MAX_NESTING} levels deep."
            )
        frame = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise BadFrame(f"The frame is not JSON: {error}.") from None
    if not isinstance(frame, dict):
        raise BadFrame("A frame must be a JSON object.")
    if not nests_within(frame, MAX_NESTING):
        raise too_deep
    return frame


def _count_brackets(text: str) -> int:
    return text.count("[") + text.count("{")


def nests_within(frame: Frame, levels: int) -> bool:
    level: list[Any] = [frame]
    for _ in range(levels):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return True
    return False


class LineSplitter:
    """Cuts a byte stream into lines without ever holding much more than one frame."""

    def __init__(self, limit: int = MAX_FRAME) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Takes the next bytes of the stream, and returns the lines that they complete, except blank ones."""
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        if len(self._partial) > self._limit or any(len(line) > self._limit for line in lines):
            raise BadFrame(f"A frame may be at most {self._limit >> 20} MiB.")
        return [line for line in lines if line.strip()]


def check_size(text: str, what: str) -> None:
    if len(text.encode(errors="surrogatepass")) > MAX_TEXT:
        raise HydraError(f"A {what} may be at most 1 MiB. Put the text in a file and name the file.")


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
