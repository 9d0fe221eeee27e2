"""A client of an ntfy server, which sends notifications with buttons to a phone.

Hydra publishes to the user's topic. A tap on a button posts to a second topic, with `-answers` after the
name, which Hydra follows. The address and the token are secrets, so no error quotes either.
"""

import json
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import trio

from hydra_daemon.errors import HydraError

if TYPE_CHECKING:
    import httpx

_TIMEOUT = 15
_LONGEST_SILENCE = 120
"""A subscription that is silent for this many seconds is lost. The server sends a line every 45."""


class NtfyError(HydraError):
    pass


class RequestRejected(NtfyError):
    """The server refused the request itself, so sending it again would not help."""


class Ntfy:
    def __init__(self, client: "httpx.AsyncClient", url: str, token: str) -> None:
        self._client = client
        self._server, _, self._topic = url.rpartition("/")
        self._url, self._taps = url, f"{url}-answers"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def publish(
        self, key: str, title: str, text: str, buttons: Mapping[str, str], link: str | None
    ) -> None:
        """Sends a notification, in place of any earlier one with this `key`.

        `buttons` maps the text that a tap sends back to the button's label.
        """
        actions = [
            {
                "action": "http",
                "label": label,
                "url": self._taps,
                "headers": self._headers,
                "body": body,
                "clear": True,
            }
            for body, label in buttons.items()
        ]
        message = {
            "topic": self._topic,
            "sequence_id": key,
            "title": title,
            "message": text,
            "actions": actions,
            **({"click": link} if link else {}),
        }
        _require_success(await self._client.post(f"{self._server}/", json=message, headers=self._headers))

    async def take_down(self, key: str) -> None:
        """Removes the notification with this `key` from the phone."""
        _require_success(await self._client.delete(f"{self._url}/{key}", headers=self._headers))

    async def follow(self, on_tap: Callable[[str], object]) -> None:
        """Calls `on_tap` for each tap that the server has kept or gets, until the connection ends."""
        address = f"{self._taps}/json?since=all"
        async with self._client.stream(
            "GET", address, headers=self._headers, timeout=_LONGEST_SILENCE
        ) as response:
            _require_success(response)
            async for line in response.aiter_lines():
                match _parsed(line):
                    case {"event": "message", "message": str(text)}:
                        on_tap(text)

    async def is_open_to_all(self) -> bool:
        """Returns whether the topic can be read without the token. Raises unless the token can read both."""
        for url in (self._url, self._taps):
            _require_success(await self._client.get(f"{url}/auth", headers=self._headers))
        return (await self._client.get(f"{self._url}/auth")).is_success


@asynccontextmanager
async def connected(url: str, token: str) -> AsyncIterator[Ntfy]:
    """Yields a client for the topic at `url`, and turns any failure of HTTP into an NtfyError."""

    def load() -> "httpx.AsyncClient":
        import httpx

        logging.getLogger("httpx").setLevel(logging.WARNING)  # Otherwise httpx would log each address.
        return httpx.AsyncClient(timeout=_TIMEOUT)

    try:
        client = await trio.to_thread.run_sync(load)  # The import takes a tenth of a second.
    except ImportError:
        raise NtfyError("httpx is not installed (it comes with Hydra's extra `ntfy`)") from None
    import httpx

    try:
        async with client:
            yield Ntfy(client, url, token)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NtfyError(f"the server did not answer ({type(error).__name__})") from None


def _require_success(response: "httpx.Response") -> None:
    said = f"the server answered {response.status_code}"
    if response.status_code in (401, 403):
        raise NtfyError(f"{said}. Check HYDRA_NTFY_TOKEN, and its access to both topics")
    if not response.is_success:
        raise RequestRejected(said) if response.status_code in (400, 404, 405, 413) else NtfyError(said)


def _parsed(line: str) -> Any:
    with suppress(ValueError):
        return json.loads(line)
    return None
