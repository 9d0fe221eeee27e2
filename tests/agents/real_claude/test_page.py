"""A day's work on the page, in real Chromium, with the real Claude Code."""

import re

import pytest
from playwright.sync_api import expect

from agents.real_claude.test_tasks import CHECK, backlog, repo, team
from support.mock_model import Held, ToolCall
from web.browsing import confirm, drag, field, fill, go_to, node, open_form, port, press, row, submit
from web.conftest import browser, visit

__all__ = ["backlog", "browser", "repo", "team", "visit"]

LONG = 180_000


@pytest.mark.timeout(600)
def test_three_tasks_are_drawn_and_started_a_question_answered_and_the_diff_read_and_landed(
    hydra, repo, team, model, visit
):
    team.turns = {
        ("rows", 1): team.add_module("rows"),
        ("csv", 1): [
            ToolCall("Bash", command="npm test"),
            *team.add_module("csv", "rows"),
        ],
    }
    page = go_to(visit(), "Board")
    page.locator(".canvas").dblclick(position={"x": 200, "y": 100})
    fill(page, {"Title": "Export", "Directory": str(repo), "Check command": CHECK})
    fill(page, {"Permission mode": "acceptEdits", "Unattended": "false"})
    drag(page, port(page, "Export", "parent"), (200, 400))
    fill(page, {"Title": "Rows"})
    drag(page, port(page, "Rows", "after"), (600, 500))
    fill(page, {"Title": "CSV"})
    node(page, "Export").click()
    press(page, "Save and start")

    expect(node(page, "CSV").locator(".badge")).to_have_text(["running", "needs input"], timeout=LONG)
    expect(page.locator(".inspector .asked")).to_contain_text("npm test")
    page.get_by_label("If you deny it").fill("This is Python.")
    press(page, "Deny")
    expect(page.locator(".node .badge")).to_have_text(["done", "to land", "done", "done"], timeout=LONG)
    assert "This is Python." in model.wait_for("This is Python.").text

    go_to(page, "Overview")
    expect(page.locator("main .heading")).to_contain_text(re.compile(r"All is well.*\$\d"))
    page.get_by_role("region", name="Ready to land").get_by_role("link").click()
    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".file .path")).to_have_text(
        ["part_csv.py", "part_rows.py", "test_csv.py", "test_rows.py"]
    )
    press(page, "Land")
    submit(page, "Land")
    assert (repo / "part_csv.py").read_text() == "NAME = 'csv'\n"


def test_its_screen_has_colours_its_answer_is_markdown_and_cleared_settings_are_its_own_again(
    hydra, spawn, model, visit
):
    model.otherwise = "It is **done**."
    spawn("The first job.", "--model", "sonnet", "--effort", "low")
    first = model.wait_for("The first job.").body
    page = visit()
    row(page, "agent").click()
    expect(page.locator(".screen span.bold", has_text="done")).to_be_visible()
    page.get_by_role("link", name="Thread").click()
    expect(page.locator(".message .markdown strong")).to_have_text("done")

    press(page, "Respawn")
    expect(field(page, "Prompt")).to_have_value("The first job.")
    fill(page, {"Effort": "", "Prompt": "The second job."})
    submit(page, "Respawn")
    second = model.wait_for("The second job.")
    assert "The first job." in second.text
    assert first["output_config"]["effort"] == "low" != second.body["output_config"]["effort"]

    press(page, "Respawn")
    fill(page, {"Model": "", "Prompt": "The third job."})
    press(page, "Respawn")
    expect(page.get_by_role("alert")).to_contain_text("A conversation keeps the “Model” that it has had")
    page.get_by_label("Drop it").check()
    submit(page, "Respawn")
    assert model.wait_for("The third job.").body["model"] != first["model"]


def test_a_stopped_task_whose_model_is_emptied_starts_only_in_a_new_conversation(backlog, team, model, visit):
    team.turns = {("a", 1): [held := Held()]}
    backlog.add("a", agent="claude", model="haiku", start=True)
    held.wait_until_asked()
    backlog.command("stop", "a")
    team.turns = {}
    page = go_to(visit(), "Board")
    node(page, "Make a").click()
    open_form(page, "Restart")
    fill(page, {"Model": "", "Hint": "Once more."})
    confirm(page, "Restart")
    expect(page.get_by_role("alert")).to_contain_text("A conversation keeps the “Model” that it has had")
    page.get_by_label("Drop it").check()
    submit(page, "Restart")
    assert "haiku" not in model.wait_for("Once more.").body["model"]
