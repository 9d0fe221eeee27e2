"""10,000 messages to 20 scripted agents whose connections keep dropping."""

import os
import random
import signal

import pytest

from support.hydra import eventually

pytestmark = pytest.mark.slow

SESSIONS, EACH, ROUND = 20, 500, 10


def test_none_is_lost_and_first_sightings_are_in_order(hydra, unix, rounds):
    chance = random.Random(3)
    names = [f"agent-{number}" for number in range(SESSIONS)]
    pids = [hydra.agent(name, "--acks")["pid"] for name in names]
    sender = unix.open()
    for first in rounds(0, EACH, ROUND):
        for name in names:
            for number in range(first, first + ROUND):
                params = {"session": name, "message": f"{name} {number}"}
                sender.send(type="cli", id=number, command="deliver", params=params)
        for _ in range(SESSIONS * ROUND):
            assert sender.read()["ok"]
            if chance.random() < 0.02:
                os.kill(chance.choice(pids), signal.SIGUSR1)

    for name in names:
        eventually(lambda name=name: hydra.request("thread", name=name)[-1]["final"])
        thread = hydra.request("thread", name=name)
        assert [(each["text"], each["delivery"]) for each in thread] == [
            (f"{name} {number}", "received") for number in range(EACH)
        ]
        sightings = [(entry["meta"]["message_id"], entry["content"]) for entry in hydra.agent_log(name)[1:]]
        assert list(dict.fromkeys(sightings)) == [(each["messageId"], each["text"]) for each in thread]
    assert len(hydra.events("bridge.disconnected")) > 50
    assert [session["pid"] for session in hydra.request("list")] == pids
