"""Pictures of the page with scripted sessions: `cd tests && python -m web.screenshots FOLDER`.

`make screenshot` takes them, and makes the overview docs/web.png.
"""

import shlex
import sys
from pathlib import Path

from playwright.sync_api import expect

from hydra_daemon.demo.stage import give_cue
from support.hydra import Hydra
from web.browsing import DESKTOP, PHONE, ask_permission, chromium, define_agents, press, row

FLAKY = """case $HYDRA_LIFE in
0|2) echo "listening on :3000"; sleep 1; echo "Error: connection pool exhausted" >&2; exit 1 ;;
1) kill -9 $$ ;; esac
printf '%s\\n' "listening on :3000" "GET /cart 200 12ms" "POST /checkout 201 48ms" "GET /orders 200 9ms"
exec sleep 1000"""
BROKEN = """printf '%s\\n' "applying 0041_add_region" "applying 0042_split_names"
echo 'relation "customers" is locked' >&2; exit 1"""
CAST = [
    (
        ("checkout-tax", "shop", f"turn; {ask_permission('Bash')}"),
        "> Add regional tax to checkout|Edited checkout/tax.py (+48 -6)|Run: pytest tests/checkout"
        "|Do you want to proceed?|  1. Yes|  2. No",
    ),
    (
        ("flaky-tests", "shop", "turn; tool Bash"),
        "> Find why test_refund is flaky|Read tests/test_refund.py|It reads the clock twice."
        "|Edited refund.py (+3 -5)|Run: pytest -k refund --count 200",
    ),
    (
        ("pagination", "api", "turn; tool Edit"),
        "> Page /orders by cursor|Read routes/orders.py|Read db/queries.py|Editing db/queries.py",
    ),
    (
        ("changelog", "docs", "turn; finish"),
        "> Draft the notes for 2.4|Read 31 commits|Wrote CHANGELOG.md (+42)|Two changes break the API;"
        "|they are listed first.",
    ),
]
TURNS = [
    (
        "1. Blocking: limiter.py:41 reads and writes the count in two steps.\n2. Minor: no test of a burst.",
        True,
    ),
    ("The count is now raised in one step, and there is a test with 50 requests at once.", False),
]


def set_the_scene(hydra):
    def folder(name):
        (hydra.work / name).mkdir(exist_ok=True)
        return str(hydra.work / name)

    define_agents(hydra)
    for (name, project, script), screen in CAST:
        show = shlex.join(["printf", "%s\\n", *screen.split("|")])
        hydra.spawn(name, agent="standin", args=[f"{show}; start; {script}; sit"], cwd=folder(project))
    hydra.bash("dev-server", FLAKY, cwd=folder("shop"))
    hydra.bash("migrate", BROKEN, cwd=folder("api"), maxRestarts=2)
    hydra.spawn("rate-limits", agent="scripted", cwd=folder("api"))
    hydra.until("rate-limits", bridge="connected")
    hydra.request("deliver", session="rate-limits", message="Limit each key to 100 requests a minute.")
    hydra.request(
        "start-run", protocol="review", topic="The rate limiter", owner="rate-limits", agent="scripted"
    )
    for turn, (content, objects) in enumerate(TURNS, 1):
        give_cue(hydra.work / "api", turn, content, "request_changes" if objects else None)
    hydra.until("dev-server", life=3)
    hydra.until("migrate", state="failed")


def take_pictures(page, folder):
    def shoot(name, selector, text):
        expect(page.locator(selector).last).to_contain_text(text)
        page.screenshot(path=folder / f"{name}.png")

    expect(row(page, "The rate limiter")).to_contain_text("round 2")
    expect(page.locator(".card pre:empty")).to_have_count(0)
    shoot("overview", ".card pre", "scripted")
    page.emulate_media(color_scheme="dark")
    shoot("overview-dark", ".card pre", "scripted")
    row(page, "migrate").click()
    shoot("post-mortem-dark", ".evidence", "locked")
    page.emulate_media(color_scheme="light")
    row(page, "The rate limiter").click()
    shoot("run", ".message", "one step")
    row(page, "dev-server").click()
    shoot("screen", ".screen", "orders")
    press(page, "New session")
    shoot("spawn", "dialog", "Spawn")
    press(page, "Back")
    page.set_viewport_size(PHONE)
    page.get_by_role("link", name="All sessions").click()
    shoot("phone-list", "nav", "Active")
    row(page, "rate-limits").click()
    page.get_by_role("link", name="Thread").click()
    shoot("phone-thread", ".thread", "100 requests")


if __name__ == "__main__":
    with Hydra() as hydra, chromium() as browser:
        hydra.quiet = True
        set_the_scene(hydra)
        page = browser.new_page(viewport=DESKTOP | {"height": 830}, device_scale_factor=1.5)
        page.goto(hydra.request("web")["url"])
        take_pictures(page, Path(sys.argv[1]))
