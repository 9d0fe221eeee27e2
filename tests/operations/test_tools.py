"""The basic tools, over both transports."""

import json
import re

from support.hydra import MIB


def test_tools_are_listed_on_request_as_at_registration(door):
    bridge = door.bridge("agent")
    names = {tool["name"] for tool in bridge.welcome["tools"]}
    assert {"reply", "fetch_messages", "set_description", "list_sessions", "send_to_thread"} <= names
    bridge.send(type="request_tools")
    assert bridge.expect("tools_update")["tools"] == bridge.welcome["tools"]
    bridge.send(type="tools_request", id="t")
    assert bridge.expect("tools_result", id="t")["tools"] == bridge.welcome["tools"]


def test_reply_joins_the_thread(door, hydra):
    bridge = door.bridge("agent")
    thread = hydra.session("agent")["threadId"]
    result = bridge.call("reply", chat_id=thread, text="done 🐙 \ud83d", files=["/tmp/a.png"])
    [reply] = hydra.request("thread", name="agent")
    assert result == f"sent (id: {reply['messageId']})"
    assert (reply["from"], reply["delivery"]) == ("agent", None)
    assert reply["text"] == "done 🐙 \ud83d\nFile: /tmp/a.png"


def test_bad_calls_fail_with_their_reason_and_store_nothing(door, hydra):
    bridge, other = door.bridge("agent"), door.bridge("other").welcome["sessionMetadata"]["threadId"]
    assert bridge.call("format_disk", fails=True) == "format_disk failed: this session has no such tool."
    assert "missing required field `text`" in bridge.call("reply", fails=True)
    assert "Expected `str`" in bridge.call("reply", text=["a"], fails=True)
    assert "empty" in bridge.call("reply", text=" \n", fails=True)
    assert "1 MiB" in bridge.call("reply", text="x" * (MIB + 1), fails=True)
    assert "your thread is" in bridge.call("reply", chat_id=other, text="hi", fails=True)
    assert "own children" in bridge.call("fetch_messages", channel=other, fails=True)
    assert "own children" in bridge.call("set_description", session_id="other", description="x", fails=True)
    bridge.send(type="tool_call", name="reply", args={"text": "no id"})
    assert "`id`" in bridge.expect("error")["error"]
    bridge.send(type="tool_call", id="odd", name=None, args=7)
    assert bridge.expect("tool_result", id="odd")["isError"]
    assert hydra.request("thread", name="agent") == hydra.request("thread", name="other") == []


def test_call_that_is_sent_again_is_carried_out_once_even_across_a_dead_daemon(door, hydra):
    first = door.bridge("agent").call("reply", call_id="once", text="hello")
    hydra.kill_daemon()
    hydra.up()
    assert door.bridge("agent").call("reply", call_id="once", text="hello") == first
    assert len(hydra.request("thread", name="agent")) == 1


def test_another_call_under_a_used_id_is_carried_out(door, hydra):
    for text in ("first", "second"):
        door.bridge("agent").call("reply", call_id="1", text=text)
    assert [message["text"] for message in hydra.request("thread", name="agent")] == ["first", "second"]


def test_fetch_messages_shows_the_latest_oldest_first_and_at_most_100(door):
    bridge = door.bridge("agent")
    assert bridge.call("fetch_messages") == "(no messages)"
    for number in range(101):
        bridge.call("reply", text=f"n{number}")

    def fetched(**arguments):
        lines = bridge.call("fetch_messages", **arguments).split("\n")
        return [int(re.fullmatch(r"\[\S+Z\] agent: n(\d+)  \(id: m-\w+\)", line)[1]) for line in lines]

    assert fetched() == list(range(81, 101))
    assert fetched(limit=2) == [99, 100]
    assert fetched(limit=500) == list(range(1, 101))


def test_description_is_one_harmless_line_of_120_characters(door):
    bridge = door.bridge("agent")
    assert (
        bridge.call("set_description", description="\x1b[31mred\n" + "x" * 200) == "description set for agent"
    )
    [listed] = json.loads(bridge.call("list_sessions"))
    assert listed["description"] == "red " + "x" * 115 + "…"


def test_list_sessions_leaves_out_the_ended_unless_asked(door, hydra):
    hydra.spawn("done", ["true"])
    hydra.until("done", state="finished")
    bridge = door.bridge("agent")
    assert [each["name"] for each in json.loads(bridge.call("list_sessions"))] == ["agent"]
    assert len(json.loads(bridge.call("list_sessions", include_ended=True))) == 2
