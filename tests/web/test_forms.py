"""Starting, respawning and removing sessions from the page."""

import pytest
from playwright.sync_api import expect

from support.hydra import alive, eventually
from support.repository import branches, commit, make_repository, write
from web.browsing import confirm, field, fill, go_to, open_form, press, row, submit

SLOW = "until [[ -e {0}/go ]]; do sleep 0.05; done; echo no such package; test -e {0}/sound"


def test_a_refused_spawn_keeps_the_form_and_a_mended_one_starts(hydra, visit):
    hydra.profiles(
        "[agents.echo]\nstart = ['bash', '-c', 'echo $0 $1 $PWD; sleep 999', '{prompt}', '{model}']"
    )
    page = visit()
    open_form(page, "New session")
    fill(page, {"Prompt": "Mend it", "Name": "new", "Model": "small", "Directory": "/nowhere"})
    field(page, "Agent").select_option("echo")
    press(page, "Spawn")
    expect(page.get_by_role("alert")).to_contain_text(
        "/nowhere does not exist, or cannot be entered. Check “Directory”."
    )

    page.get_by_label("Directory").fill(str(hydra.work))
    press(page, "Spawn")

    expect(page.get_by_role("heading", level=1)).to_have_text("new")
    expect(page.get_by_label("Screen")).to_contain_text(f"Mend it small {hydra.work}")


def test_a_session_can_be_spawned_in_a_worktree(hydra, visit):
    make_repository(hydra.work)
    page = visit()
    open_form(page, "New session")
    page.get_by_label("Directory").fill(str(hydra.work))
    field(page, "Agent").select_option("scripted")
    page.get_by_label("git worktree").check()
    page.get_by_label("Setup command").fill("touch prepared")
    press(page, "Spawn")
    expect(page.get_by_label("Screen")).to_contain_text("A scripted agent")
    assert (hydra.work / hydra.session("scripted-1")["worktree"] / "prepared").exists()
    assert not (hydra.work / "prepared").exists()


def test_stop_asks_first(hydra, visit):
    pid = hydra.agent("it")["pid"]
    page = visit()
    row(page, "it").click()
    press(page, "Stop")
    press(page, "Back")
    expect(page.locator("dialog")).to_have_count(0)
    assert hydra.session("it")["state"] == "running"
    press(page, "Stop")
    confirm(page, "Stop")
    expect(page.locator(".heading .badge")).to_have_text("stopped")
    assert not alive(pid)


def test_respawn_takes_new_settings_and_keeps_or_drops_the_conversation(hydra, visit):
    first = hydra.agent("it", "{model}", model="small")["conversationId"]
    page = visit()
    row(page, "it").click()

    press(page, "Respawn")
    page.get_by_label("Model").fill("large")
    press(page, "Respawn")
    expect(page.locator("dialog")).to_have_count(0)
    assert hydra.until("it", life=1, bridge="connected")["conversationId"] == first

    press(page, "Respawn")
    page.get_by_label("Drop it").check()
    press(page, "Respawn")
    assert hydra.until("it", life=2, bridge="connected")["conversationId"] != first
    assert [entry["argv"] for entry in hydra.agent_log("it")] == [["small"], ["large"], ["large"]]


def test_a_directory_is_taken_as_people_type_it(hydra, visit):
    (hydra.home / "proj").mkdir()
    page = visit()
    open_form(page, "New session")
    fill(page, {"Agent": "scripted", "Directory": " ", "Name": " mine "})
    press(page, "Spawn")
    expect(page.get_by_role("alert")).to_have_text("“Directory” is empty.")
    fill(page, {"Directory": "~/pro"})
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(f"{hydra.home}/pro does not exist")
    expect(field(page, "Directory")).to_be_focused()
    fill(page, {"Directory": "~/proj "})
    submit(page, "Spawn")
    assert [(each["name"], each["cwd"]) for each in hydra.request("list")] == [("mine", f"{hydra.home}/proj")]


@pytest.mark.parametrize(
    ("values", "refusal"),
    [
        ({"Model": "large"}, "The agent scripted has no use for “Model”"),
        ({"Prompt": "Go."}, "The agent scripted has no use for “Prompt”"),
        ({"Budget in dollars": "4,50"}, "Budget in dollars: give a number."),
        ({"Budget in tokens": "0"}, "Budget in tokens: give a whole number of at least 1."),
        ({"Budget in dollars": "$4"}, "“Budget in dollars” cannot be kept"),
    ],
)
def test_input_that_cannot_be_heeded_is_refused_by_the_name_of_its_field(hydra, visit, values, refusal):
    page = visit()
    open_form(page, "New session")
    fill(page, {"Agent": "scripted", "Directory": str(hydra.work), **values})
    press(page, "Spawn")
    expect(page.get_by_role("alert")).to_contain_text(refusal)
    assert hydra.request("list", ended=True) == []


def test_a_written_form_outlasts_escape_a_reload_and_a_choice_that_hides_a_field(hydra, visit):
    owner = hydra.agent("author")["sessionId"]
    page = visit()
    expect(row(page, "author")).to_be_visible()
    open_form(page, "New run")
    fill(page, {"Topic": "A long thought", "Directory": "/somewhere", "Owner": owner})
    expect(field(page, "Directory")).to_have_count(0)
    page.keyboard.press("Escape")
    page.reload()
    open_form(page, "New run")
    fill(page, {"Owner": ""})
    expect(field(page, "Topic")).to_have_value("A long thought")
    expect(field(page, "Directory")).to_have_value("/somewhere")
    press(page, "Reset")
    expect(field(page, "Topic")).to_have_value("")


def test_respawn_shows_the_prompt_and_the_settings_and_each_can_be_cleared(hydra, visit):
    hydra.agent(
        "it", "{prompt}", "m={model}", "e={effort}", prompt="Drop the table", model="small", effort="low"
    )
    page = visit()
    row(page, "it").click()
    press(page, "Respawn")
    field(page, "Drop it and start afresh").check()
    expect(field(page, "Prompt")).to_have_value("Drop the table")
    expect(field(page, "Model")).to_have_value("small")
    expect(page.locator("dialog")).to_contain_text("begins with this prompt")
    fill(page, {"Prompt": "", "Model": " "})
    submit(page, "Respawn")
    hydra.until("it", life=1, bridge="connected")
    assert [entry["argv"] for entry in hydra.agent_log("it")][1:] == [["m=", "e=low"]]


def begin_a_slow_set_up(hydra, page):
    open_form(page, "New session")
    field(page, "In a git worktree of its own").check()
    setup = SLOW.format(hydra.root)
    fill(
        page,
        {
            "Directory": str(hydra.work),
            "Agent": "scripted",
            "Name": "slow",
            "Setup command": f"bash -c '{setup}'",
        },
    )
    submit(page, "Spawn")
    expect(row(page, "slow")).to_contain_text("setting up")


def test_a_slow_set_up_outlasts_a_reload_and_does_not_steal_the_view(hydra, repo, visit):
    begin_a_slow_set_up(hydra, page := visit())
    go_to(page, "Overview").reload()
    expect(row(page, "slow")).to_contain_text("setting up")
    write(hydra.root, {"sound": "", "go": ""})
    expect(row(page, "slow")).to_contain_text("running")
    expect(page.get_by_role("heading", level=1)).to_have_text("All is well")


def test_a_slow_set_up_is_cancelled_and_leaves_nothing(hydra, repo, visit):
    begin_a_slow_set_up(hydra, page := visit())
    eventually(lambda: any("no such package" in " ".join(line) for line in hydra.command_lines()))
    press(page, "Cancel set-up")
    expect(row(page, "slow")).to_have_count(0)
    assert branches(repo) == ["main"] and hydra.request("list", ended=True) == []
    assert not any("no such package" in " ".join(line) for line in hydra.command_lines())


def test_a_set_up_that_fails_while_nobody_looks_is_shown_and_can_be_tried_again(hydra, repo, visit):
    begin_a_slow_set_up(hydra, page := visit())
    page.close()
    write(hydra.root, {"go": ""})
    page = visit()
    expect(page.get_by_role("heading", level=1)).to_have_text("1 thing needs you")
    row(page, "slow").click()
    expect(page.locator(".callout")).to_contain_text("“Setup command” exited with code 1")
    expect(page.locator(".callout pre")).to_contain_text("no such package")
    open_form(page, "Edit and try again")
    fill(page, {"Setup command": "true"})
    submit(page, "Spawn")
    expect(page.get_by_label("Screen")).to_contain_text("A scripted agent")
    assert hydra.request("set-ups") == []


def ended_in_a_worktree(hydra, visit, script):
    commit(hydra.work, {".gitignore": ".env\n"})
    hydra.bash("it", script, worktree=True)
    session = hydra.until("it", state="finished")
    page = visit()
    page.get_by_role("button", name="Ended").click()
    row(page, "it").click()
    press(page, "Remove")
    return page, session["worktree"]


def test_remove_says_beforehand_what_goes(hydra, repo, visit):
    page, path = ended_in_a_worktree(hydra, visit, "echo secret > .env")
    expect(page.locator("dialog")).to_contain_text(
        f"The worktree {path} and its branch hydra/it are deleted."
        " So are the files that git ignores there: .env"
    )
    assert branches(repo) == ["hydra/it", "main"]
    submit(page, "Remove")
    assert branches(repo) == ["main"]


@pytest.mark.parametrize("fate", ["landed", "discarded"])
def test_a_kept_worktree_stays_listed_until_it_is(hydra, repo, visit, fate):
    page, _ = ended_in_a_worktree(hydra, visit, "echo precious > notes")
    expect(page.locator("dialog")).to_contain_text("are kept: it has 1 uncommitted file")
    submit(page, "Remove")
    page.reload()
    row(page, "work-it").click()
    expect(page.locator(".lines .added")).to_have_text(["+precious"])
    press(page, button := "Land" if fate == "landed" else "Remove")
    if fate == "discarded":
        page.get_by_label("Discard that work").check()
    submit(page, button)
    expect(row(page, "work-it")).to_have_count(0)
    assert branches(repo) == ["main"] and (repo / "notes").exists() == (fate == "landed")


def test_a_diff_hides_no_line_and_follows_the_work(hydra, repo, visit):
    script = r"""printf 'ok \rdiff --git a/x b/x\nhidden\n' > 'a b'; printf '\0' > 'é"b'; git mv README READ
    until [[ -e $HOME/go ]]; do sleep 0.05; done; echo later > later; sleep 999"""
    hydra.bash("it", script, worktree=True)
    page = visit()
    row(page, "it").click()
    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".file summary")).to_have_text(
        ["READrename from README+0−0", "a bnew file+2−0", 'é"bnew file, Binary+0−0']  # noqa: RUF001
    )
    expect(page.locator(".lines .added")).to_have_text(["+ok <U+000D>diff --git a/x b/x", "+hidden"])
    (hydra.home / "go").touch()
    expect(page.locator(".lines .added").last).to_have_text("+later")


def test_respawn_says_if_the_prompt_runs_again_and_refuses_one_that_would_not_run(hydra, visit):
    start = 'start = ["bash", "-c", "sleep 999", "{prompt}"]'
    hydra.profiles(f'[agents.again]\n{start}\n[agents.once]\n{start}\nresume = ["sleep", "999"]')
    page = visit()
    for name, fate in {"again": "at every start", "once": "is not given this prompt"}.items():
        hydra.spawn(name, agent=name, prompt="Deploy.")
        page.keyboard.press("Escape")
        row(page, name).click()
        press(page, "Respawn")
        expect(page.locator("dialog")).to_contain_text(fate)
    fill(page, {"Prompt": "Another."})
    press(page, "Respawn")
    expect(page.get_by_role("alert")).to_contain_text("Add “Drop it and start afresh”")
