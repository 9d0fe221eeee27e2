import json
import re
import socket

from playwright.sync_api import expect

from web.browsing import Relay, Tunnel, open_form, press, row, submit


def is_live(page):
    expect(page.locator(".connection")).to_have_text("Live")


def test_a_link_works_once_and_its_tab_stays_logged_in(hydra, visit):
    url = hydra.cli("web", "--no-open").stdout.strip()
    page = visit(url)
    is_live(page)
    assert "login" not in page.url
    page.reload()
    is_live(page)
    assert page.context.cookies() == []

    second = visit(url)
    expect(second.locator("main")).to_contain_text("This link has been used")
    second.goto(hydra.json("web")["url"])
    is_live(second)


def test_the_browser_is_opened_without_the_link_in_its_arguments(hydra, visit):
    opener = hydra.root / "opener"
    opener.write_text('#!/bin/sh\nprintf %s "$*" >opened\n')
    opener.chmod(0o755)
    hydra.cli("web", "--no-open", env={"BROWSER": str(opener)})
    assert not (hydra.work / "opened").exists()
    hydra.cli("web", env={"BROWSER": str(opener)})
    file = hydra.state.root / "open-page.html"
    assert (hydra.work / "opened").read_text() == file.as_uri()
    assert file.stat().st_mode & 0o077 == 0
    is_live(visit(file.as_uri()))


def test_logout_shuts_out_open_tabs_and_unused_links(hydra, visit):
    hydra.bash("private", "sleep 1000")
    page, unused = visit(), hydra.request("web")["url"]
    expect(row(page, "private")).to_be_visible()
    hydra.cli("web", "--logout")
    expect(page.locator("main")).to_contain_text("This tab is not logged in")
    expect(page.locator("body")).not_to_contain_text("private")
    expect(visit(unused).locator("main")).to_contain_text("has expired")


def test_a_killed_daemon_is_shown_and_the_page_heals_with_its_draft(hydra, visit):
    hydra.agent("it", "--acks")
    page = visit()
    row(page, "it").click()
    page.get_by_label("Message").fill("half a thought")

    hydra.kill_daemon()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("The connection is lost.*run hydra web"))
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
    hydra.up()
    hydra.bash("newcomer", "sleep 1000")

    expect(row(page, "newcomer")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Send")
    expect(page.locator(".message")).to_contain_text(["half a thought"])


def test_it_works_through_a_tunnel_from_another_port_and_heals_when_that_hangs(hydra, visit):
    hydra.bash("far", "sleep 1000")
    port = hydra.request("web")["port"]
    with Tunnel(port) as tunnel:
        printed = hydra.cli("web", "--local-port", tunnel.port)
        assert f"ssh -N -L {tunnel.port}:127.0.0.1:{port} " in printed.stderr
        page = visit(printed.stdout.strip().replace("127.0.0.1", "localhost"))
        expect(row(page, "far")).to_be_visible()

        tunnel.hang()
        hydra.bash("later", "sleep 1000")
        expect(row(page, "later")).to_be_visible()

        login = json.loads(page.evaluate("() => sessionStorage.getItem('hydra.login.1')"))
        assert tunnel.sent.count(b"&proof=") >= 2
        assert login["key"].encode() not in tunnel.sent


def test_a_message_whose_answer_was_lost_is_not_delivered_twice(hydra, visit):
    hydra.agent("it")
    page = visit()
    relay = Relay(page, lose="deliver")
    row(page, "it").click()
    page.get_by_label("Message").fill("only once")
    press(page, "Send")
    expect(page.locator(".message")).to_contain_text(["only once"])
    expect(page.locator(".unsent")).to_have_count(0)
    assert len(relay.caught) == 1
    assert [each["text"] for each in hydra.request("thread", name="it")] == ["only once"]


def test_what_is_typed_while_a_message_is_on_its_way_is_another_message(hydra, visit):
    hydra.agent("it")
    page = visit()
    relay = Relay(page, hold="deliver")
    row(page, "it").click()
    page.get_by_label("Message").press_sequentially("first\nsecond\nthi")
    expect(page.locator(".unsent .gist")).to_have_text(["first", "second"])
    relay.release()
    expect(page.locator(".message p")).to_have_text(["first", "second"])
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("thi")


def test_a_message_that_is_refused_is_not_lost(hydra, visit):
    hydra.agent("it")
    page = visit()
    relay = Relay(page, hold="deliver")
    row(page, "it").click()
    page.get_by_label("Message").press_sequentially("first\ntoo late\n")
    expect(page.locator(".message p")).to_have_text(["first"])
    hydra.request("kill", name="it")
    relay.release()
    expect(page.locator(".unsent")).to_contain_text("Not sent. it has ended")
    press(page, "Edit")
    expect(page.get_by_label("Message")).to_have_value("too late")


def test_a_spawn_whose_answer_was_lost_starts_one_session(hydra, visit):
    page = visit()
    Relay(page, lose="spawn")
    open_form(page, "New session")
    page.get_by_label("Directory").fill(str(hydra.work))
    page.locator("[name=agent]").select_option("scripted")
    press(page, "Spawn")
    expect(page.locator("dialog .problem")).to_contain_text("may not have been done")
    is_live(page)
    submit(page, "Spawn")
    expect(page.get_by_role("heading", level=1)).to_have_text("scripted-1")
    assert len(hydra.request("list")) == 1


def test_a_remembered_browser_needs_no_link_until_it_is_logged_out(hydra, visit):
    first = visit()
    is_live(first)
    address = first.url
    second = visit(address)
    expect(second.locator("main")).to_contain_text("This tab is not logged in")
    first.get_by_label("Remember this browser").check()
    is_live(second)
    first.close(), second.close()
    hydra.cli("restart")

    is_live(morning := visit(address))

    hydra.cli("web", "--logout")
    for page in (morning, visit(address)):
        expect(page.locator("main")).to_contain_text("This tab is not logged in")
    assert morning.evaluate("() => localStorage.length") == 0


def test_a_page_whose_daemon_has_moved_names_the_command_to_run(hydra, visit):
    is_live(page := visit())
    with socket.create_server(("127.0.0.1", 0)) as spare:
        hydra.env["HYDRA_WS_PORT"] = str(spare.getsockname()[1])
    hydra.cli("restart")
    expect(page.get_by_role("alert").locator("code")).to_have_text("hydra web")
    page.goto(hydra.json("web")["url"])
    is_live(page)


def test_a_diff_that_is_slow_to_arrive_is_not_taken_for_a_lost_connection(hydra, repo, visit):
    session = hydra.bash("it", "echo new > file", worktree=True)
    hydra.until("it", state="finished")
    page = visit()
    page.clock.install()
    relay = Relay(page, hold="diff", after=1, with_the_rest=True)
    page.evaluate("(id) => location.hash = `#/changes/${id}`", session["sessionId"])
    relay.wait()
    page.clock.run_for(60_000)
    expect(page.locator("main")).to_contain_text("Loading the diff")
    relay.release()
    expect(page.locator(".lines .added")).to_have_text(["+new"])
    assert relay.connections == 1
