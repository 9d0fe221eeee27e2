"""Serves the WebSocket, where each text message is one frame. The page's files come from the same port.

Whoever gets in can start processes. So the server listens on the loopback only, wants the token or a page's
login from every connection, and refuses what a web page of another site could send from the user's browser.
"""

import hmac
import logging
import os
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path

import trio
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.trio.server import ServerConnection, serve

from hydra_daemon.base import wire
from hydra_daemon.errors import HydraError
from hydra_daemon.server.frames import FrameHandler
from hydra_daemon.server.link import Link
from hydra_daemon.store.database import StoreError, to_blob
from hydra_daemon.store.store import Store
from hydra_daemon.web.addresses import is_local, is_through_proxy
from hydra_daemon.web.serving import Page

log = logging.getLogger(__name__)

_ADDRESS = "127.0.0.1"

# The library's debug lines hold the request's headers, and its info lines only noise.
_library_log = logging.getLogger(f"{__name__}.library")
_library_log.setLevel(logging.WARNING)


@dataclass(frozen=True, slots=True)
class Port:
    """The open TCP port, with the token that its clients must present."""

    listeners: list[trio.SocketListener]
    token: bytes

    @property
    def number(self) -> int:
        return int(self.listeners[0].socket.getsockname()[1])

    @property
    def url(self) -> str:
        return f"ws://{_ADDRESS}:{self.number}"


async def open_port(chosen: int, store: Store, token_file: Path) -> Port:
    """Listens on the `chosen` port.

    If that is 0, it takes the port of last time if that is free, so that clients find a restarted daemon.
    """
    token, number = _load_or_create_token(token_file), chosen or int(store.remembered("ws_port") or 0)
    try:
        listeners = await trio.open_tcp_listeners(number, host=_ADDRESS)
    except OSError as error:
        if chosen:
            raise HydraError(
                f"Cannot listen on {_ADDRESS}:{number}: {error.strerror}. Set another HYDRA_WS_PORT."
            ) from None
        log.warning("The WebSocket's last port, %s, is taken; choosing another", number)
        listeners = await trio.open_tcp_listeners(0, host=_ADDRESS)
    port = Port(listeners, token)
    with suppress(StoreError):
        store.remember("ws_port", str(port.number))
    return port


async def serve_websocket(frames: FrameHandler, port: Port, page: Page) -> None:
    await serve(
        partial(_serve_connection, frames),
        listeners=port.listeners,
        process_request=partial(_check_request, port.token, page),
        max_size=wire.MAX_FRAME,
        max_queue=2,
        compression=None,
        # On the loopback a client's death is seen at once, and a paused client is not dead.
        ping_interval=None,
        close_timeout=1,
        server_header=None,
        logger=_library_log,
    )


def _check_request(
    token: bytes, page: Page, connection: ServerConnection, request: Request
) -> Response | None:
    """Returns a refusal or one of the page's responses, or None to let the request become a WebSocket."""
    if not (is_local(request) or is_through_proxy(request, page.outside_url())):
        text = "A foreign Host or Origin is refused. Name your own proxy's address in HYDRA_WEB_URL.\n"
        return connection.respond(HTTPStatus.FORBIDDEN, text)
    if response := page.answer(request):
        return response
    if not (_has_token(request, token) or page.admits(connection, request)):
        text = "Send `Authorization: Bearer <token>`, with the file `token` of the state directory.\n"
        response = connection.respond(HTTPStatus.UNAUTHORIZED, text)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    return None


def _has_token(request: Request, token: bytes) -> bool:
    scheme, _, given = ",".join(request.headers.get_all("Authorization")).partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(to_blob(given.strip()), token)


async def _serve_connection(frames: FrameHandler, connection: ServerConnection) -> None:
    async def write(data: bytes) -> None:
        try:
            await connection.send(data, text=True)
        except ConnectionClosed:
            raise trio.BrokenResourceError from None

    async with aclosing(_messages(connection)) as messages:
        await frames.serve(Link(write, trusted=False, ports=_ports(connection)), messages)
    # The closing handshake would wait on a client that has stopped reading.
    with trio.move_on_after(1):
        await connection.aclose()


def _ports(connection: ServerConnection) -> tuple[int, int] | None:
    """Returns the peer's port and the daemon's port."""
    with suppress(OSError):  # The peer may be gone already.
        return connection.remote_address[1], connection.local_address[1]
    return None


async def _messages(connection: ServerConnection) -> AsyncGenerator[bytes | str, None]:
    with suppress(ConnectionClosed):
        while True:
            yield await connection.recv()


def _load_or_create_token(path: Path) -> bytes:
    """Returns the token in the file, and makes one if there is none.

    The token is kept across restarts. To change it, delete the file and restart.
    """
    with suppress(FileNotFoundError):
        if token := path.read_bytes().strip():
            path.chmod(0o600)
            return token
    token = secrets.token_hex(32).encode()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(token)
    return token
