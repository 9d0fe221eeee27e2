"""Unsaved edits of the board, beside other tabs, agents, the scheduler and a failing connection."""

import json
import socket
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from web.browsing import Relay, drag, field, fill, go_to, node, port, press, save


@pytest.fixture
def editing(visit):
    def editing(title):
        page = go_to(visit(), "Board")
        node(page, title).click()
        return page

    return editing


@pytest.fixture
def agent(hydra):
    """Calls a tool as the session `planner`."""
    with socket.socket(socket.AF_UNIX) as bridge, ExitStack() as stack:
        hydra.up(), bridge.connect(str(hydra.state.socket))
        frames = map(json.loads, stack.enter_context(bridge.makefile()))
        bridge.sendall(b'{"type": "register", "sessionId": "planner"}\n')

        def call(tool, **arguments):
            frame = {
                "type": "tool_call",
                "id": json.dumps([tool, arguments]),
                "name": tool,
                "args": arguments,
            }
            bridge.sendall(json.dumps(frame).encode() + b"\n")
            result = next(each for each in frames if each["type"] == "tool_result")
            assert not result.get("isError"), result

        yield call


def unsaved(page, text):
    expect(page.locator(".tools .unsaved")).to_have_text(text)


def test_two_tabs_and_an_agent_edit_one_board(hydra, backlog, editing, agent):
    backlog.plan({"a": "", "b": ""})
    first, second = editing("Make a"), editing("Make a")
    field(first, "Description").press_sequentially("Mi")
    fill(second, {"Description": "Second's", "Priority": "5"})
    save(second)
    agent("edit_task", task="a", title="The agent's")
    agent("create_task", title="Extra", parent="night")

    expect(node(first, "Extra")).to_be_visible()
    expect(field(first, "Title")).to_have_value("The agent's")
    expect(field(first, "Priority")).to_have_value("5")
    first.keyboard.type("ne")  # the focus and the caret have stayed
    expect(field(first, "Description")).to_have_value("Mine")
    expect(first.locator(".conflict")).to_contain_text("user has changed it to Second's")
    fill(first, {"Title": "First's"})
    agent("edit_task", task="a", title="The agent's again")
    expect(first.locator("[data-field=title] .conflict")).to_contain_text("planner has changed it")
    first.keyboard.press("Control+s")
    expect(first.locator("p.refused")).to_contain_text("Nothing was saved")

    first.locator("[data-field=title]").get_by_role("button", name="Use theirs").click()
    press(first, "Keep mine")
    unsaved(first, "1 unsaved")
    save(first)

    expect(field(second, "Description")).to_have_value("Mine")
    assert [backlog["a"][each] for each in ("title", "description", "priority")] == [
        "The agent's again",
        "Mine",
        5,
    ]


def test_a_change_that_the_tab_has_not_yet_seen_is_not_overwritten(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    Relay(page, hold="board", after=1)
    fill(page, {"Title": "Mine"})
    hydra.request("edit-task", task="a", title="Theirs")
    page.keyboard.press("Control+s")
    expect(page.locator(".conflict")).to_contain_text("Theirs")
    assert backlog["a"]["title"] == "Theirs"


def test_the_scheduler_changes_a_status_beneath_an_unsaved_edit(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    fill(page, {"Colour": "red"})
    backlog.start("a")
    expect(node(page, "Make a").locator(".badges > *")).to_have_text(["done", "to land", "unsaved"])
    save(page)
    assert (backlog["a"]["status"], backlog["a"]["colour"]) == ("done", "red")


def test_edits_and_their_undo_outlast_a_reload_and_a_lost_daemon_and_leaving_is_warned_of(
    hydra, backlog, editing
):
    backlog.add("a")
    page, warnings = editing("Make a"), []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    field(page, "Model").press_sequentially("large")
    field(page, "Check command").press_sequentially("make")
    page.reload()
    unsaved(page, "2 unsaved")
    hydra.kill_daemon()
    press(page, "Undo")
    expect(field(page, "Check command")).to_have_value("")
    page.keyboard.press("Control+s")
    expect(page.locator("p.refused")).to_contain_text("Your edits are kept")
    hydra.up()
    expect(page.locator(".connection")).to_have_text("Live")
    save(page)
    page.reload()
    assert warnings == ["beforeunload"] and backlog["a"]["settings"].keys() == {"agent", "protocol", "model"}


def test_one_bad_field_saves_nothing_and_loses_nothing(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    fill(page, {"Title": "Better"})
    press(page, "Add a task after it")
    fill(page, {"Title": "Second", "Directory": "relative"})
    press(page, "Save")
    expect(page.locator("p.refused")).to_have_text("second: Directory: give an absolute path.")
    assert [each["title"] for each in hydra.request("tasks")] == ["Make a"]
    fill(page, {"Directory": "~"})
    save(page)
    assert [(each["title"], each["cwd"]) for each in hydra.request("tasks")][1:] == [
        ("Second", str(hydra.home))
    ]


def test_a_save_whose_answer_was_lost_is_known_for_done(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    Relay(page, lose="save-board")
    fill(page, {"Status": "queued"})
    press(page, "Add a task after it")
    fill(page, {"Title": "Once"})
    save(page)
    assert [each["name"] for each in hydra.request("tasks")] == ["a", "once"]
    expect(page.locator("p.refused, .conflict")).to_have_count(0)


def test_what_is_typed_during_a_save_stays_unsaved_and_is_no_conflict(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    relay = Relay(page, hold="save-board")
    press(page, "Add a task after it")
    page.keyboard.type("Half")
    page.keyboard.press("Control+s")
    relay.wait()
    page.keyboard.type(" and more")
    relay.release()
    expect(page.locator(".standing h2")).to_have_text("half")
    expect(page.get_by_role("button", name="Save", exact=True)).to_have_attribute("aria-busy", "false")
    unsaved(page, "1 unsaved")
    save(page)
    assert backlog["half"]["title"] == "Half and more"


@pytest.mark.parametrize(("choice", "left"), [("Keep mine", ["night", "a"]), ("Use theirs", ["night"])])
def test_a_task_that_is_removed_beneath_an_edit_can_be_kept(hydra, backlog, editing, choice, left):
    backlog.plan({"a": ""})
    page = editing("Make a")
    fill(page, {"Description": "An hour's thought"})
    hydra.request("remove-task", task="a")
    page.reload()
    press(page, choice)
    save(page)
    tasks = hydra.request("tasks")
    assert [each["name"] for each in tasks] == left
    assert [(each["parent"], each["description"]) for each in tasks[1:]] == [("night", "An hour's thought")][
        : len(left) - 1
    ]


def test_links_that_form_a_cycle_only_together_are_shown_and_refused(hydra, backlog, editing):
    backlog.add("a"), backlog.add("b")
    page = editing("Make a")
    drag(page, port(page, "Make a", "parent"), node(page, "Make b"))
    hydra.request("edit-task", task="a", parent="b")
    expect(page.locator(".wires .parent")).to_have_count(2)
    page.keyboard.press("Control+s")
    expect(page.locator("p.refused")).to_contain_text("cycle")
    press(page, "Discard")
    expect(page.locator(".wires .parent")).to_have_count(1)
    unsaved(page, "All saved")
    press(page, "Undo")
    unsaved(page, "1 unsaved")


def test_a_setting_with_which_a_queued_task_could_not_run_is_saved_only_once_it_is_stopped(backlog, editing):
    backlog.add("draft"), backlog.add("a", after=["draft"]), backlog.start("a")
    page = editing("Make a")
    fill(page, {"Permission mode": "plan"})
    page.keyboard.press("Control+s")
    expect(page.locator("p.refused")).to_contain_text("a is queued and could not run with that")
    unsaved(page, "1 unsaved")
    backlog.command("stop", "a")
    save(page)
    assert backlog["a"]["settings"]["permissionMode"] == "plan"


def test_a_removal_takes_the_parts_and_can_be_undone_and_redone(hydra, backlog, editing):
    backlog.plan({"a": ""}), backlog.add("b", after=["a"])
    page = editing("Make night")
    page.keyboard.press("Delete")
    expect(page.locator(".node .mark")).to_have_text(["removed", "removed"])
    page.keyboard.press("Control+z")
    unsaved(page, "All saved")
    page.keyboard.press("Control+Shift+z")
    save(page)
    assert [(each["name"], each["after"]) for each in hydra.request("tasks")] == [("b", [])]


def test_what_was_typed_after_a_lost_save_does_not_overwrite_a_later_change(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    relay = Relay(page, hold="check-key")
    fill(page, {"Title": "Saved"})
    page.keyboard.press("Control+s")
    relay.wait()
    fill(page, {"Title": "Typed on"})
    page.on("dialog", lambda dialog: dialog.accept())
    hydra.request("edit-task", task="a", title="Theirs")
    page.reload()
    expect(page.locator(".conflict")).to_contain_text("Theirs")
    expect(field(page, "Title")).to_have_value("Typed on")


def test_a_parent_that_is_made_again_keeps_its_new_part_and_can_run_again(hydra, backlog, editing):
    backlog.add("top", start=True), backlog.until("top", "done")
    page = editing("Make top")
    fill(page, {"Description": "Mine"})
    press(page, "Add a task after it")
    fill(page, {"Title": "Next"})
    hydra.request("remove-task", task="top", force=True)
    node(page, "Make top").click()
    press(page, "Keep mine")
    press(page, "Save and start")
    expect(node(page, "Make top").locator(".badge")).to_have_text(["done", "to land"])
    assert backlog["next"]["after"] == ["top"] and len(backlog.turns("top")) == 2


def test_a_new_parent_that_is_removed_takes_its_new_parts(hydra, backlog, editing):
    backlog.add("a")
    page = editing("Make a")
    press(page, "New task")
    fill(page, {"Title": "Parent"})
    press(page, "Add a part")
    node(page, "Parent").click()
    press(page, "Remove")
    expect(page.locator(".node")).to_have_count(1)
    unsaved(page, "All saved")


@pytest.mark.parametrize("has_seen_it", [True, False])
def test_a_removal_does_not_take_a_part_that_came_later_unasked(hydra, backlog, editing, has_seen_it):
    backlog.plan({"a": ""})
    page = editing("Make night")
    if not has_seen_it:
        Relay(page, hold="board", after=1)
    press(page, "Remove")
    backlog.add("late", parent="night")
    if has_seen_it:
        expect(page.locator(".conflict")).to_be_visible()
    page.keyboard.press("Control+s")
    expect(page.locator("p.refused")).to_contain_text("Nothing was saved")
    press(page, "Keep mine")
    save(page)
    assert hydra.request("tasks") == []


def test_a_check_of_several_lines_keeps_them(hydra, backlog, editing):
    backlog.add("a", check="make lint\nmake test")
    page = editing("Make a")
    field(page, "Check command").press("Control+End")
    page.keyboard.type("s")
    save(page)
    assert backlog["a"]["settings"]["check"] == "make lint\nmake tests"


def test_a_parent_that_is_removed_beneath_a_new_part_can_be_kept(hydra, backlog, editing):
    backlog.add("night", check="make")
    page = editing("Make night")
    press(page, "Add a part")
    fill(page, {"Title": "Part"})
    hydra.request("remove-task", task="night")
    press(page, "1 conflict")
    press(page, "Keep mine")
    save(page)
    assert backlog["part"]["inherited"]["check"] == "make"
