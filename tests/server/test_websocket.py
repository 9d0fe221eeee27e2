"""What the WebSocket lets in, and what it keeps across restarts."""

import socket
from urllib.parse import urlsplit

import psutil
import pytest


@pytest.fixture
def port(hydra):
    return urlsplit(hydra.request("health")["wsUrl"]).port


def status_of(port, *headers, path="/"):
    upgrade = ("Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13")
    lines = (f"GET {path} HTTP/1.1", *upgrade, f"Sec-WebSocket-Key: {'A' * 22}==", *headers, "", "")
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall("\r\n".join(lines).encode())
        return int(client.recv(4096).split()[1])


def test_it_listens_on_the_loopback_only(hydra, port):
    sockets = psutil.Process(hydra.request("ping")["pid"]).net_connections("inet")
    assert [tuple(each.laddr) for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", port)]


def test_only_the_exact_token_gets_in_and_it_is_never_logged(hydra, port):
    token, host = hydra.state.token.read_text(), f"Host: 127.0.0.1:{port}"
    assert status_of(port, host, f"Authorization: Bearer {token}") == 101
    assert status_of(port, host) == 401
    assert status_of(port, host, path=f"/?token={token}") == 401
    for wrong in ("Bearer", f"Bearer {token[:-1]}", f"Bearer {token}0", f"Basic {token}", token, "Bearer é"):
        assert status_of(port, host, f"Authorization: {wrong}") == 401
    assert status_of(port, host, "Authorization: Bearer x", f"Authorization: Bearer {token}") == 401
    assert hydra.state.token.stat().st_mode & 0o777 == 0o600
    assert token[:-1] not in hydra.log() + str(hydra.events()) + str(hydra.request("health"))


def test_foreign_origin_or_host_is_refused_even_with_the_token(hydra, port):
    bearer, host = f"Authorization: Bearer {hydra.state.token.read_text()}", f"Host: 127.0.0.1:{port}"
    assert status_of(port, bearer, host, f"Origin: http://127.0.0.1:{port}") == 101
    assert status_of(port, bearer, f"Host: localhost:{port}") == 101
    for origin in ("https://site.example", "null", f"http://127.0.0.1:{port + 1}"):
        assert status_of(port, bearer, host, f"Origin: {origin}") == 403
    for name in ("site.example", "localhost.site.example", "127.0.0.1.site.example"):
        assert status_of(port, bearer, f"Host: {name}:{port}") == 403
    assert status_of(port, bearer) == 403


def test_silent_and_garbled_clients_disturb_nothing(hydra, port):
    with (
        socket.create_connection(("127.0.0.1", port)),
        socket.create_connection(("127.0.0.1", port)) as noisy,
    ):
        noisy.sendall(b"\x16\x03\x01 not http\r\n\r\n")
        noisy.recv(4096)
        assert status_of(port, f"Host: 127.0.0.1:{port}") == 401


def test_port_and_token_are_kept_across_restarts(hydra, port):
    token = hydra.state.token.read_text()
    hydra.kill_daemon()
    assert hydra.up()["wsUrl"] == f"ws://127.0.0.1:{port}"
    assert hydra.state.token.read_text() == token


def test_last_port_is_given_up_when_taken_but_a_chosen_one_is_an_error(hydra, port):
    hydra.cli("down")
    with socket.create_server(("127.0.0.1", port)):
        refused = hydra.cli("up", env={"HYDRA_WS_PORT": str(port)}, code=1)
        assert "Set another HYDRA_WS_PORT" in refused.stderr
        assert hydra.up()["wsUrl"] != f"ws://127.0.0.1:{port}"
