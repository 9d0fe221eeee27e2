import json

from playwright.sync_api import expect

from web.browsing import Tunnel, press, row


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
    expect(page.get_by_role("alert")).to_contain_text("The connection is lost")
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
    lost = []

    def relay(browser_side):
        def from_daemon(text):
            if json.loads(text).get("command") == "deliver" and not lost:
                lost.append(text)
                browser_side.close()
            else:
                browser_side.send(text)

        browser_side.connect_to_server().on_message(from_daemon)

    is_live(page)
    page.route_web_socket(lambda url: True, relay)
    page.reload()
    row(page, "it").click()
    page.get_by_label("Message").fill("only once")
    press(page, "Send")
    expect(page.get_by_role("status")).to_contain_text("may not have been done")
    press(page, "Send")
    expect(page.get_by_label("Message")).to_have_value("")
    assert [each["text"] for each in hydra.request("thread", name="it")] == ["only once"]
