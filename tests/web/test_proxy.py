"""The page behind nginx, over HTTPS, set up as docs/page.md prints it."""

import socket
import subprocess
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

from docs.reader import Reader
from support.hydra import eventually, lines
from support.needs import needs
from web.browsing import OUTSIDE_HOST, press

pytestmark = [needs("nginx", "nginx-light"), needs("openssl", "openssl")]

CONFIGURATION = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; {temporary}
  server {{ listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; {location} }}
}}"""
CERTIFICATE = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"


@pytest.fixture(params=["$http_host", "$host", "$proxy_host"])
def outside(hydra, request):
    """The proxy's address. Proxies differ in the Host that they pass on."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    address = f"https://{OUTSIDE_HOST}:{port}"
    with Reader(hydra, "page.md#reach-it-from-a-phone") as reader:
        settings, location = reader.take("HYDRA_WEB_URL"), reader.take("proxy_pass")
    # Tests run side by side, so each has ports of its own.
    own_port = str(hydra.request("web")["port"])
    settings = settings.replace("8800", own_port).replace("https://box.example.ts.net", address)
    hydra.state.env_file.write_text(settings)
    location = location.replace("8800", own_port).replace("$http_host", request.param)
    temporary = " ".join(
        f"{each}_temp_path tmp;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (hydra.root / "nginx.conf").write_text(CONFIGURATION.format(**locals()))
    subprocess.run(CERTIFICATE.split(), cwd=hydra.root, check=True, capture_output=True)

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(["nginx", "-p", hydra.root, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            eventually(listens)
            yield address
        finally:
            proxy.kill()


def test_a_question_is_answered_from_outside_and_the_login_outlasts_a_restart(hydra, visit, outside):
    session = hydra.spawn("api", agent="standin", args=["start; turn; ask_to_run ls; sit"])
    page = visit(hydra.json("web")["outsideUrl"])
    page.get_by_label("Remember this browser").check()
    hydra.kill_daemon()
    expect(page.locator(".connection")).to_have_text("Offline")
    pid = hydra.up()["pid"]
    expect(page.locator(".connection")).to_have_text("Live")

    press(visit(f"{outside}/#/session/{session['sessionId']}"), "Approve")

    assert '"allow"' in lines(hydra.work / "told", 1)[0]
    assert {each.laddr.ip for each in psutil.Process(pid).net_connections("tcp")} == {"127.0.0.1"}
