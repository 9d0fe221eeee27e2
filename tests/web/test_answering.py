"""Questions and final answers on the page."""

import json

import pytest
from playwright.sync_api import expect

from support.hydra import lines
from web.browsing import Relay, asking, choice_of, press, row

CLICK_AS_IT_COMES_FIRST = """() => new MutationObserver((_, observer) => {
  if (document.querySelector('.asked')?.textContent !== 'two') return;
  observer.disconnect();
  document.querySelector('.question .primary').click();
}).observe(document.body, {childList: true, subtree: true})"""


def ask(hydra, *scripts, name="api"):
    hydra.spawn(name, agent="standin", args=[f"start; turn; {'; '.join(scripts)}; sit"])


def told(hydra, count=1):
    return [json.loads(line)["hookSpecificOutput"] for line in lines(hydra.work / "told", count)]


def test_a_question_stands_first_is_shown_as_it_is_and_is_answered_in_place(hydra, visit):
    hydra.bash("broken", "exit 1", restart="never")
    ask(hydra, r"ask_to_run 'rm **x** \u202e<b>'", "ask_to_run second")
    page = visit()
    expect(page.locator("main > section").first.locator("pre")).to_have_text("rm **x** <U+202E><b>")
    press(page, "Approve")
    expect(page.locator(".asked")).to_have_text("second")
    row(page, "api").click()
    expect(page.locator(".how")).to_contain_text("A message does not answer its question")
    page.get_by_label("If you deny it").fill("Not that.\n")
    page.reload()
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("only if you deny it")
    press(page, "Deny")
    assert [each["decision"] for each in told(hydra, 2)] == [
        {"behavior": "allow"},
        {"behavior": "deny", "message": "A person said no: Not that."},
    ]
    expect(page.locator(".question")).to_have_count(0)


@pytest.mark.parametrize("second", ["is open already", "comes later"])
def test_a_question_that_takes_anothers_place_cannot_be_answered_at_once(hydra, visit, second):
    ask(hydra, "ask_to_run one", name="one")
    hydra.until("one", lambda session: session["questions"])
    ask(hydra, "cue go", "ask_to_run two", name="two")
    page = visit()
    if second == "is open already":
        (hydra.work / "go").touch()
        expect(page.locator(".question .primary").nth(1)).to_be_enabled()
    page.evaluate(CLICK_AS_IT_COMES_FIRST)
    hydra.request("deny", questionId="one")
    expect(page.locator(".asked", has_text="one")).to_have_count(0)
    (hydra.work / "go").touch()
    press(page, "Deny")
    assert [each["decision"]["behavior"] for each in told(hydra, 2)] == ["deny", "deny"]


def test_a_late_answer_is_refused_in_sight(hydra, visit):
    ask(hydra, "ask_to_run ls")
    hydra.until("api", lambda session: session["questions"])
    expect((page := visit()).locator(".question")).to_be_visible()
    Relay(page, hold="questions", after=1).wait()
    hydra.request("deny", questionId="api")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("already answered")


def test_choices_take_options_that_look_like_numbers_several_at_once_and_free_text(hydra, visit):
    asked = [
        choice_of("How many?", "2", "1"),
        choice_of("Which?", "a, b", "c", multiple=True),
        choice_of("Why?", "x", "y"),
    ]
    ask(hydra, asking("PermissionRequest", tool_name="AskUserQuestion", tool_input={"questions": asked}))
    page = visit()
    for label in ("1", "c", "a, b", "x"):
        expect(page.get_by_role("button", name="Answer")).to_be_disabled()
        page.get_by_label(label, exact=True).check()
    page.get_by_label("Another answer").last.fill("3")
    press(page, "Answer")
    assert told(hydra)[0]["decision"]["updatedInput"]["answers"] == {
        "How many?": "1",
        "Which?": "a, b, c",
        "Why?": "3",
    }


@pytest.mark.parametrize("ticked", [["eu"], ["eu", "us"]])
def test_a_form_is_filled_in_and_a_bad_value_keeps_it_open(hydra, visit, ticked):
    fields = {
        "count": {"type": "integer"},
        "sure": {"type": "boolean"},
        "regions": {"type": "array", "items": {"enum": ["eu", "us"]}},
        "remark": {"type": "string"},
    }
    schema = {"properties": fields, "required": ["count"]}
    ask(hydra, asking("Elicitation", mcp_server_name="deploy", message="Where?", requested_schema=schema))
    page = visit()
    for label in ("no", *ticked):
        page.get_by_label(label, exact=True).check()
    page.get_by_role("textbox", name="count").fill("many")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_contain_text("integer")
    page.get_by_role("textbox", name="count").fill("3")
    press(page, "Answer")
    assert told(hydra)[0]["content"] == {"count": 3, "sure": False, "regions": ticked}


def test_the_thread_shows_a_final_answer_as_markdown(hydra, visit):
    said = {
        "id": "1",
        "content": [{"type": "text", "text": "All **done**."}],
        "stop_reason": "end_turn",
        "usage": {},
    }
    entry = {"type": "assistant", "timestamp": "2999-01-01T00:00:00.000Z", "message": said}
    ask(hydra, f"entry '{json.dumps(entry, separators=(',', ':'))}'", "finish")
    page = visit()
    row(page, "api").click()
    page.get_by_role("link", name="Thread").click()
    expect(page.locator(".message header")).to_contain_text("final answer")
    expect(page.locator(".message .markdown strong")).to_have_text("done")
