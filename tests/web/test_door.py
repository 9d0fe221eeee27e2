"""What the port answers, and whom it lets in. No browser."""

import hmac
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import trio
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from hydra_daemon.store.store import Store
from hydra_daemon.web.logins import LINK_LIFETIME, LOGINS_KEPT, Logins


class Visitor:
    def __init__(self, hydra):
        link = hydra.request("web")
        self.port, self.code = link["port"], link["url"].partition("#login=")[2]

    def get(self, path, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            response.body = response.read()
            return response

    def log_in(self):
        return json.loads(self.get("/login", Authorization=f"Bearer {self.code}").body)

    def query(self, login):
        challenge = json.loads(self.get("/challenge", Authorization=f"Bearer {login['id']}").body)
        proof = hmac.new(login["key"].encode(), challenge.encode(), "sha256").hexdigest()
        return {"login": login["id"], "challenge": challenge, "proof": proof}

    def knock(self, query, origin=None):
        try:
            with connect(f"ws://127.0.0.1:{self.port}/?{urlencode(query)}", origin=origin, proxy=None):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code


@pytest.fixture
def visitor(hydra):
    return Visitor(hydra)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "hydra.db")) as store:
        yield store


def test_the_page_comes_with_a_strict_policy_and_nothing_else_is_served(visitor):
    policy = visitor.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    paths = ["/views/run.js", "/web.py", "/../web.py", "/views", "/%00"]
    assert [visitor.get(path).status for path in paths] == [200, 404, 404, 404, 404]


def test_a_foreign_host_or_origin_is_refused_and_spends_no_link(visitor):
    link = {"Authorization": f"Bearer {visitor.code}"}
    assert visitor.get("/", Host=f"example.com:{visitor.port}").status == 403
    assert visitor.get("/login", Origin="http://example.com", **link).status == 403
    login = visitor.log_in()
    assert visitor.knock(visitor.query(login), origin=f"http://127.0.0.1:{visitor.port + 1}") == 403
    assert visitor.knock(visitor.query(login), origin=f"http://127.0.0.1:{visitor.port}") == 101


def test_only_a_fresh_proof_made_with_the_key_opens_the_socket(visitor):
    login = visitor.log_in()
    query = visitor.query(login)
    assert [visitor.knock(query), visitor.knock(query)] == [101, 401]
    assert visitor.knock(visitor.query(login | {"key": "another"})) == 401
    assert visitor.knock(visitor.query(login) | {"proof": "é"}) == 401
    assert visitor.knock({}) == 401


def test_a_bad_local_port_is_refused(hydra):
    assert "--local-port" in hydra.cli("web", "--local-port", "70000", code=2).stderr


async def test_a_link_expires(store, autojump_clock):
    logins = Logins(store, port=1)
    prompt, late = logins.new_link_code(), logins.new_link_code()
    await trio.sleep(LINK_LIFETIME - 1)
    assert logins.log_in(prompt)
    await trio.sleep(2)
    assert logins.log_in(late) is None


async def test_a_login_outlasts_a_restart_but_not_a_change_of_port(store):
    logins = Logins(store, port=1)
    login = logins.log_in(logins.new_link_code())
    assert Logins(store, port=1).challenge(login.id)
    assert Logins(store, port=2).challenge(login.id) is None
    assert Logins(store, port=1).challenge(login.id) is None


async def test_only_the_latest_logins_are_kept(store):
    logins = Logins(store, port=1)
    made = [logins.log_in(logins.new_link_code()) for _ in range(LOGINS_KEPT + 1)]
    assert [bool(logins.challenge(login.id)) for login in made] == [False] + [True] * LOGINS_KEPT


async def test_a_login_that_is_in_use_is_the_last_to_be_dropped(store):
    logins = Logins(store, port=1)
    daily, idle, *_ = [logins.log_in(logins.new_link_code()) for _ in range(LOGINS_KEPT)]
    challenge = logins.challenge(daily.id)
    assert logins.verify(
        daily.id, challenge, hmac.new(daily.key.encode(), challenge.encode(), "sha256").hexdigest()
    )
    logins.log_in(logins.new_link_code())
    assert logins.challenge(daily.id) and not logins.challenge(idle.id)


def test_only_the_one_outside_address_is_accepted_and_only_while_it_is_set(hydra, visitor):
    own, box = f"127.0.0.1:{visitor.port}", "box.example.net"
    hydra.state.env_file.write_text("HYDRA_WEB_URL=https://Box.example.net:443/\n")
    answers = {
        (box, f"https://{box}"): 200,
        (own, f"https://{box}"): 200,
        (box, f"http://{box}"): 403,
        (box, f"https://{box}:8443"): 403,
        (box, f"http://{own}"): 403,
        (f"evil.{box}", f"https://evil.{box}"): 403,
        (f"{box}:8443", f"https://{box}"): 403,
    }
    assert {each: visitor.get("/", Host=each[0], Origin=each[1]).status for each in answers} == answers
    assert f"https://{box}/#login=" in hydra.cli("web", "--no-open").stderr
    hydra.state.env_file.unlink()
    assert [visitor.get("/", Host=host, Origin=f"https://{box}").status for host in (box, own)] == [403, 403]
    assert visitor.get("/", Host=own, Origin="").status == 403


@pytest.mark.parametrize(
    "address", ["http://box.example.net", "box.example.net", "https://box.example.net/hydra"]
)
def test_an_outside_address_must_be_https_and_have_no_path(hydra, address):
    refusal = hydra.cli("web", env={"HYDRA_WEB_URL": address}, code=1).stderr
    assert "HYDRA_WEB_URL" in refusal and "https address with no path" in refusal
