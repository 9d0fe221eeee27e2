"""Sessions on the page, and what holds for all its views."""

import json
import re
import socket

import pytest
from playwright.sync_api import expect

from hydra_daemon.demo.daemon import give_cue
from support.hydra import eventually
from web.browsing import PHONE, ask_permission, asking, choice_of, confirm, field, go_to, press, row, submit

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
    confirm(page, "Remove")
    expect(row(page, "broken")).to_have_count(0)
    assert hydra.request("list", ended=True) == []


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
        assert page.locator(".columns img, b").count() == 0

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
    hydra.request("add-task", title=MARKUP, description=MARKUP, cwd=str(hydra.work))
    go_to(page, "Board")
    shown_as_text(".node")
    # And were a view to slip, the browser would refuse.
    assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }")


def test_the_keyboard_is_enough(hydra, visit):
    hydra.agent("first")
    page = visit()
    keys = page.keyboard
    expect(row(page, "first")).to_be_visible()

    keys.press("Alt+n")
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
    keys.press("Alt+a")
    expect(page.get_by_role("status")).to_contain_text("Copied")
    keys.press("Alt+m")
    keys.type("just text\n")
    keys.press("Escape")
    eventually(lambda: any(entry.get("content") == "just text" for entry in hydra.agent_log("first")))
    keys.type("/sec\n")
    keys.press("Escape")
    expect(page.get_by_role("heading", level=1)).to_have_text("second")
    for key in ("Alt+x", "Tab", "Enter"):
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
    hydra.request("add-task", title="b" * 150, cwd=str(hydra.work))
    asks = {"questions": [choice_of("q" * 150, "o" * 150, "p")]}
    hydra.spawn(
        "asks",
        agent="standin",
        args=[f"start; turn; {asking('PermissionRequest', tool_name='AskUserQuestion', tool_input=asks)}"],
    )
    hydra.until(name, life=2)
    page = visit()
    page.set_viewport_size(PHONE)

    def fits(selector):
        expect(page.locator(selector).first).to_be_visible()
        boxes = page.locator("html, nav, main, dialog, .panel:not(pre), .task-list, .inspector, .tools")
        spilt = "(all) => all.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.outerHTML)"
        assert boxes.evaluate_all(spilt) == []

    fits(".question")
    go_to(page, "Sessions")
    fits("nav .name")
    row(page, name).click()
    expect(page.locator("nav")).to_be_hidden()
    for tab, content in {"Screen": ".screen", "Thread": ".message", "Post-mortem": ".exits"}.items():
        page.get_by_role("link", name=tab, exact=True).click()
        fits(content)
    press(page, "Respawn")
    fits("dialog")
    press(page, "Back")
    go_to(page, "Sessions")
    row(page, "t" * 150).click()
    fits(".steps")
    go_to(page, "Board")
    fits(".node")
    press(page, "List")
    fits(".task-list")
    row(page, "b" * 150).click()
    fits(".inspector")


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


def test_a_screen_has_its_colours_and_stderr_can_be_read(hydra, visit):
    hydra.bash(
        "it",
        r"printf 'plain \e[31mred\e[m \e[1;38;2;1;2;3mexact\n'; printf '\e[33mwarned\e[m <b>' >&2; sleep 999",
    )
    page = visit()
    row(page, "it").click()
    expect(page.get_by_label("Screen")).to_have_text("plain red exact")
    assert style(page.locator(".screen span"), "color") == ["rgb(242, 118, 110)", "rgb(1, 2, 3)"]
    page.get_by_role("link", name="Stderr").click()
    expect(page.get_by_label("Stderr")).to_have_text("warned <b>")


def test_the_last_screen_of_an_ended_session_has_its_colours_if_they_were_saved(hydra, visit):
    hydra.bash("it", r"printf 'plain \e[31mred\e[m'; read -r")
    page = visit()
    row(page, "it").click()
    expect(page.get_by_label("Screen")).to_have_text("plain red")
    hydra.request("kill", name="it")
    page.reload()
    expect(page.get_by_label("Screen")).to_have_text("plain red")
    assert style(page.locator(".screen span"), "color") == ["rgb(242, 118, 110)"]
    assert hydra.request("peek", name="it")["screen"] == "plain red"

    (hydra.files("it") / "0.colours").unlink()
    [[span]] = hydra.request("output", name="it")
    assert (span["text"], span.get("colour")) == ("plain red", None)


@pytest.mark.parametrize(
    "typed", ["sure\n", "yes please\n", "make it so\n\n", "x\n", "n\n", "ok r \n", "1 \n"]
)
def test_stray_typing_does_no_harm_even_with_the_focus_on_a_button(hydra, visit, typed):
    hydra.agent("it")
    page, asked = visit(), []
    page.on(
        "websocket",
        lambda socket: socket.on("framesent", lambda text: asked.append(json.loads(text)["command"])),
    )
    row(page, "it").click()
    page.reload()
    expect(page.locator(".how")).to_contain_text("hydra attach it")
    press(page, "Respawn")
    submit(page, "Back")
    expect(page.get_by_role("button", name="Respawn")).to_be_focused()
    asked.clear()

    page.keyboard.type(typed)

    page.reload()  # after which all that was sent has been seen
    expect(row(page, "it")).to_be_visible()
    assert "list" in asked and not {"status", "respawn", "kill", "deliver", "spawn", "choices"} & set(asked)


def test_typing_at_a_screen_is_told_how_to_answer_and_enter_alone_respawns_nothing(hydra, visit):
    hydra.agent("it", "{model}")
    page = visit()
    row(page, "it").click()
    page.get_by_label("Screen").click()
    page.keyboard.type("sure")
    expect(page.get_by_role("status")).to_contain_text("cannot be typed into")
    press(page, "Respawn")
    field(page, "Model").press("Enter")
    expect(page.locator("dialog [aria-busy=false]")).to_be_visible()
    assert hydra.events("session.respawning") == []


def test_an_agent_without_a_bridge_says_that_nothing_will_read_a_message(hydra, visit):
    hydra.profiles('[agents.deaf]\nstart = ["sleep", "999"]')
    hydra.spawn("deaf", agent="deaf")
    hydra.request("deliver", session="deaf", message="Hello?")
    page = visit()
    row(page, "deaf").click()
    expect(page.locator(".how")).to_contain_text("nothing will read a message")
    expect(page.get_by_label("Message")).to_have_count(0)
    page.keyboard.press("2")
    expect(page.locator(".delivery")).to_have_text("nothing will read it")


def test_all_is_not_well_for_being_filtered_out_or_out_of_reach(hydra, visit):
    hydra.bash("calm", "sleep 1000")
    page, headline = (tab := visit()), tab.get_by_role("heading", level=1)
    expect(headline).to_have_text("All is well")
    hydra.kill_daemon()
    expect(headline).to_have_text("Not connected")
    hydra.up()
    hydra.bash("broken", "exit 1", restart="never")
    expect(row(page, "broken")).to_contain_text("failed")
    page.get_by_label("Filter").fill("calm")
    expect(page.locator("nav")).to_contain_text("The filter hides 1")
    expect(headline).to_have_text("1 thing needs you")


def test_the_filter_finds_states_and_a_stopped_session_stays_in_view(hydra, visit):
    hydra.spawn("asks", agent="standin", args=[f"start; turn; {ask_permission('Edit')}; sit"])
    hydra.bash("calm", "sleep 1000")
    page = visit()
    row(page, "calm").click()
    press(page, "Stop")
    submit(page, "Stop")
    expect(row(page, "calm")).to_contain_text("stopped")
    for text, found in {"needs input": "asks", "stopped": "calm", "NEEDS_INPUT work": "asks"}.items():
        page.get_by_label("Filter").fill(text)
        expect(page.locator("nav .name")).to_have_text([found])


def test_a_word_that_begins_with_a_shortcut_leaves_the_screen_where_it_is(hydra, visit):
    hydra.bash("first", "sleep 1000"), hydra.bash("second", "sleep 1000")
    page = visit()
    row(page, "second").click()
    page.keyboard.type("keep going\n")
    expect(page.get_by_role("status")).to_contain_text("cannot be typed into")
    expect(page.get_by_role("heading", level=1)).to_have_text("second")


def test_a_screen_opens_at_its_end_and_stays_there_as_a_question_takes_its_room(hydra, visit):
    hydra.spawn("it", agent="standin", args=["seq 300; start; turn; cue go; ask_to_run ls; sit"])
    page = visit()
    expect(page.locator(".card pre")).to_contain_text("300")
    row(page, "it").click()
    screen = page.get_by_label("Screen")
    expect(screen).to_contain_text("\n150\n")
    (hydra.work / "go").touch()
    expect(page.locator(".question")).to_be_visible()
    assert screen.evaluate("(box) => box.scrollHeight - box.scrollTop - box.clientHeight") < 2
