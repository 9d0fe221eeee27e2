"""Serves the page's files and its login on the WebSocket's port, and handles `hydra web` and its logout."""

from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl
from weakref import WeakSet

import msgspec
import trio
from websockets.datastructures import Headers
from websockets.http11 import Request, Response
from websockets.trio.server import ServerConnection

from hydra_daemon.api import table
from hydra_daemon.api.operation import Params
from hydra_daemon.api.results import LoginLink, Nothing
from hydra_daemon.base.config import LiveConfig
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.store.database import StoreError
from hydra_daemon.web.logins import LINK_LIFETIME, Logins

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types 'none'"  # No string can become HTML.
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Connection": "close",
}


class Page:
    def __init__(self, logins: Logins, port: int, config: LiveConfig) -> None:
        self._config = config
        self._port = port
        self._logins = logins
        self._connections: WeakSet[ServerConnection] = WeakSet()
        # The files are read now, so that an upgrade on disk cannot change the page under this daemon.
        self._files = {
            f"/{file.relative_to(_FOLDER)}": (_TYPES[file.suffix], file.read_bytes())
            for file in _FOLDER.rglob("*")
            if file.suffix in _TYPES
        }

    def outside_url(self) -> str:
        """Returns the address of the user's proxy, from the setting `web_url`.

        It is empty if there is none.
        """
        return self._config.reload_quietly().web_url

    def answer(self, request: Request) -> Response | None:
        """Returns the response to a plain HTTP request, or None if the request asks for a WebSocket."""
        if "Upgrade" in request.headers:
            return None
        path = request.path.partition("?")[0]
        given = ",".join(request.headers.get_all("Authorization")).removeprefix("Bearer ")
        if path == "/login":
            try:
                return _json_or_forbidden(self._logins.log_in(given))
            except StoreError as error:
                return _response(HTTPStatus.INSUFFICIENT_STORAGE, "text/plain", str(error).encode())
        if path == "/challenge":
            return _json_or_forbidden(self._logins.challenge(given))
        if file := self._files.get("/index.html" if path == "/" else path):
            return _response(HTTPStatus.OK, *file)
        return _response(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.\n")

    def admits(self, connection: ServerConnection, request: Request) -> bool:
        """Returns whether the request's query proves a login. If so, a logout will close the connection."""
        query = dict(parse_qsl(request.path.partition("?")[2]))
        login_id, challenge, proof = (query.get(name, "") for name in ("login", "challenge", "proof"))
        admitted = self._logins.verify(login_id, challenge, proof)
        if admitted:
            self._connections.add(connection)
        return admitted

    @handles(table.WEB)
    def link(self, _: Caller, __: Params) -> LoginLink:
        outside, login = self.outside_url(), f"/#login={self._logins.new_link_code()}"
        url = f"http://127.0.0.1:{self._port}{login}"
        return LoginLink(url, self._port, LINK_LIFETIME, outside + login if outside else None)

    @handles(table.WEB_LOGOUT)
    async def log_out(self, _: Caller, __: Params) -> Nothing:
        self._logins.log_out_all()
        with trio.CancelScope(shield=True):  # The caller's own connection may be among those closed.
            for connection in list(self._connections):
                await trio.aclose_forcefully(connection.stream)
        return Nothing()


def _json_or_forbidden(grant: object) -> Response:
    """Returns `grant` as JSON, or a refusal if it is None."""
    if grant is None:
        return _response(HTTPStatus.FORBIDDEN, "text/plain", b"Run `hydra web` for a new link.\n")
    return _response(HTTPStatus.OK, "application/json", msgspec.json.encode(grant))


def _response(status: HTTPStatus, kind: str, body: bytes) -> Response:
    content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
    return Response(status.value, status.phrase, Headers(_SECURITY_HEADERS | content), body)
