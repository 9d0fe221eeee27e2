"""What the bundled bridge needs to know of whichever agent runs it.

The bridge starts on the standard library alone, so it cannot use a Kind. A vendor that offers its bridge more
than plain MCP has a light module named `inside` instead, and each of those is asked here in turn.
"""

from collections.abc import Mapping
from typing import Protocol

from hydra_daemon.agents.claude import inside as claude


class Inbox(Protocol):
    """A way to put a message in front of the agent, apart from MCP."""

    def post(self, text: str) -> None:
        """Puts the text in the inbox. Raises OSError if the text was not written."""


class _Vendor(Protocol):
    """What a vendor's `inside` module provides."""

    CHANNEL: str

    def introduce(self, environment: Mapping[str, str]) -> dict[str, str]: ...
    def find_inbox(self, environment: Mapping[str, str]) -> Inbox | None: ...


_VENDORS: tuple[_Vendor, ...] = (claude,)

CHANNELS = tuple(vendor.CHANNEL for vendor in _VENDORS)
"""These MCP capabilities let a server send an agent messages. An agent ignores other vendors' channels."""


def introduce(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the fields of `register` by which the daemon recognises the agent that set this environment."""
    return {name: value for vendor in _VENDORS for name, value in vendor.introduce(environment).items()}


def find_inbox(environment: Mapping[str, str]) -> Inbox | None:
    return next(filter(None, (vendor.find_inbox(environment) for vendor in _VENDORS)), None)
