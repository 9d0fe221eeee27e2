from urllib.parse import urlsplit

import pytest

from support.needs import missing
from tasks.backlog import Backlog
from web.browsing import CHROMIUM, DESKTOP, chromium, define_agents


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while it lives, Playwright keeps an asyncio loop running in this thread."""
    if not CHROMIUM:
        pytest.skip(missing("chromium", "chromium"))
    with chromium() as browser:
        yield browser


@pytest.fixture
def hydra(hydra):
    define_agents(hydra)
    return hydra


@pytest.fixture
def visit(browser, hydra):
    """Opens a tab, by default with a new link. No tab may throw, break its policy, or load from elsewhere."""
    permissions = ["clipboard-read", "clipboard-write"]
    # The certificate of the tests' own proxy is signed by nobody.
    context = browser.new_context(viewport=DESKTOP, permissions=permissions, ignore_https_errors=True)
    faults = []

    def visit(url=None):
        url = url or hydra.request("web")["url"]
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: _host(sent.url) == _host(page.url) or note_stray(sent))
        page.goto(url)
        return page

    def note_stray(request):
        if not request.is_navigation_request():
            faults.append(request.url)

    yield visit
    context.close()
    assert faults == []


@pytest.fixture
def backlog(hydra, repo):
    return Backlog(hydra)


def _host(url):
    return urlsplit(url).netloc
