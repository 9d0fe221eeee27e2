"""Who may use the page.

A browser trades a one-time link for a key. The key is never sent again: each connection signs a fresh
challenge with it. So whatever takes the port while the daemon is down learns nothing from a tab that
keeps trying to reconnect. There is no cookie, since a cookie goes to every port of the host.
"""

import hmac
import secrets
from contextlib import suppress

import msgspec
import trio

from hydra_daemon.store.database import StoreError, dump, load, to_blob
from hydra_daemon.store.store import Store

LINK_LIFETIME = 600.0
LOGINS_KEPT = 50

_CHALLENGE_LIFETIME = 60.0
_MOST_OUTSTANDING = 256


class Login(msgspec.Struct, frozen=True):
    id: str
    key: str


class _StoredLogins(msgspec.Struct):
    port: int
    logins: list[Login]
    version: int = 1


class _OneTimeCodes:
    """Random codes, each of which can be spent once, within `lifetime` seconds."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._deadlines: dict[str, float] = {}

    def issue(self) -> str:
        if len(self._deadlines) >= _MOST_OUTSTANDING:
            del self._deadlines[next(iter(self._deadlines))]
        code = secrets.token_urlsafe(24)
        self._deadlines[code] = trio.current_time() + self._lifetime
        return code

    def spend(self, code: str) -> bool:
        deadline = self._deadlines.pop(code, None)
        return deadline is not None and trio.current_time() < deadline


class Logins:
    """The browsers that are logged in, with the links and challenges that are outstanding."""

    def __init__(self, store: Store, port: int) -> None:
        self._store = store
        self._port = port
        self._links = _OneTimeCodes(LINK_LIFETIME)
        self._challenges = _OneTimeCodes(_CHALLENGE_LIFETIME)
        remembered = store.remembered("web_logins")
        stored = load(remembered, _StoredLogins) if remembered else _StoredLogins(port, [])
        self._logins = stored.logins
        # After a change of port, old tabs may talk to another program, which could pass our challenges on.
        if stored.port != port:
            self._logins = []
            with suppress(StoreError):
                self._save([])

    def new_link_code(self) -> str:
        return self._links.issue()

    def log_in(self, code: str) -> Login | None:
        """Trades a link's code for a new login. Returns None if the code is unknown, used or expired."""
        if not self._links.spend(code):
            return None
        login = Login(secrets.token_hex(16), secrets.token_hex(32))
        self._save([*self._logins, login][-LOGINS_KEPT:])
        return login

    def challenge(self, login_id: str) -> str | None:
        """Returns a new challenge to sign, or None if there is no such login."""
        return self._challenges.issue() if self._find(login_id) else None

    def verify(self, login_id: str, challenge: str, proof: str) -> bool:
        """Spends the challenge, and returns whether `proof` is its HMAC under the login's key."""
        login = self._find(login_id)
        if login is None or not self._challenges.spend(challenge):
            return False
        expected = hmac.new(login.key.encode(), challenge.encode(), "sha256").hexdigest()
        if is_proven := hmac.compare_digest(to_blob(proof), expected.encode()):
            # The login moves to the end, so that a browser in daily use is the last to be dropped.
            with suppress(StoreError):
                self._save([*(each for each in self._logins if each != login), login])
        return is_proven

    def log_out_all(self) -> None:
        self._links = _OneTimeCodes(LINK_LIFETIME)
        self._save([])

    def _find(self, login_id: str) -> Login | None:
        return next((login for login in self._logins if login.id == login_id), None)

    def _save(self, logins: list[Login]) -> None:
        self._store.remember("web_logins", dump(_StoredLogins(self._port, logins)))
        self._logins = logins
