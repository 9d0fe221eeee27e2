"""Who may be a session's bridge, over both transports."""

import os
import signal
import subprocess

import pytest

from hydra_daemon.messages.flapping import SWAPS_ALLOWED, WINDOW, FlapGuard
from support.hydra import alive


def refusal_of(door, **fields):
    peer = door.open()
    peer.send(type="register", **fields)
    words = peer.last_words()
    assert [frame["type"] for frame in peer.backlog] == ["error"]
    return words


def test_connect_and_disconnect_each_raise_the_generation(door, hydra):
    before = door.sleeper("job")
    bridge = door.bridge("job")
    assert bridge.welcome["sessionId"] == before["sessionId"]
    hydra.until("job", bridge="connected", generation=1)
    bridge.close()
    assert hydra.until("job", bridge="disconnected", generation=2)["pid"] == before["pid"]


def test_wrong_token_is_refused_and_changes_nothing(door, hydra):
    session_id = door.sleeper("job")["sessionId"]
    holder = door.bridge("job")
    for wrong in ("0" * 64, "", "\ud83d"):
        assert "sessionToken is wrong" in refusal_of(door, sessionId=session_id, sessionToken=wrong)
    assert holder.has_nothing_waiting()
    assert hydra.session("job")["generation"] == 1


def test_missing_token_is_accepted_only_on_the_unix_socket(door):
    session_id = door.sleeper("job")["sessionId"]
    if door.transport == "unix":
        assert door.open().register(session_id).welcome["tools"]
    else:
        assert "needs its sessionToken" in refusal_of(door, sessionId=session_id)


def test_frames_behind_a_refused_register_are_discarded(unix, hydra):
    session_id = unix.sleeper("job")["sessionId"]
    peer = unix.open()
    peer.write(
        b'{"type":"register","sessionId":"%s","sessionToken":"x"}\n' % session_id.encode()
        + b'{"type":"tool_call","id":"1","name":"reply","args":{"text":"hi"}}'
    )
    assert "wrong" in peer.last_words()
    assert hydra.request("thread", name="job") == []


def test_malformed_register_is_refused_and_makes_no_session(door, hydra):
    assert "sessionId" in refusal_of(door)
    assert "Expected `str`" in refusal_of(door, sessionId=7)
    assert "not a valid session id" in refusal_of(door, sessionId="../up")
    assert "not a valid session id" in refusal_of(door, sessionId="x" * 65)
    assert "connectionRole" in refusal_of(door, sessionId="a", connectionRole="boss")
    assert "courier" in refusal_of(door, sessionId="a", connectionRole="courier")
    assert hydra.request("list", ended=True) == []
    assert door.open().register("x" * 64)


def test_tool_call_before_register_closes_the_connection(door):
    peer = door.open()
    peer.send(type="tool_call", id="1", name="list_sessions", args={})
    assert "tool_result" not in peer.last_words()


def test_ended_session_loses_its_bridge_and_takes_no_other(door, hydra):
    session_id, token = door.sleeper("job")["sessionId"], door.token_of("job")
    bridge = door.bridge("job")
    hydra.request("kill", name="job")
    assert "job has ended" in bridge.last_words()
    assert "job has ended" in refusal_of(door, sessionId=session_id, sessionToken=token)
    assert hydra.session("job")["bridge"] == "disconnected"


def test_newcomer_replaces_the_holder_whose_close_is_not_a_disconnect(door, hydra):
    door.sleeper("job")
    first, second = door.bridge("job"), door.bridge("job")
    assert "Another bridge" in first.last_words()
    hydra.request("deliver", session="job", message="hello")
    assert second.texts(1) == ["hello"]
    assert hydra.session("job")["bridge"] == "connected"
    assert hydra.events("bridge.disconnected") == []


def test_fighting_bridges_are_damped_and_reported_and_the_agent_lives(door, hydra):
    before, token = door.sleeper("job"), door.token_of("job")
    holder = [door.bridge("job") for _ in range(1 + SWAPS_ALLOWED)][-1]
    assert hydra.events("bridge.flapping") == []
    for _ in range(10):
        assert "Two bridges" in refusal_of(door, sessionId=before["sessionId"], sessionToken=token)
    assert len(hydra.events("bridge.flapping", "job")) == 1
    assert holder.call("list_sessions")
    assert alive(before["pid"]) and hydra.session("job")["life"] == 0
    holder.close()
    hydra.until("job", bridge="disconnected")
    assert door.bridge("job")


def test_bridge_that_reconnects_often_is_not_a_fight(unix, hydra):
    for generation in range(2, 32, 2):
        unix.bridge("solo").close()
        hydra.until("solo", generation=generation)
    assert hydra.events("bridge.flapping") == []


def test_damping_lasts_while_the_rival_insists_and_ends_after_a_quiet_window():
    rivalry, times = FlapGuard(), range(0, 600, 5)
    verdicts = [rivalry.challenge(now) for now in times]
    assert verdicts[: SWAPS_ALLOWED + 1] == ["replace"] * SWAPS_ALLOWED + ["refuse and report"]
    assert set(verdicts[SWAPS_ALLOWED + 1 :]) == {"refuse"}
    assert rivalry.challenge(times[-1] + WINDOW) == "replace"


def test_occasional_replacements_are_never_damped():
    rivalry = FlapGuard()
    assert {rivalry.challenge(turn * WINDOW / SWAPS_ALLOWED) for turn in range(50)} == {"replace"}


def test_control_connection_calls_tools_and_never_replaces_the_bridge(door, hydra):
    door.sleeper("job")
    bridge, control = door.bridge("job"), door.bridge("job", connectionRole="control")
    control.call("reply", text="from the side")
    hydra.request("deliver", session="job", message="hello")
    assert bridge.texts(1) == ["hello"]
    assert control.has_nothing_waiting()
    control.close()
    assert bridge.has_nothing_waiting()
    assert hydra.until("job", bridge="connected")["generation"] == 1


def test_second_register_cannot_change_who_a_connection_is(door, hydra):
    bridge = door.bridge("one")
    bridge.send(type="register", sessionId="two")
    assert "already registered as one" in bridge.expect("error")["error"]
    assert [session["name"] for session in hydra.request("list")] == ["one"]


def test_unknown_id_makes_an_external_session(door, hydra):
    bridge = door.bridge("visitor", cwd="/srv/site", claudeSessionId="c-1")
    shown = {"agent": "external", "state": "running", "cwd": "/srv/site", "conversationId": "c-1"}
    assert shown.items() <= hydra.session("visitor").items()
    assert "started by hand" in bridge.refusal("kill", name="visitor")
    bridge.close()
    hydra.until("visitor", state="unreachable")
    hydra.request("deliver", session="visitor", message="while away")
    assert door.bridge("visitor").texts(1) == ["while away"]


def test_external_session_cannot_take_the_name_of_a_live_one(door):
    door.sleeper("job")
    assert "name of another session" in refusal_of(door, sessionId="job")


@pytest.mark.parametrize("daemon_was_down", [False, True])
def test_external_session_ends_with_its_agent_and_can_come_back(unix, hydra, daemon_was_down):
    with subprocess.Popen(["sleep", "600"], env=hydra.env) as agent:
        bridge = unix.bridge("visitor", agentPid=agent.pid)
        bridge.call("reply", text="kept")
        if daemon_was_down:
            hydra.kill_daemon()
        os.kill(agent.pid, signal.SIGKILL)
    bridge.close()
    hydra.up()
    hydra.until("visitor", state="finished")
    assert "kept" in unix.bridge("visitor").call("fetch_messages")
    assert hydra.session("visitor")["state"] == "running"


def test_health_counts_bridges_by_role(door, hydra):
    door.sleeper("critic", role="critic")
    door.bridge("main")
    assert hydra.request("health")["roles"] == {
        "critic": {"total": 1, "connected": 0, "disconnected": 1},
        "main": {"total": 1, "connected": 1, "disconnected": 0},
    }
