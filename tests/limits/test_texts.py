"""A message or prompt of 1 MiB, and 1,000 undelivered messages."""

import json

import pytest

from support.hydra import MIB, eventually

# The limit counts bytes of UTF-8. In JSON these take one, three and six times as many.
CHARACTERS = ["x", "\N{SNAKE}", "\x01"]


def mebibyte_of(character):
    return character * (MIB // len(character.encode()))


@pytest.mark.parametrize("character", CHARACTERS, ids=ascii)
def test_message_of_1_mib_arrives_whole_and_one_byte_more_is_refused(hydra, character):
    text = mebibyte_of(character)
    hydra.agent("a", "--acks")
    assert "at most 1 MiB" in hydra.cli("send", "a", "-", input=f"{text}x", code=1).stderr
    hydra.cli("send", "a", "-", "--wait", input=text)
    assert [entry["content"] == text for entry in hydra.agent_log("a")[1:]] == [True]
    assert [message["text"] == text for message in hydra.json("thread", "a")] == [True]


@pytest.mark.parametrize("character", CHARACTERS, ids=ascii)
def test_prompt_of_1_mib_arrives_whole_and_one_byte_more_is_refused(hydra, character):
    text = mebibyte_of(character)
    hydra.profiles(f"[agents.copier]\nstart = {json.dumps(['cp', '{prompt_file}', 'copy'])}")
    spawn = ("spawn", "--agent", "copier", "--name", "a", "-")
    assert "at most 1 MiB" in hydra.cli(*spawn, input=f"{text}x", code=1).stderr
    assert len(hydra.request("list", ended=True)) == 1
    hydra.cli(*spawn, input=text)
    hydra.until("a", state="finished")
    assert (hydra.work / "copy").read_bytes() == text.encode()


def test_reply_of_1_mib_is_stored_and_one_byte_more_is_refused(door):
    bridge = door.bridge("a")
    assert "at most 1 MiB" in bridge.call("reply", text="x" * (MIB + 1), fails=True)
    bridge.call("reply", text="x" * MIB)
    assert [len(message["text"]) for message in bridge.request("thread", name="a")] == [MIB]


def test_full_queue_that_is_larger_than_the_cap_arrives_in_order(hydra, unix, rounds):
    def text(number):
        return f"{number:04}".ljust(300_000, "x")

    unix.sleeper("a")
    sender = unix.open()
    for number in rounds(1000):
        sender.request("deliver", session="a", message=text(number))
    assert "1,000 undelivered" in sender.refusal("deliver", session="a", message="one too many")
    bridge = unix.bridge("a", acks=True)
    for number in rounds(1000):
        frame = bridge.expect("notification")
        assert (frame["content"] == text(number)) is True, number  # spares pytest a diff of that size
        bridge.ack(frame)
    eventually(lambda: sender.respond("deliver", session="a", message="room again")["ok"])
    assert bridge.texts(1) == ["room again"]
