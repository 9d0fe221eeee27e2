"""Runs on the page: from the form to the landing."""

import re
from datetime import datetime, timedelta

from playwright.sync_api import expect

from hydra_daemon.demo.daemon import give_cue, scripted_profile
from support.hydra import eventually
from support.repository import branches, commit
from web.browsing import confirm, field, fill, go_to, open_form, press, row, submit

BUILDER = r"""case $1 in
implementing) if grep -q '<<<<' README; then echo both > README; else echo second > README; fi; echo Done. ;;
reviewing) echo 'It is **sound**.' ;;
*) printf '%s\n' 'One `line` changed:' '```' "$(printf 'wide%.0s' {1..200})" '```' ;; esac"""


def built(hydra, **params):
    (script := hydra.root / "builder").write_text(BUILDER)
    hydra.profiles(scripted_profile(0.1, "builder", script))
    settings = {"agent": "builder", "cwd": str(hydra.work), "worktree": True, "check": "echo 12 passed"}
    run_id = hydra.request("start-run", protocol="build", topic="Mend it", **settings | params)["runId"]
    eventually(lambda: hydra.request("runs", runId=run_id)["outcome"])
    return run_id


def critique(hydra, topic):
    hydra.request("start-run", protocol="critique", topic=topic, agent="scripted", cwd=str(hydra.work))


def test_a_run_is_started_and_followed_to_its_end(hydra, visit):
    hydra.spawn("author", agent="scripted")
    hydra.until("author", bridge="connected")
    page = visit()
    expect(row(page, "author")).to_be_visible()
    open_form(page, "New run")
    page.get_by_label("Topic").fill("The parser")
    field(page, "Owner").select_option(label="author")
    page.get_by_label("Agent for the critic").select_option("scripted")
    page.get_by_label("Rounds").fill("2")
    page.get_by_label("Check command").fill("echo 12 passed")
    press(page, "Start")
    expect(page.locator(".heading .facts")).to_contain_text("round 1 of 2")

    give_cue(hydra.work, 1, "Off by one.", "request_changes")
    expect(page.locator(".steps > *")).to_have_text(["critic: request changes", "owner turn"])
    give_cue(hydra.work, 2, "Mended.")
    give_cue(hydra.work, 3, "Sound.", "approve")
    give_cue(hydra.work, 4, "One bug fewer.")

    expect(page.locator(".heading .title .badge")).to_have_text("complete")
    expect(page.locator(".message p")).to_have_text(["Off by one.", "Mended.", "Sound.", "One bug fewer."])
    expect(page.locator(".message pre").last).to_contain_text("12 passed")
    page.locator(".cast a", has_text="author").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("author")


def test_a_run_is_cancelled(hydra, visit):
    hydra.request("start-run", protocol="critique", topic="The parser", agent="scripted", cwd=str(hydra.work))
    page = visit()
    row(page, "The parser").click()
    press(page, "Cancel run")
    confirm(page, "Cancel run")
    expect(page.locator(".callout")).to_contain_text("cancelled on request")
    assert hydra.request("list") == []


def test_the_form_has_all_that_a_night_alone_needs(hydra, repo, visit):
    page = visit()
    open_form(page, "New run")
    fill(page, {"Topic": "Export", "Protocol": "solo", "Agent for the builder": "standin", "Name": "night"})
    fill(
        page, {"Directory": str(repo), "Model": "large", "Permission mode": "acceptEdits", "Deadline": "8 h"}
    )
    fill(page, {"Only these tools": "Read,Edit", "Allowed tools": "Edit", "Budget in dollars": "40"})
    page.get_by_label("Unattended").check()
    page.get_by_label("git worktree").check()
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", sent.append))
    page.reload()
    open_form(page, "New run")
    submit(page, "Start")
    session = hydra.until("night-builder")
    wanted = {"model": "large", "permissionMode": "acceptEdits", "unattended": True, "tools": ["Read,Edit"]}
    assert wanted.items() <= session["settings"].items() and session["branch"] == "hydra/night"
    assert any('"deadline":"8 h"' in each and '"maxCost":40' in each for each in sent)


def test_a_run_opens_on_its_result_and_is_landed_from_there(hydra, repo, visit):
    built(hydra)
    page = visit()
    page.get_by_role("region", name="Ready to land").get_by_role("link").click()
    result = page.get_by_role("region", name="Result")
    expect(result.locator("h3")).to_have_text(
        ["Summary", "The critic's last words", "Check", "1 file changed"]
    )
    expect(result.locator("strong")).to_have_text("sound")
    expect(result.locator(".lines > div > div")).to_have_text([re.compile("@@"), "-first", "+second"])
    expect(result.locator(".callout")).to_be_in_viewport()
    overflows = (
        "(box) => [box.scrollWidth > box.clientWidth, getComputedStyle(box).fontFamily.includes('monospace')]"
    )
    assert result.locator(".markdown pre").evaluate(overflows) == [True, True]
    assert page.locator("main").evaluate(overflows) == [False, False]

    press(page, "Land")
    submit(page, "Land")

    expect(page.get_by_role("note")).to_contain_text("Landed build on main")
    expect(result.locator(".next button")).to_have_text(["Remove"])
    assert (repo / "README").read_text() == "second\n" and branches(repo) == ["main"]
    press(page, "Remove")
    expect(page.locator("dialog")).to_contain_text(re.compile(r"builder-\w+, critic-\w+"))
    submit(page, "Remove")
    expect(row(page, "Mend it")).to_have_count(0)


def test_a_refused_landing_needs_a_person_and_the_run_is_continued(hydra, repo, visit):
    built(hydra)
    commit(repo, {"README": "mine\n"})
    page = visit()
    row(page, "Mend it").click()
    press(page, "Land")
    confirm(page, "Land")
    expect(page.locator("dialog .problem")).to_contain_text("README")
    submit(page, "Back")
    expect(page).to_have_title("(1) Hydra")
    open_form(page, "Continue")
    fill(page, {"Hint": "Keep both."})
    submit(page, "Continue")
    expect(page.locator(".lines .added")).to_have_text(["+both"])
    press(page, "Land")
    submit(page, "Land")
    assert (repo / "README").read_text() == "both\n"


def test_an_unresolved_run_is_never_all_is_well_however_old_and_lands_only_by_force(hydra, repo, visit):
    built(hydra, check="false")
    page = visit()
    expect(row(page, "Mend it")).to_contain_text("unresolved")
    page.evaluate("async () => { (await import('./state.js')).state.since = '2999-01-01' }")
    page.evaluate("async () => (await import('./feed.js')).refresh()")
    expect(page.locator(".entry .why")).to_have_count(0)  # the report no longer has it
    expect(page.get_by_role("heading", level=1)).to_have_text("1 thing needs you")
    row(page, "Mend it").click()
    press(page, "Land")
    confirm(page, "Land")
    expect(page.get_by_role("alert")).to_contain_text(
        "not complete. To land it as it is, tick “Do it anyway”."
    )


def test_a_run_is_found_by_its_id_branch_or_outcome_and_has_its_date(hydra, repo, visit):
    run_id = built(hydra, name="export")
    critique(hydra, "Another")
    page = visit()
    page.clock.set_system_time(datetime.now() + timedelta(days=3))
    for text in (run_id, "hydra/export complete"):
        page.get_by_label("Filter").fill(text)
        expect(page.locator("nav a[href*=run] .name")).to_have_text(["Mend it"])
    expect(row(page, "Mend it")).to_contain_text(re.compile(r"[A-Z][a-z]{2} \d+"))


def test_a_slow_set_up_is_listed_and_its_failure_shown(hydra, repo, visit):
    page = visit()
    open_form(page, "New run")
    page.get_by_label("git worktree").check()
    setup = f"until test -e {hydra.root}/go; do sleep 0.05; done; echo no such package; exit 1"
    fill(
        page,
        {"Topic": "Slow", "Protocol": "solo", "Agent for the builder": "scripted", "Directory": str(repo)},
    )
    fill(page, {"Setup command": setup})
    submit(page, "Start")
    expect(page.get_by_role("button", name="Cancel run")).to_be_visible()
    go_to(page, "Overview").reload()
    expect(row(page, "Slow")).to_contain_text("setting up")
    (hydra.root / "go").touch()
    expect(page.get_by_role("region", name="Needs you")).to_contain_text("no such package")


def test_on_a_phone_the_heading_scrolls_away_and_the_run_is_followed_to_its_result(hydra, visit):
    hydra.request(
        "start-run", protocol="review", topic="A long topic. " * 16, agent="scripted", cwd=str(hydra.work)
    )
    page = visit()
    page.set_viewport_size({"width": 390, "height": 700})
    go_to(page, "Sessions").locator("nav a[href*=run]").click()
    expect(page.get_by_text("Waiting for the critic.")).to_be_in_viewport()
    give_cue(hydra.work, 1, "- A flaw.\n" * 60, "request_changes")
    expect(page.locator(".message li")).to_have_count(60)
    expect(page.get_by_text("Waiting for the owner.")).to_be_in_viewport()
    expect(page.get_by_role("heading", level=1)).not_to_be_in_viewport()

    page.get_by_label("Message").fill("And the lexer.")
    press(page, "Send")
    eventually(lambda: "And the lexer." in hydra.request("runs")[0]["topic"])
    page.get_by_label("Message").fill("Half a thought")
    hydra.request("cancel-run", runId="review")
    expect(page.locator(".callout")).to_be_in_viewport()
    expect(page.get_by_label("Message")).to_have_value("Half a thought")


def test_markdown_makes_no_html_loads_nothing_and_can_be_read_as_written(hydra, visit):
    text = "# Title\n<script>x</script> ![pixel](https://example.org/p.png) [run](javascript:alert(1))"
    text += "\n\n|a|\n|-|\n|1|lost|"
    critique(hydra, "The parser")
    give_cue(hydra.work, 1, text, "approve")
    page = visit()
    row(page, "The parser").click()
    turn = page.locator(".transcript .markdown")
    expect(turn.locator("td")).to_have_text(["1"])
    expect(turn.locator("p")).to_have_text("<script>x</script> pixel [run](javascript:alert(1))")
    assert turn.locator("a").get_attribute("href") == "https://example.org/p.png"
    turn.get_by_role("button", name="As written").click()
    expect(turn.locator("p")).to_have_text(text)
