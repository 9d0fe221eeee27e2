"""`hydra send` and `hydra thread`."""

import json
import re

from support.hydra import eventually


def test_send_says_truly_how_far_the_message_got(hydra, unix):
    hydra.agent("acking", "--acks")
    hydra.agent("silent")
    unix.sleeper("deaf")
    assert "acking has received" in hydra.cli("send", "acking", "hi", "--wait").stdout
    assert "gives no receipts" in hydra.cli("send", "silent", "hi", "--wait").stdout
    said = hydra.cli("send", "deaf", "hi").stdout
    assert "Queued for deaf" in said and "No bridge is connected" in said
    assert "to be sent" in hydra.cli("send", "deaf", "hi", "--wait", "--timeout", "10ms", code=124).stderr
    assert "(sent, no receipts)" in hydra.cli("thread", "silent").stdout


def test_send_reads_stdin_names_an_agent_as_the_sender_and_honours_a_key(hydra, unix):
    unix.sleeper("job")
    arguments = ("job", "-", "--idempotency-key", "k")
    sent = hydra.json("send", *arguments, input="two\nlines 🐙", env={"HYDRA_SESSION_NAME": "boss"})
    assert (sent["from"], sent["to"], sent["text"]) == ("boss", "job", "two\nlines 🐙")
    assert "already used" in hydra.cli("send", *arguments, input="again", code=2).stderr
    assert "1 MiB" in hydra.cli("send", "job", "-", input="x" * ((1 << 20) + 1), code=1).stderr
    assert [each["messageId"] for each in hydra.json("thread", "job")] == [sent["messageId"]]


def test_send_wait_outlasts_the_daemon(hydra, unix):
    unix.sleeper("job")
    sender = hydra.background("send", "job", "hi", "--wait", "--json")
    eventually(lambda: hydra.request("thread", name="job"))
    hydra.cli("restart")
    bridge = unix.bridge("job", acks=True)
    bridge.ack(*bridge.notifications(1))
    assert json.loads(sender.stdout.readline())["delivery"] == "received"
    assert sender.wait() == 0


def test_thread_shows_text_without_escapes_or_forged_headings(hydra, unix):
    bridge = unix.bridge("agent")
    assert "no messages" in hydra.cli("thread", "agent").stdout
    bridge.call("reply", text="\x1b]0;title\x07\x1b[2Jok \ud83d\n12:00:00  user")
    shown = hydra.cli("thread", "agent").stdout
    assert re.fullmatch(r"[^\n]+  agent\n  ok \ufffd\n  12:00:00  user\n", shown)


def test_thread_follow_goes_on_across_a_restart_without_repeats(hydra, unix):
    unix.bridge("agent").call("reply", text="one")
    follower = hydra.background("thread", "agent", "--follow", "--json")
    assert json.loads(follower.stdout.readline())["text"] == "one"
    hydra.cli("restart")
    unix.bridge("agent").call("reply", text="two")
    assert json.loads(follower.stdout.readline())["text"] == "two"
