"""Delivery by an agent's own queue. The test plays Codex; `make test-codex` has the real one."""

import json
import os
import re
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from hydra_daemon.base.times import iso
from hydra_daemon.errors import HydraError
from support.hydra import alive, eventually

# Keeps what is queued, a file in the home for each call. The files `broken` and `slow` make it so.
CODEX = """
[[ $1 == queue ]] || exec sleep 600
cd ~ || exit
[[ -e broken ]] && { echo 'the queue is locked' >&2; exit 1; }
printf '%s\\n' "$2" "$3" >draft && mv draft "queued.$(ls | grep -c queued)"
while [[ -e slow ]]; do sleep 0.02; done
"""


class Codex:
    def __init__(self, hydra):
        self.hydra = hydra
        hydra.profiles(f"[agents.codex]\nstart = {json.dumps(['bash', '-c', CODEX, '-'])}")
        hydra.spawn("one", agent="codex")
        hydra.until("one", lambda session: session["pid"])
        self.files = hydra.files("one")
        self.first_prompt = f"[Hydra {(self.files / 'conversation').read_text().strip()} 0] Hello"

    def begins_a_conversation(self):
        """As the real one does, it picks the id itself, and only its first prompt says whose it is."""
        self.conversation = str(uuid.uuid4())
        self.rollout = self.rollout_of(self.conversation)
        self.takes_in(self.first_prompt)
        self.hydra.until("one", conversationId=self.conversation)

    def rollout_of(self, conversation, time="10-00"):
        path = self.hydra.home / f".codex/sessions/2026/01/01/rollout-{time}-{conversation}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def queued(self, count):
        eventually((self.hydra.home / f"queued.{count - 1}").exists)
        return [path.read_text() for path in sorted(self.hydra.home.glob("queued.*"))]

    def takes_in(self, text, rollout=None):
        with (rollout or self.rollout).open("a") as file:
            payload = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
            entry = {"timestamp": iso(), "type": "response_item", "payload": payload}
            file.write(json.dumps(entry, separators=(",", ":")) + "\n")


@pytest.fixture
def codex(hydra):
    return Codex(hydra)


def send(hydra, text):
    return hydra.request("deliver", session="one", message=text)["messageId"]


def delivery(hydra, message_id, **params):
    return hydra.request("message", messageId=message_id, **params)["delivery"]


def test_messages_wait_for_the_conversation_and_only_its_rollout_is_a_receipt(hydra, unix, codex):
    bridge = unix.bridge("one")
    first, second = send(hydra, "--help"), send(hydra, "half \ud83d")
    assert bridge.has_nothing_waiting() and delivery(hydra, first) == "queued"

    codex.begins_a_conversation()

    [call] = codex.queued(1)
    assert call.startswith(f"--thread={codex.conversation}\n--message=[Hydra message {first} from user]\n")
    assert "\n--help\n" in call and "half \ufffd" in call and "SendMessage" not in call
    eventually(lambda: delivery(hydra, second) == "sent")
    codex.takes_in(call)
    assert delivery(hydra, second, wait=True) == "received"
    assert bridge.has_nothing_waiting()


def test_the_conversation_is_neither_a_strangers_nor_a_later_fork(hydra, codex):
    hydra.cli("down")
    stranger, own, fork = (str(uuid.uuid4()) for _ in range(3))
    codex.takes_in(f"What does {codex.first_prompt} mean?", codex.rollout_of(stranger, "09-00"))
    codex.takes_in(codex.first_prompt, codex.rollout_of(own, "10-00"))
    codex.takes_in(codex.first_prompt, codex.rollout_of(fork, "11-00"))
    hydra.up()

    hydra.until("one", conversationId=own)
    assert (codex.files / "conversation").read_text() == f"{own}\n"


def test_a_lost_rollout_gives_way_to_the_next_one_with_the_label(hydra, codex):
    codex.begins_a_conversation()
    codex.rollout.unlink()
    os.kill(hydra.session("one")["pid"], signal.SIGKILL)
    hydra.until("one", lambda session: session["pid"], life=1)
    lost = codex.conversation

    codex.begins_a_conversation()

    assert hydra.session("one")["conversationId"] != lost


def test_what_is_in_the_queue_is_not_queued_again_after_a_crash_of_agent_or_daemon(hydra, unix, codex):
    codex.begins_a_conversation()
    unix.bridge("one")
    first = send(hydra, "first")
    eventually(lambda: delivery(hydra, first) == "sent")
    os.kill(hydra.session("one")["pid"], signal.SIGKILL)
    hydra.until("one", lambda session: session["pid"], life=1)
    hydra.kill_daemon()
    hydra.up()
    assert unix.bridge("one").has_nothing_waiting()

    codex.takes_in(*codex.queued(1))
    second = send(hydra, "second")

    assert [re.findall(r"message (m-\w+)", call) for call in codex.queued(2)] == [[first], [second]]


def test_a_message_that_the_queue_refuses_stays_queued_and_is_tried_again(hydra, unix, codex):
    (broken := hydra.home / "broken").touch()
    codex.begins_a_conversation()
    unix.bridge("one")
    first = send(hydra, "first")
    eventually(lambda: "`codex queue` failed: the queue is locked" in hydra.log())
    assert delivery(hydra, first) == "queued"

    broken.unlink()

    assert first in codex.queued(1)[0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_daemon_that_ends_while_it_queues_repeats_nothing_unless_it_must_and_then_says_so(
    hydra, unix, codex, number
):
    (slow := hydra.home / "slow").touch()
    codex.begins_a_conversation()
    unix.bridge("one")
    first = send(hydra, "first")
    codex.queued(1)
    os.kill(daemon := hydra.request("ping")["pid"], number)
    eventually(lambda: not alive(daemon) or not is_served(hydra))
    slow.unlink()
    eventually(lambda: not alive(daemon))

    hydra.up()
    assert delivery(hydra, first) == ("sent" if number == signal.SIGTERM else "queued")
    unix.bridge("one")

    if number == signal.SIGKILL:
        assert ["Sent again" in call for call in codex.queued(2)] == [False, True]


def is_served(hydra):
    with suppress(HydraError), hydra.connect() as connection:
        return connection.request("ping", timeout=1)
    return False


def test_messages_arrive_after_the_agents_directory_was_renamed(hydra, unix, codex):
    codex.begins_a_conversation()
    unix.bridge("one")
    hydra.work.rename(hydra.root / "elsewhere")
    assert send(hydra, "hello") in codex.queued(1)[0]


def test_a_crash_log_holds_the_end_of_the_rollout(hydra, codex):
    codex.begins_a_conversation()
    codex.takes_in("last words")
    os.kill(hydra.session("one")["pid"], signal.SIGKILL)
    crash_log = hydra.until("one", lambda session: session["lastExit"])["lastExit"]["crashLog"]
    assert "last words" in Path(crash_log, "transcript.jsonl").read_text()


def test_text_that_no_argument_can_hold_goes_in_a_file(hydra, unix, codex):
    codex.begins_a_conversation()
    unix.bridge("one")
    message_id = send(hydra, "a\0b")
    assert str(path := codex.files / f"messages/{message_id}.txt") in codex.queued(1)[0]
    assert path.read_text() == "a\0b"


def test_a_bridge_that_acknowledges_by_itself_is_left_to_it(hydra, unix, codex):
    codex.begins_a_conversation()
    bridge = unix.bridge("one", acks=True)
    message_id = send(hydra, "hello")
    bridge.ack(*bridge.notifications(1))
    assert delivery(hydra, message_id, wait=True) == "received"
    assert not list(hydra.home.glob("queued.*"))
