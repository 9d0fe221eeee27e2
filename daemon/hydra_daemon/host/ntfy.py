"""A topic on an ntfy server, and the second one on which its buttons' taps come back.

The address and the token are secrets, so no error quotes either.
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

_PATIENCE = 15
_SILENCE = 120
"""The server sends a line every 45 seconds."""


class NtfyError(HydraError):
    pass


class NeverTaken(NtfyError):
    """To send that very request again would not help."""


class Ntfy:
    def __init__(self, client: "httpx.AsyncClient", url: str, token: str) -> None:
        self._client = client
        self._server, _, self._topic = url.rpartition("/")
        self._url, self._taps = url, f"{url}-answers"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def publish(
        self, key: str, title: str, text: str, buttons: Mapping[str, str], link: str | None
    ) -> None:
        """`buttons` are from what a tap sends to the label. A second message with `key` replaces it."""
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
        _require_success(await self._client.delete(f"{self._url}/{key}", headers=self._headers))

    async def follow(self, on_tap: Callable[[str], object]) -> None:
        """All that the server still has, and then each new one, until the connection ends."""
        address = f"{self._taps}/json?since=all"
        async with self._client.stream("GET", address, headers=self._headers, timeout=_SILENCE) as response:
            _require_success(response)
            async for line in response.aiter_lines():
                match _parsed(line):
                    case {"event": "message", "message": str(text)}:
                        on_tap(text)

    async def is_open_to_all(self) -> bool:
        """Raises unless the token lets Hydra read both topics."""
        for url in (self._url, self._taps):
            _require_success(await self._client.get(f"{url}/auth", headers=self._headers))
        return (await self._client.get(f"{self._url}/auth")).is_success


@asynccontextmanager
async def connected(url: str, token: str) -> AsyncIterator[Ntfy]:
    def load() -> "httpx.AsyncClient":
        import httpx

        logging.getLogger("httpx").setLevel(logging.WARNING)  # or it would log each address
        return httpx.AsyncClient(timeout=_PATIENCE)

    try:
        client = await trio.to_thread.run_sync(load)  # it takes a tenth of a second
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
        raise NeverTaken(said) if response.status_code in (400, 404, 405, 413) else NtfyError(said)


def _parsed(line: str) -> Any:
    with suppress(ValueError):
        return json.loads(line)
    return None
