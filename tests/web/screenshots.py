"""Pictures of the page with scripted agents: `cd tests && python -m web.screenshots FOLDER`.

Each view is taken in light, in dark and at phone width. `make screenshot` puts two of them into docs/.
"""

import shlex
import sys
from pathlib import Path

from playwright.sync_api import expect

from hydra_daemon.demo.daemon import scripted_profile
from support.hydra import Hydra, eventually
from support.repository import commit, make_repository
from tasks.backlog import Backlog
from web.browsing import DESKTOP, PHONE, asking, choice_of, chromium, define_agents, fill, open_form

FLAKY = """case $HYDRA_LIFE in
0|2) echo "listening on :3000"; sleep 1; echo "Error: connection pool exhausted" >&2; exit 1 ;;
1) kill -9 $$ ;; esac
printf '%b\\n' "listening on :3000" "GET /cart \\e[32m200\\e[m 12ms" "POST /checkout \\e[32m201\\e[m 48ms" \\
  "GET /orders \\e[33m404\\e[m 9ms"
exec sleep 1000"""
TAX = choice_of("Which rate applies to digital goods?", "The buyer's region", "The seller's region")
CAST = {
    "checkout-tax": (
        asking("PermissionRequest", tool_name="AskUserQuestion", tool_input={"questions": [TAX]}),
        "> Add regional tax to checkout|Read checkout/cart.py|Edited checkout/tax.py (\\e[32m+48\\e[m -6)",
    ),
    "flaky-tests": (
        "tool Bash",
        "> Find why test_refund is flaky|Read tests/test_refund.py|It reads the clock twice."
        "|Edited refund.py (\\e[32m+3\\e[m \\e[31m-5\\e[m)|\\e[1mRun:\\e[m pytest -k refund --count 200",
    ),
}
TASKS = {
    "rows": ("Give the report as rows", "", "teal"),
    "csv": ("Export rows as CSV", "rows", "blue"),
    "json": ("Export rows as JSON", "rows", "blue"),
    "sheet": ("Export as a spreadsheet", "rows", "blue"),
    "flag": ("Add --format to the command", "csv json sheet", "purple"),
    "dates": ("Fix the parsing of dates", "", "orange"),
    "zones": ("Show times in the user's zone", "dates", "orange"),
    "manual": ("Document the formats", "zones json", None),
}
LIMITER = """def allow(key, now):
    count = store.get(key, now // 60)
    store.set(key, now // 60, count + 1)
    return count < LIMIT
"""
BUILDER = r"""case $1 in
implementing) sed -i -e '3d' -e 's/store.get/store.increment/' -e 's/</<=/' limiter.py
  echo 'Made it **one** step.' ;;
reviewing) echo 'Sound. `increment` is atomic, and a burst of 50 is refused at the limit.' ;;
*) printf '%s\n' 'The count is now raised in **one step**:' '' '```python' \
  'store.increment(key, now // 60)' '```' '' '- The limit is unchanged.' \
  '- Not tried against a cluster.' ;; esac"""


def set_the_scene(hydra):
    define_agents(hydra)
    shop = hydra.work = make_repository(hydra.work / "shop")
    commit(shop, {"limiter.py": LIMITER, "Makefile": "test:\n\ttest ! -e broken && echo 12 passed\n"})
    for name, (script, screen) in CAST.items():
        show = shlex.join(["printf", "%b\\n", *screen.split("|")])
        hydra.spawn(name, agent="standin", args=[f"{show}; start; turn; {script}; sit"])
    hydra.bash("dev-server", FLAKY)

    backlog = Backlog(hydra)
    backlog.script(json="gate never", zones="gate never", sheet="touch broken")
    settings = {"check": "make test", "rounds": 1, "description": "Users want their reports elsewhere."}
    backlog.add("night", title="Export", **settings)
    for name, (title, after, colour) in TASKS.items():
        backlog.add(name, title=title, parent="night", after=after.split(), colour=colour)
    backlog.start()

    (script := hydra.root / "builder").write_text(BUILDER)
    hydra.profiles(scripted_profile(0.1, "mender", script))
    run = {"name": "limiter", "agent": "mender", "worktree": True, "cwd": str(shop), "check": "make test"}
    run_id = hydra.request("start-run", protocol="build", topic="Make the rate limiter atomic", **run)[
        "runId"
    ]
    eventually(lambda: hydra.request("runs", runId=run_id)["outcome"])
    for name, status in {"csv": "done", "sheet": "stuck", "json": "running", "zones": "running"}.items():
        backlog.until(name, status)
    hydra.until("dev-server", life=3)
    return run_id


def take_pictures(page, folder, views):
    for look, (scheme, size) in {
        "": ("light", DESKTOP),
        "-dark": ("dark", DESKTOP),
        "-phone": ("light", PHONE),
    }.items():
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        page.reload()
        for name, (address, selector) in views.items():
            page.evaluate("(address) => location.hash = address", address)
            expect(page.locator(selector).last).to_be_attached()
            page.wait_for_timeout(700)  # for what is fetched second, such as screens
            page.screenshot(path=folder / f"{name}{look}.png")
        open_form(page, "New run")
        fill(page, {"Protocol": "build"})
        page.screenshot(path=folder / f"new-run{look}.png")


if __name__ == "__main__":
    with Hydra() as hydra, chromium() as browser:
        hydra.quiet = True
        run_id = set_the_scene(hydra)
        page = browser.new_page(viewport=DESKTOP, device_scale_factor=1.5)
        page.on("pageerror", lambda error: print(error.stack, file=sys.stderr))
        page.goto(hydra.request("web")["url"])
        expect(page.locator(".connection")).to_have_text("Live")
        views = {
            "overview": ("#/", ".card"),
            "board": ("#/board/json", ".inspector .cast"),
            "tasks": ("#/board", ".legend-of-board"),
            "run": (f"#/run/{run_id}", ".diff"),
            "screen": (f"#/session/{hydra.session('checkout-tax')['sessionId']}", ".screen"),
            "list": ("#/list", "nav"),
        }
        take_pictures(page, Path(sys.argv[1]), views)
