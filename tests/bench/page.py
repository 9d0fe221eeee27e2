"""The board of 500 tasks in Chromium, which draws without a GPU here."""

import random
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import quantiles

from playwright.sync_api import Page, expect

from bench.measures import Row, timed
from support.hydra import Hydra
from web.browsing import DESKTOP, chromium, field, middle_of, node

_TASKS = 500
_STEPS = 120
_FRAME = 1000 / 60
_WATCH_FRAMES = """() => { const frames = window.frames_ = [];
  const note = (time) => { frames.push(time); if (window.frames_ === frames) requestAnimationFrame(note) };
  requestAnimationFrame(note) }"""


def board(_: Path) -> Iterator[Row]:
    with Hydra() as hydra, chromium() as browser:
        hydra.quiet = True
        hydra.request("save-board", create=list(_tasks(str(hydra.work))))
        page = browser.new_page(viewport=DESKTOP)
        page.goto(hydra.request("web")["url"])
        expect(page.locator("main")).to_be_visible()

        def open_it() -> None:
            page.keyboard.press("b")
            page.wait_for_function(f"() => document.querySelectorAll('.node').length === {_TASKS}")

        yield Row("opening a board of 500", timed(open_it) * 1000, "ms", 1000, "1 s", 1000)
        for view in ("all in view", "at full size"):
            for name, work in _gestures(page).items():
                frame = _slow_frame(page, work)
                yield Row(
                    f"a frame while {name}, {view} (p95)", frame, "ms", 2.05 * _FRAME, "two frames", _FRAME
                )
            page.locator(".canvas").focus()
            while page.locator(".node").first.bounding_box()["width"] < 200:
                page.keyboard.press("+")


def _tasks(cwd: str) -> Iterator[dict[str, object]]:
    """Groups of fifty, in which each task comes after two others."""
    chance = random.Random(1)
    for number in range(_TASKS):
        group, task = number - number % 50, {"name": f"t{number}", "title": f"T{number}"}
        earlier = chance.sample(range(group + 1, number), 2) if number > group + 2 else []
        yield task | (
            {"parent": f"t{group}", "after": [f"t{each}" for each in earlier]}
            if number != group
            else {"cwd": cwd}
        )


def _gestures(page: Page) -> dict[str, Callable[[], None]]:
    page.evaluate("() => location.hash = '#/board'")
    expect(page.locator(".legend-of-board")).to_be_visible()
    page.evaluate("() => location.hash = '#/board/t260'")
    expect(field(page, "Title")).to_have_value("T260")

    def to_and_fro(x: float, y: float, button: str) -> None:
        page.mouse.move(x, y)
        page.mouse.down(button=button)
        page.mouse.move(450, 400, steps=_STEPS // 2)
        page.mouse.move(x, y, steps=_STEPS // 2)
        page.mouse.up(button=button)

    def out_and_in() -> None:
        page.mouse.move(450, 400)
        page.keyboard.down("Control")
        for step in range(_STEPS):
            page.mouse.wheel(0, 2 if step < _STEPS // 2 else -2)
        page.keyboard.up("Control")

    return {
        "zooming": out_and_in,
        "panning": lambda: to_and_fro(200, 200, "middle"),
        "moving a task": lambda: to_and_fro(*middle_of(node(page, "T260")), "left"),
        "typing": lambda: field(page, "Description").press_sequentially("x" * _STEPS, delay=30),
    }


def _slow_frame(page: Page, work: Callable[[], None]) -> float:
    page.evaluate(_WATCH_FRAMES)
    work()
    return quantiles((b - a for a, b in pairwise(page.evaluate("() => frames_"))), n=20)[-1]
