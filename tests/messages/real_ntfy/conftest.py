"""A real ntfy server on loopback, with one user and no access for anybody else. Run with `make test-ntfy`."""

import json
import os
import re
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest

from support.hydra import eventually


class Server:
    """The test is also the phone."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url, self.process = f"http://{self.address}/agents", None
        self._config = folder / "server.yml"
        settings = {"listen-http": self.address, "auth-default-access": "deny-all"}
        settings |= {"cache-file": str(folder / "cache.db"), "auth-file": str(folder / "auth.db")}
        self._config.write_text(json.dumps(settings | {"visitor-request-limit-exempt-hosts": "127.0.0.1"}))
        self.start()
        self.administer("user", "add", "hydra")
        self.administer("access", "hydra", "agents*", "read-write")
        self.token = re.search(r"tk_\w+", self.administer("token", "add", "hydra"))[0]
        self.login = {"Authorization": f"Bearer {self.token}"}

    def administer(self, command, *words):
        program = [os.environ["TEST_NTFY"], command, "--config", self._config, *words]
        done = subprocess.run(program, env={"NTFY_PASSWORD": "made-up"}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def start(self):
        self.process = subprocess.Popen([os.environ["TEST_NTFY"], "serve", "--config", self._config], env={})

        def answers():
            with suppress(httpx.HTTPError):
                return httpx.get(f"http://{self.address}/v1/health", trust_env=False).is_success
            return False

        eventually(answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def on_the_phone(self):
        listing = httpx.get(f"{self.url}/json?poll=1&since=all", headers=self.login, trust_env=False)
        shown = {}
        for event in map(json.loads, listing.raise_for_status().text.splitlines()):
            shown[event["sequence_id"]] = event
        return [each for each in shown.values() if each["event"] == "message"]

    def shows(self, count=1):
        eventually(lambda: len(self.on_the_phone()) == count, self.on_the_phone)
        return self.on_the_phone()

    def tap(self, message, label, **instead):
        button = next(each for each in message["actions"] if each["label"] == label) | instead
        httpx.post(
            button["url"], content=button["body"], headers=button["headers"], trust_env=False
        ).raise_for_status()


@pytest.fixture
def ntfy(hydra, tmp_path):
    server = Server(tmp_path)
    hydra.env |= {"HYDRA_NTFY": server.url, "HYDRA_NTFY_TOKEN": server.token}
    yield server
    server.stop()
