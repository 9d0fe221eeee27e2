import json
import re
import socket

from playwright.sync_api import expect

from hydra_daemon.demo.stage import give_cue
from support.hydra import alive, eventually
from support.repository import make_repository
from web.browsing import PHONE, ask_permission, press, row

MARKUP = '<img src="/x" onerror="document.title=1"><b>bold</b>&amp;'
THREE_LIVES = """echo "screen of life $HYDRA_LIFE"
case $HYDRA_LIFE in 0) echo "no such table" >&2; exit 3 ;; 1) kill -9 $$ ;; esac; exec sleep 1000"""


def style(locator, name):
    return locator.evaluate_all("(all, name) => all.map((each) => getComputedStyle(each)[name])", name)


def test_badges_are_live_and_those_that_need_a_person_come_first(hydra, visit):
    page = visit()
    expect(page.locator("main")).to_contain_text("No session is running")
    hydra.bash("calm", "sleep 1000")
    hydra.bash("broken", "exit 1", restart="never")
    hydra.bash("done", "true")
    hydra.spawn("asks", agent="standin", args=[f"start; turn; cue ask; {ask_permission('Edit')}; sit"])
    expect(page.locator("nav .badge")).to_have_text(["failed", "running", "working"])
    row(page, "asks").focus()

    (hydra.work / "ask").touch()

    expect(page.locator("nav .name")).to_have_text(["asks", "broken", "calm"])
    expect(row(page, "asks")).to_contain_text(re.compile("needs input.*permission prompt for Edit"))
    expect(row(page, "asks")).to_be_focused()
    expect(page).to_have_title("(2) Hydra")
    page.get_by_role("button", name="Ended").click()
    expect(row(page, "done")).to_contain_text("finished")


def test_the_overview_follows_every_screen_and_the_filter_narrows_it(hydra, visit):
    for name in ("one", "two"):
        hydra.bash(name, f"until [[ -e go ]]; do sleep 0.1; done; echo {name} went; sleep 1000")
    page = visit()
    expect(page.locator(".card")).to_have_count(2)
    (hydra.work / "go").touch()
    expect(page.locator(".card pre")).to_have_text(["one went", "two went"])
    page.get_by_label("Filter").fill("TWO")
    expect(page.locator(".name")).to_have_text(["two", "two"])


def test_each_life_has_the_colour_of_its_cause_and_opens_its_post_mortem(hydra, visit):
    hydra.bash("flaky", THREE_LIVES)
    page = visit()
    row(page, "flaky").click()
    expect(page.get_by_label("Screen")).to_contain_text("screen of life 2")
    expect(page.locator(".legend span")).to_have_text(["crashed", "signalled", "alive"])
    assert len(set(style(page.locator(".timeline a"), "backgroundColor"))) == 3

    page.get_by_role("link", name="Life 0: crashed").click()

    expect(page.locator(".evidence")).to_contain_text(hydra.request("why", name="flaky")[0]["reason"])
    expect(page.locator(".excerpt pre")).to_contain_text(["screen of life 0", "no such table"])
    expect(page.locator(".exits .badge")).to_have_text(["signalled", "crashed"])


def test_a_failed_session_opens_at_its_post_mortem_and_can_be_removed(hydra, visit):
    hydra.bash(
        "broken", "echo $MY_API_KEY; exit 1", restart="never", env=hydra.env | {"MY_API_KEY": "k" * 30}
    )
    hydra.until("broken", state="failed")
    page = visit()
    row(page, "broken").click()
    expect(page.locator(".callout")).to_contain_text("then hydra respawn broken")
    expect(page.locator(".excerpt")).to_contain_text(["Last screen"])
    expect(page.locator(".postmortem")).not_to_contain_text("k" * 30)
    press(page, "Remove")
    press(page, "Remove")
    expect(row(page, "broken")).to_have_count(0)
    assert hydra.request("list", ended=True) == []


def test_a_refused_spawn_keeps_the_form_and_a_mended_one_starts(hydra, visit):
    hydra.profiles(
        "[agents.echo]\nstart = ['bash', '-c', 'echo $0 $1 $PWD; sleep 999', '{prompt}', '{model}']"
    )
    page = visit()
    press(page, "New session")
    for label, text in {
        "Prompt": "Mend it",
        "Name": "new",
        "Model": "small",
        "Directory": "/nowhere",
    }.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Agent").select_option("echo")
    press(page, "Spawn")
    expect(page.get_by_role("alert")).to_contain_text("/nowhere does not exist")

    page.get_by_label("Directory").fill(str(hydra.work))
    press(page, "Spawn")

    expect(page.get_by_role("heading", level=1)).to_have_text("new")
    expect(page.get_by_label("Screen")).to_contain_text(f"Mend it small {hydra.work}")


def test_a_session_can_be_spawned_in_a_worktree(hydra, visit):
    make_repository(hydra.work)
    page = visit()
    press(page, "New session")
    page.get_by_label("Directory").fill(str(hydra.work))
    page.get_by_label("Agent").select_option("scripted")
    page.get_by_label("git worktree").check()
    page.get_by_label("Setup command").fill("touch prepared")
    press(page, "Spawn")
    expect(page.get_by_label("Screen")).to_contain_text("A scripted agent")
    assert (hydra.work / hydra.session("scripted-1")["worktree"] / "prepared").exists()
    assert not (hydra.work / "prepared").exists()


def test_a_message_reaches_the_agent_and_shows_its_delivery(hydra, visit):
    hydra.agent("reader", "--acks")
    page = visit()
    row(page, "reader").click()
    page.get_by_label("Message").press_sequentially("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\n")
    expect(page.locator(".message .delivery")).to_have_text(["received"])
    expect(page.get_by_label("Message")).to_have_value("")
    assert [entry["content"] for entry in hydra.agent_log("reader") if "content" in entry] == ["one\ntwo"]


def test_a_long_thread_opens_at_its_end_and_stays_where_it_is_scrolled(hydra, visit):
    hydra.agent("reader")
    for number in range(205):
        hydra.request("deliver", session="reader", message=f"number {number}")
    page = visit()
    row(page, "reader").click()
    page.get_by_role("link", name="Thread").click()
    expect(page.get_by_text("number 204")).to_be_in_viewport()
    press(page, "Show earlier messages")
    hydra.request("deliver", session="reader", message="the latest")
    expect(page.locator(".message")).to_have_count(206)
    expect(page.get_by_text("the latest")).not_to_be_in_viewport()


def test_an_agent_started_by_hand_has_a_thread_but_no_controls(hydra, visit):
    page = visit()
    reply = {"type": "tool_call", "id": "1", "name": "reply", "args": {"text": "Here I am."}}
    with socket.socket(socket.AF_UNIX) as bridge:
        bridge.connect(str(hydra.state.socket))
        bridge.sendall(b'{"type": "register", "sessionId": "outsider"}\n')
        reply["args"]["chat_id"] = hydra.until("outsider", bridge="connected")["threadId"]
        bridge.sendall(json.dumps(reply).encode() + b"\n")
        row(page, "outsider").click()
        expect(page.locator(".problem")).to_contain_text("started by hand")
        page.get_by_role("link", name="Thread").click()
        expect(page.locator(".message p")).to_have_text(["Here I am."])
        expect(page.locator("main button")).to_have_text(["Send"])


def test_stop_asks_first(hydra, visit):
    pid = hydra.agent("it")["pid"]
    page = visit()
    row(page, "it").click()
    press(page, "Stop")
    press(page, "Back")
    expect(page.locator("dialog")).to_have_count(0)
    assert hydra.session("it")["state"] == "running"
    press(page, "Stop")
    press(page, "Stop")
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


def test_a_run_is_started_and_followed_to_its_end(hydra, visit):
    hydra.spawn("author", agent="scripted")
    hydra.until("author", bridge="connected")
    page = visit()
    press(page, "New run")
    page.get_by_label("Topic").fill("The parser")
    page.get_by_role("combobox", name=re.compile("^Owner")).select_option(label="author")
    page.get_by_label("Agent for the critic").select_option("scripted")
    page.get_by_label("Rounds").fill("2")
    page.get_by_label("Check command").fill("echo 12 passed")
    press(page, "Start")
    expect(page.locator(".facts")).to_contain_text("round 1 of 2")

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


def start_long_critique(hydra):
    """Its topic alone is taller than the window."""
    topic = "\n".join(["The parser", *(f"line {number}" for number in range(100))])
    hydra.request("start-run", protocol="critique", topic=topic, agent="scripted", cwd=str(hydra.work))


def test_a_finished_run_opens_at_its_beginning(hydra, visit):
    start_long_critique(hydra)
    give_cue(hydra.work, 1, "Sound.", "approve")
    eventually(lambda: hydra.request("runs")[0]["endedAt"])
    page = visit()
    page.get_by_role("button", name="Ended").click()
    row(page, "The parser").click()
    expect(page.locator(".callout")).to_contain_text("complete")
    assert page.get_by_label("Transcript").evaluate("(panel) => panel.scrollTop") == 0
    expect(page.locator(".callout")).not_to_be_in_viewport()


def test_a_live_run_is_scrolled_along_as_far_as_its_outcome(hydra, visit):
    start_long_critique(hydra)
    page = visit()
    row(page, "The parser").click()
    expect(page.get_by_text("Waiting for the critic.")).to_be_in_viewport()
    give_cue(hydra.work, 1, "A flaw.\n" * 100, "request_changes")
    expect(page.locator(".callout")).to_be_in_viewport()


def test_a_run_is_cancelled(hydra, visit):
    hydra.request("start-run", protocol="critique", topic="The parser", agent="scripted", cwd=str(hydra.work))
    page = visit()
    row(page, "The parser").click()
    press(page, "Cancel run")
    press(page, "Cancel run")
    expect(page.locator(".callout")).to_contain_text("cancelled on request")
    assert hydra.request("list") == []


def test_what_agents_write_stays_text(hydra, visit):
    hydra.spawn("loud", ["bash", "-c", 'echo "$0"; echo "$0" >&2; exit 1', MARKUP], restart="never")
    hydra.agent("reader")
    hydra.request("deliver", session="reader", message=MARKUP, initiator="<b>me</b>")
    hydra.request("start-run", protocol="critique", topic=MARKUP, agent="scripted", cwd=str(hydra.work))
    give_cue(hydra.work, 1, MARKUP, "approve")
    hydra.until("loud", state="failed")
    page = visit()

    def shown_as_text(selector):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("main img, nav img, b").count() == 0

    shown_as_text(".card pre")
    row(page, "loud").click()
    shown_as_text(".excerpt pre")
    page.keyboard.press("1")
    shown_as_text(".screen")
    row(page, "reader").click()
    page.keyboard.press("2")
    shown_as_text(".message")
    row(page, MARKUP).click()
    shown_as_text("h1")
    shown_as_text(".transcript .message")
    # And were a view to slip, the browser would refuse.
    assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }")


def test_the_keyboard_is_enough(hydra, visit):
    hydra.agent("first")
    page = visit()
    keys = page.keyboard
    expect(row(page, "first")).to_be_visible()

    keys.press("n")
    expect(page.get_by_label("Prompt")).to_be_focused()
    for _ in ("Directory", "worktree", "Name"):
        keys.press("Tab")
    keys.type("second")
    keys.press("Tab")
    keys.type("scr")
    keys.press("Control+Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("second")
    keys.press("k")
    expect(page.get_by_role("heading", level=1)).to_have_text("first")
    keys.press("a")
    expect(page.get_by_role("status")).to_contain_text("Copied")
    keys.type("mjust text\n")
    keys.press("Escape")
    eventually(lambda: any(entry.get("content") == "just text" for entry in hydra.agent_log("first")))
    keys.type("/sec\n")
    keys.press("Escape")
    expect(page.get_by_role("heading", level=1)).to_have_text("second")
    for key in ("x", "Tab", "Enter"):
        keys.press(key)
    hydra.until("second", state="stopped", agent="scripted")


def test_the_attach_command_is_copied(hydra, visit):
    hydra.bash("it", "sleep 1000")
    page = visit()
    row(page, "it").click()
    press(page, "Copy attach command")
    expect(page.get_by_role("status")).to_contain_text("Copied")
    assert page.evaluate("() => navigator.clipboard.readText()") == "hydra attach it"


def test_nothing_spills_over_at_phone_width(hydra, visit):
    name = "w" * 64
    hydra.bash(name, f"echo {'wide' * 40}; {THREE_LIVES}")
    hydra.request("deliver", session=name, message="long" * 100)
    hydra.request("start-run", protocol="critique", topic="t" * 150, agent="scripted", cwd=str(hydra.work))
    hydra.until(name, life=2)
    page = visit()
    page.set_viewport_size(PHONE)

    def fits(selector):
        expect(page.locator(selector).first).to_be_visible()
        boxes = page.locator("html, nav, main, dialog, .panel:not(pre)")
        spilt = "(all) => all.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.outerHTML)"
        assert boxes.evaluate_all(spilt) == []

    fits("nav .name")
    row(page, name).click()
    expect(page.locator("nav")).to_be_hidden()
    for tab, content in {"Screen": ".screen", "Thread": ".message", "Post-mortem": ".exits"}.items():
        page.get_by_role("link", name=tab, exact=True).click()
        fits(content)
    press(page, "Respawn")
    fits("dialog")
    press(page, "Back")
    page.get_by_role("link", name="All sessions").click()
    row(page, "t" * 150).click()
    fits(".steps")


def test_light_and_dark_follow_the_system_and_both_are_legible(hydra, visit):
    page = visit()
    expect(page.locator("main")).to_be_visible()
    probe = """(name) => { document.body.style.color = `var(--${name})`;
                           return getComputedStyle(document.body).color }"""

    def luminance(name):
        channels = [int(number) / 255 for number in re.findall(r"\d+", page.evaluate(probe, name))]
        linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert (luminance("surface") > 0.5) == (scheme == "light")
        for ink in ("text", "muted", "accent", "green", "amber", "red", "blue", "violet", "pink"):
            for ground in ("surface", "ground"):
                darker, lighter = sorted((luminance(ink), luminance(ground)))
                assert (lighter + 0.05) / (darker + 0.05) >= 4.5, f"{ink} on {ground}, {scheme}"
