"""Control frames, bad frames and subscriptions, over both transports."""

import json
import socket
import sqlite3
from contextlib import closing, suppress

import pytest

from support.hydra import MIB, eventually
from support.peers import Closed


def padded_ping(size):
    head = b'{"type":"cli","id":"big","command":"ping","pad":"'
    return head + b"x" * (size - len(head) - 2) + b'"}'


def nested_ping(depth):
    return b'{"type":"cli","id":"deep","command":"ping","pad":%s}' % (b"[" * (depth - 1) + b"]" * (depth - 1))


def test_a_session_is_driven_from_start_to_end(door):
    peer = door.open()
    made = peer.request("spawn", name="job", command=["bash", "-c", "echo hello; exec sleep 600"])
    assert [session["sessionId"] for session in peer.request("list")] == [made["sessionId"]]
    assert peer.request("status", name="job")["state"] == "running"
    eventually(lambda: "hello" in peer.request("peek", name="job")["screen"])
    assert peer.request("respawn", name="job")["life"] == 1
    assert peer.request("health")["sessions"] == {"total": 1, "connected": 0, "disconnected": 1}
    assert peer.request("kill", name="job")["state"] == "stopped"
    assert [exit["cause"] for exit in peer.request("why", name="job")] == ["stopped", "stopped"]


def test_response_echoes_id_and_command_and_params_may_be_left_out(door):
    peer = door.open()
    peer.send(type="cli", id="abc", command="list")
    assert {"id": "abc", "command": "list", "ok": True, "data": []}.items() <= peer.read().items()


@pytest.mark.parametrize(
    ("command", "params", "code", "words"),
    [
        ("lisst", {}, 2, "Did you mean list?"),
        ("status", {}, 2, "name"),
        ("status", {"name": 7}, 2, "Expected `str`"),
        ("status", {"name": "nobody"}, 1, "no session 'nobody'"),
        ("thread", {"name": "x", "limit": 0}, 2, "limit"),
        ("subscribe", {"since": -1}, 2, "since"),
        ("message", {"messageId": "\ud83d"}, 1, "no message"),
    ],
)
def test_bad_request_gets_an_error_and_an_exit_code(unix, command, params, code, words):
    response = unix.open().respond(command, **params)
    assert (response["ok"], response["exitCode"]) == (False, code)
    assert words in response["error"]


def test_pipelined_requests_are_all_answered_and_a_slow_one_holds_none_up(door):
    door.sleeper("job")
    peer = door.open()
    peer.send(type="cli", id="slow", command="wait", params={"name": "job"})
    for number in range(300):
        peer.send(type="cli", id=number, command="deliver", params={"session": "job", "message": str(number)})
    assert [peer.read()["id"] for _ in range(300)] == list(range(300))
    assert [message["text"] for message in peer.request("thread", name="job")] == list(map(str, range(300)))
    peer.request("kill", name="job")
    assert peer.expect("cli-response", id="slow")["data"]["state"] == "stopped"


def test_script_may_close_its_sending_side_and_still_read(unix):
    peer = unix.open()
    peer.send(type="cli", id=1, command="health")
    peer.socket.shutdown(socket.SHUT_WR)
    assert peer.read()["ok"]


def test_malformed_frames_are_refused_and_the_connection_goes_on(door):
    peer = door.open()
    for line in (b"{nope", b"[1]", b'"text"', b'{"n":%s}' % (b"9" * 5000), b"[" * 100_000):
        peer.write(line)
        assert peer.read()["type"] == "error"
    peer.send(type="from-the-future")
    peer.send(type=["odd"])
    assert peer.has_nothing_waiting()


def test_nesting_is_limited_to_100(door):
    peer = door.open()
    peer.write(nested_ping(100))
    assert peer.read()["ok"]
    peer.write(nested_ping(101))
    assert "100 levels" in peer.read()["error"]


def test_arrays_and_objects_are_limited_to_250_000_a_frame(door):
    peer = door.open()
    peer.send(type="cli", id=1, command="ping", pad=[[]] * (250_000 - 2))
    assert peer.read()["ok"]
    peer.send(type="cli", id=2, command="ping", pad=[[]] * (250_000 - 1))
    assert "250,000" in peer.read()["error"]


def test_frame_past_8_mib_costs_only_its_connection(door):
    bystander, peer = door.bridge("bystander"), door.open()
    peer.write(padded_ping(8 * MIB))
    assert peer.read()["ok"]
    with suppress(Closed):
        peer.write(padded_ping(8 * MIB + 1))
    assert ("8 MiB" if door.transport == "unix" else f"limit of {8 * MIB} bytes") in peer.last_words()
    assert json.loads(bystander.call("list_sessions"))[0]["status"] == "connected"


def test_client_that_never_reads_is_dropped_and_slows_nobody(door, hydra):
    other, deaf = door.bridge("other"), door.open()
    other.call("reply", text="x" * MIB)
    with suppress(Closed):
        for number in range(200):
            deaf.send(type="cli", id=number, command="thread", params={"name": "other"})
    assert other.call("set_description", description="still served")
    eventually(lambda: "does not read" in hydra.log())
    deaf.last_words()
    assert len(deaf.backlog) < 200


def test_subscription_replays_then_follows_without_gap_or_repeat(door, hydra):
    writer, subscriber = door.bridge("writer"), door.open()
    for number in range(250):
        writer.call("reply", text=f"before {number}")
    subscriber.send(type="cli", id=1, command="subscribe", params={"since": 2})
    for number in range(50):
        writer.call("reply", text=f"after {number}")
    assert subscriber.read()["type"] == "cli-response"
    journal = hydra.events()[2:]
    assert len(journal) > 300
    assert [subscriber.read() for _ in journal] == [{"type": "event", **event} for event in journal]
    assert subscriber.has_nothing_waiting()


def test_subscription_without_since_begins_now(door):
    writer, subscriber = door.bridge("writer"), door.open()
    latest = subscriber.request("subscribe")["seq"]
    writer.call("reply", text="news")
    event = subscriber.expect("event")
    assert (event["seq"], event["kind"], event["session"]) == (latest + 1, "message.reply", "writer")


def test_subscription_that_would_have_a_gap_is_refused(unix, hydra):
    peer = unix.bridge("writer")
    with closing(sqlite3.connect(hydra.state.database)) as database, database:
        database.execute("DELETE FROM events WHERE seq <= 2")
    assert "from 2 to 2 are no longer kept" in peer.refusal("subscribe", since=1)
    peer.request("subscribe", since=2)
    assert peer.expect("event")["seq"] == 3


@pytest.mark.slow
def test_subscriber_that_stops_reading_is_dropped_and_resumes_from_its_last_seq(door, hydra):
    writer, stalled = door.bridge("writer"), door.open()
    if stalled.websocket:  # left to itself, the kernel may grow this buffer to tens of megabytes
        stalled.websocket.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
    stalled.request("subscribe", since=0)
    # Enough to fill every buffer on the way: TCP on the loopback holds megabytes.
    for _ in range(2 if door.transport == "unix" else 40):
        for number in range(100):
            writer.send(type="tool_call", id=f"{_}.{number}", name="reply", args={"text": "🐙" * 200})
        writer.expect("tool_result", id=f"{_}.99")
        writer.backlog.clear()
    # So many lines rotate the log, before or after the drop.
    eventually(lambda: "does not read" in hydra.log())
    stalled.last_words()
    seen, latest = [event["seq"] for event in stalled.backlog], hydra.events()[-1]["seq"]
    assert len(seen) < latest
    resumed = door.open()
    resumed.request("subscribe", since=seen[-1])
    seen += [resumed.expect("event")["seq"] for _ in range(latest - seen[-1])]
    assert seen == list(range(1, latest + 1))
