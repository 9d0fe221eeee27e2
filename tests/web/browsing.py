"""Chromium, a stand-in for `ssh -L`, and scripted sessions worth looking at."""

import select
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from playwright.sync_api import expect, sync_playwright

from hydra_daemon.demo.stage import scripted_profile
from support.hydra import PATIENCE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}

_NO_OTHER_HOSTS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", _NO_OTHER_HOSTS]
        with playwright.chromium.launch(executable_path=CHROMIUM, args=arguments) as browser:
            yield browser


def define_agents(hydra):
    """`scripted` takes turns on cue. `standin` runs its argument, and reports to Claude Code's hooks."""
    hydra.profiles(scripted_profile(absence=1))
    hydra.profiles('[agents.claude]\nstart = ["false"]')  # the forms' default must never start the real one
    hydra.define_standin()


def ask_permission(tool):
    return f"""hook PermissionRequest '"tool_name":"{tool}"'; status waiting"""


def row(page, name):
    return page.locator("nav a").filter(has=page.get_by_text(name, exact=True))


def press(page, button):
    scope = page.locator("dialog") if page.locator("dialog").count() else page
    scope.get_by_role("button", name=button, exact=True).click()


class Tunnel(socketserver.ThreadingTCPServer):
    """Forwards another loopback port to the daemon's, byte for byte, as `ssh -L` does."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.sent = b""
        self._target = target
        self._hangs = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def hang(self):
        """The connections that are open stay open, and carry nothing more."""
        self._hangs += 1

    def finish_request(self, near, _):
        hangs = self._hangs
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                if source is near:
                    self.sent += data
                if hangs == self._hangs:
                    (far if source is near else near).sendall(data)
