"""queued, sent, received: what is promised of a message, and when a sender is refused."""

import os
import signal

import pytest

from support.hydra import MIB, eventually


def deliveries(hydra, name):
    return [(each["delivery"], each["final"]) for each in hydra.request("thread", name=name) if each["to"]]


def wait_until_sent(hydra, name):
    """A bridge can have a message a moment before the daemon has recorded that."""
    eventually(lambda: ("sent", False) in deliveries(hydra, name))


def send(peer, session, *texts):
    return [peer.request("deliver", session=session, message=text) for text in texts]


def test_message_is_queued_then_sent_then_received(door, hydra):
    thread = door.sleeper("job")["threadId"]
    sent = door.open().request("deliver", session="job", message="hello", initiator="ada")
    assert deliveries(hydra, "job") == [("queued", False)]
    bridge = door.bridge("job", acks=True)
    [note] = bridge.notifications(1)
    meta = {
        "chat_id": thread,
        "message_id": sent["messageId"],
        "user": "ada",
        "user_id": "ada",
        "ts": sent["at"],
    }
    assert (note["content"], note["meta"]) == ("hello", meta)
    eventually(lambda: deliveries(hydra, "job") == [("sent", False)])
    bridge.ack(note)
    assert bridge.request("message", messageId=sent["messageId"], wait=True)["delivery"] == "received"


def test_without_receipts_sent_is_final_and_never_repeated(door, hydra):
    bridge = door.bridge("agent")
    sent = bridge.request("deliver", session="agent", message="once", wait=True)
    assert (sent["delivery"], sent["final"], bridge.texts(1)) == ("sent", True, ["once"])
    assert door.bridge("agent").has_nothing_waiting()


def test_one_unreceipted_batch_is_out_at_a_time(door, hydra):
    door.sleeper("job")
    send(door.open(), "job", "a", "b")
    bridge = door.bridge("job", acks=True)
    a, b = bridge.notifications(2)
    wait_until_sent(hydra, "job")
    send(bridge, "job", "c")
    bridge.ack(a)
    assert bridge.has_nothing_waiting()
    assert deliveries(hydra, "job") == [("received", True), ("sent", False), ("queued", False)]
    bridge.ack(b)
    assert bridge.texts(1) == ["c"]


@pytest.mark.parametrize("victim", ["bridge", "agent", "daemon"])
def test_unreceipted_message_outlives_a_death_and_keeps_its_id(door, hydra, victim):
    pid = door.sleeper("job")["pid"]
    bridge = door.bridge("job", acks=True)
    send(bridge, "job", "taken in", "in flight", "behind it")
    bridge.ack(*bridge.notifications(1))
    [in_flight] = bridge.notifications(1)
    if victim == "agent":
        os.kill(pid, signal.SIGKILL)
        hydra.until("job", lambda session: session["pid"], life=1)
    if victim == "daemon":
        hydra.kill_daemon()
        hydra.up()
    bridge.close()
    again, behind = door.bridge("job", acks=True).notifications(2)
    assert (again, behind["content"]) == (in_flight, "behind it")


def test_bridge_that_outlasts_its_agent_is_given_nothing(unix, hydra):
    hydra.env["HYDRA_RESTART_DELAY"] = "30"
    os.kill(unix.sleeper("job")["pid"], signal.SIGKILL)
    pid = hydra.until("job", lambda session: session["pid"], life=1)["pid"]
    bridge = unix.bridge("job")
    os.kill(pid, signal.SIGKILL)
    hydra.until("job", pid=None)
    send(bridge, "job", "between lives")
    assert bridge.has_nothing_waiting()
    assert deliveries(hydra, "job") == [("queued", False)]


def test_only_the_recipient_can_acknowledge(door, hydra):
    bridge, other = door.bridge("agent", acks=True), door.bridge("other", acks=True)
    send(bridge, "agent", "mine")
    wait_until_sent(hydra, "agent")
    other.ack(*bridge.notifications(1))
    for odd in (None, 7, "\ud83d", "m-" + "0" * 16):
        other.send(type="ack", messageId=odd)
    assert other.has_nothing_waiting()
    assert deliveries(hydra, "agent") == [("sent", False)]


def test_awkward_text_arrives_whole_at_the_scripted_agent(door, hydra):
    texts = [
        "🐙👩‍👩‍👧",
        "\ud83d alone \udc19",
        "x" * MIB,
        "🐙" * (MIB // 4),
        "\x01" * MIB,
        "/exit\n\x00\x1b[2J",
    ]
    hydra.agent("agent", "--acks")
    peer = door.open()
    last = send(peer, "agent", *texts)[-1]
    assert peer.request("message", messageId=last["messageId"], wait=True)["delivery"] == "received"
    assert [entry["content"] for entry in hydra.agent_log("agent")[1:]] == texts
    assert [each["text"] for each in hydra.json("thread", "agent")] == texts


def test_message_past_1_mib_or_empty_or_misaddressed_is_refused(door, hydra):
    peer = door.bridge("agent")
    assert "1 MiB" in peer.refusal("deliver", session="agent", message="x" * (MIB + 1))
    assert "1 MiB" in peer.refusal("deliver", session="agent", message="é" * (MIB // 2 + 1))
    assert "empty" in peer.refusal("deliver", session="agent", message=" ")
    assert "Did you mean agent?" in peer.refusal("deliver", session="agnet", message="hi")
    assert "kept for Hydra" in peer.refusal("deliver", session="agent", message="hi", initiator="hydra")
    assert deliveries(hydra, "agent") == []


@pytest.mark.slow
def test_full_queue_refuses_the_sender_until_there_is_room(door, hydra):
    door.sleeper("job")
    peer = door.open()
    send(peer, "job", *map(str, range(1000)))
    assert "1,000 undelivered" in peer.refusal("deliver", session="job", message="x", idempotencyKey="k")
    bridge = door.bridge("job", acks=True)
    bridge.ack(*bridge.notifications(1))
    bridge.request("deliver", session="job", message="x", idempotencyKey="k")
    assert len(deliveries(hydra, "job")) == 1001


def test_ended_session_refuses_new_messages_and_keeps_the_old_for_a_respawn(door, hydra):
    door.sleeper("job")
    peer = door.open()
    peer.send(
        type="cli", id="w", command="deliver", params={"session": "job", "message": "old", "wait": True}
    )
    peer.request("kill", name="job")
    assert "ended before it took in" in peer.expect("cli-response", id="w")["error"]
    assert "hydra respawn job" in peer.refusal("deliver", session="job", message="new")
    peer.request("respawn", name="job")
    assert door.bridge("job").texts(1) == ["old"]


def test_removing_a_session_says_what_was_undelivered(unix, hydra):
    unix.sleeper("job")
    send(unix.open(), "job", "a", "b")
    hydra.request("kill", name="job")
    assert hydra.request("rm", name="job")["withdrawn"] == 2


def test_idempotency_key_is_good_once_across_restarts_until_cleared(door, hydra):
    door.sleeper("job")
    peer, request = door.open(), {"session": "job", "message": "pay", "idempotencyKey": "k\ud83d"}
    assert peer.request("check-key", key="k\ud83d")["status"] == "not_found"
    first = peer.request("deliver", **request)
    hydra.kill_daemon()
    hydra.up()
    peer = door.open()
    repeat = peer.respond("deliver", **request)
    assert repeat["exitCode"] == 2 and first["messageId"] in repeat["error"]
    used = {"status": "completed", "sessionId": first["sessionId"], "messageId": first["messageId"]}
    assert used.items() <= peer.request("check-key", key="k\ud83d").items()
    assert [peer.request("clear-key", key="k\ud83d")["cleared"] for _ in range(2)] == [True, False]
    peer.request("deliver", **request)
    assert len(deliveries(hydra, "job")) == 2
    assert peer.request("check-key", key="k" * 1024) and peer.refusal("check-key", key="k" * 1025)


def test_thread_is_paged_and_can_be_waited_on(door):
    peer = door.bridge("agent")
    first, _, last = send(peer, "agent", "a", "b", "c")
    assert [each["text"] for each in peer.request("thread", name="agent", after=first["seq"], limit=1)] == [
        "b"
    ]
    news = {"name": "agent", "after": last["seq"], "wait": True}
    assert peer.request("thread", **news, timeout=0.01) == []
    peer.send(type="cli", id="w", command="thread", params=news)
    peer.call("reply", text="d")
    assert [each["text"] for each in peer.expect("cli-response", id="w")["data"]] == ["d"]
