"""Chromium, a stand-in for `ssh -L`, and scripted sessions worth looking at."""

import json
import select
import shlex
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from itertools import count

from playwright.sync_api import expect, sync_playwright

from hydra_daemon.demo.daemon import scripted_profile
from support.hydra import PATIENCE, eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}

OUTSIDE_HOST = "box.hydra.test"

_NO_OTHER_HOSTS = (
    f"--host-resolver-rules=MAP {OUTSIDE_HOST} 127.0.0.1,"
    " MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
)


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


def asking(event, **payload):
    """For the stand-in: a question that waits for its answer, which is then in the file `told`."""
    return f"ask {event} {shlex.quote(json.dumps(payload)[1:-1])}"


def choice_of(text, *labels, multiple=False):
    return {"question": text, "options": [{"label": each} for each in labels], "multiSelect": multiple}


def row(page, name):
    return page.locator("a.row").filter(has=page.get_by_text(name, exact=True))


def field(page, label):
    """Of the open form, or else of the page."""
    scope = page.locator("body:not(:has(dialog)), dialog")
    return (
        scope.locator("label")
        .filter(has=page.get_by_text(label, exact=True))
        .locator("input, select, textarea")
    )


def fill(page, values):
    for label, value in values.items():
        control = field(page, label)
        is_select = control.evaluate("(element) => element.tagName") == "SELECT"
        control.select_option(value) if is_select else control.fill(value)


def open_form(page, button):
    press(page, button)
    expect(page.locator("dialog")).to_be_visible()


def confirm(page, button):
    page.locator("dialog").get_by_role("button", name=button, exact=True).click()


def submit(page, button):
    confirm(page, button)
    expect(page.locator("dialog")).to_have_count(0)


def go_to(page, view):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()
    return page


def node(page, title):
    return page.locator(".node").filter(has=page.get_by_text(title, exact=True))


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drag(page, start, end, *, drop=True):
    """Each end is an element or a point."""
    start, end = (each if isinstance(each, tuple) else middle_of(each) for each in (start, end))
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    if drop:
        page.mouse.up()


def port(page, title, kind):
    return node(page, title).locator(f"[data-link={kind}]")


def save(page):
    page.keyboard.press("Control+s")
    expect(page.locator(".tools .unsaved")).to_have_text("All saved")


def press(page, button):
    scope = page.locator("body:not(:has(dialog)), dialog")
    scope.get_by_role("button", name=button, exact=True).click()


class Relay:
    """Stands in a tab's WebSocket, and holds back one answer to a command, or loses it with the line."""

    def __init__(self, page, *, hold=None, lose=None, after=0, with_the_rest=False):
        self.caught, self.connections, self._page, self._is_released = [], 0, page, False
        seen = count()

        def is_caught(text):
            if self.caught:
                return with_the_rest and not self._is_released
            return json.loads(text).get("command", "") in (hold, lose) and next(seen) >= after

        def relay(tab):
            def from_daemon(text):
                if not is_caught(text):
                    return tab.send(text)
                self.caught.append((tab, text))
                return lose and tab.close()

            self.connections += 1
            tab.connect_to_server().on_message(from_daemon)

        expect(page.locator(".connection")).to_have_text("Live")
        page.route_web_socket(lambda url: True, relay)
        page.reload()

    def wait(self):
        eventually(lambda: self._page.title() and self.caught)  # Playwright relays only while it is called

    def release(self):
        self.wait()
        self._is_released = True
        for tab, text in self.caught:
            tab.send(text)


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
