"""`hydra bridge`, under the official MCP client and line by line."""

import json
import os
import re
import signal
import socket
import subprocess
from importlib.resources import files

import mcp
import psutil
import pytest

from support.hydra import PATIENCE, eventually
from support.peers import BRIDGE

CHANNEL = "notifications/claude/channel"
LIST_CHANGED = "notifications/tools/list_changed"


def by(door):
    url = door.url
    return [] if door.transport == "unix" else ["--url", url]


def text_of(result):
    return result["content"][0]["text"]


@pytest.fixture
def life(hydra):
    """The variables of a supervised agent's life."""
    return {"HYDRA_SESSION_ID": "agent", "HYDRA_SESSION_DIR": str(hydra.work), "HYDRA_LIFE": "3"}


@pytest.fixture
def mock_daemon(hydra):
    """Returns the next connection's file, once it is registered."""
    hydra.state.create()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(hydra.state.socket))
        listener.listen()
        listener.settimeout(PATIENCE)

        def accept():
            with listener.accept()[0] as connection:
                connection.settimeout(PATIENCE)
                link = connection.makefile("rwb", buffering=0)
            assert json.loads(link.readline())["type"] == "register"
            link.write(b'{"type":"registered","tools":[]}\n')
            return link

        yield accept


async def test_official_client_lists_and_calls_tools(door, hydra):
    arguments = [*BRIDGE[1:], "--name", "agent", *by(door)]
    server = mcp.StdioServerParameters(command=BRIDGE[0], args=arguments, env=hydra.env, cwd=hydra.work)
    async with mcp.Client(server) as client:
        assert "reply" in {tool.name for tool in (await client.list_tools()).tools}
        sent = await client.call_tool("reply", {"text": "héllo 🐙"})
        assert not sent.is_error and sent.content[0].text.startswith("sent (id: m-")
        assert (await client.call_tool("reply", {})).is_error
        hydra.request("deliver", session="agent", message="half \ud83d")
        assert "half \ufffd" in (await client.call_tool("fetch_messages", {})).content[0].text
    assert hydra.request("thread", name="agent")[0]["text"] == "héllo 🐙"


def test_it_declares_the_channel_and_refuses_what_it_does_not_know(bridges):
    bridge = bridges()
    assert bridge.ask("server/discover")["error"]["code"] == -32601
    hello = bridge.ask("initialize", protocolVersion="2026-07-28")["result"]
    assert hello["protocolVersion"] == "2025-11-25"
    assert "claude/channel" in hello["capabilities"]["experimental"]
    assert bridge.ask("tools/call")["error"]["code"] == -32602
    bridge.write(b"{nope")
    assert bridge.expect(id=None)["error"]["code"] == -32700
    bridge.tell("ping", id=0, params=[1])
    assert bridge.expect(id=0)["error"]["code"] == -32600
    assert bridge.ask("ping")["result"] == {}
    assert bridge.close() == 0


def test_it_imports_none_of_the_heavy_libraries(hydra):
    command = [BRIDGE[0], "-X", "importtime", *BRIDGE[1:]]
    done = subprocess.run(command, env=hydra.env, input="", capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "hydra_daemon" in imported
    assert not imported & {"trio", "msgspec", "click", "rich", "psutil", "mcp", "websockets", "ssl"}


def test_message_becomes_a_channel_notification_where_there_is_no_inbox(door, hydra, bridges):
    bridge = bridges("--name", "agent", *by(door))
    bridge.ask("tools/list")
    hydra.until("agent", bridge="connected")
    sent = hydra.request("deliver", session="agent", message="hello 🐙", wait=True)
    params = bridge.expect(method=CHANNEL)["params"]
    assert (params["content"], params["meta"]["message_id"]) == ("hello 🐙", sent["messageId"])
    assert (sent["delivery"], sent["final"]) == ("sent", True)


def test_call_is_held_across_an_outage_and_the_bridge_reconnects(door, hydra, bridges):
    bridge = bridges("--name", "agent", *by(door))
    assert not bridge.call("reply", text="before")["isError"]
    hydra.kill_daemon()
    held = bridge.begin("tools/call", name="reply", arguments={"text": "during"})
    bridge.ask("ping")
    hydra.up()
    assert not bridge.expect(id=held)["result"]["isError"]
    assert [each["text"] for each in hydra.request("thread", name="agent")] == ["before", "during"]


def test_call_in_flight_is_sent_again_under_its_id_unless_it_was_cancelled(mock_daemon, bridges):
    bridge = bridges()
    with mock_daemon() as link:
        cancelled = bridge.begin("tools/call", name="cancelled")
        request = bridge.begin("tools/call", name="kept")
        first = [json.loads(link.readline()) for _ in range(2)][1]
        bridge.tell("notifications/cancelled", params={"requestId": cancelled})
        bridge.ask("ping")
    with mock_daemon() as link:
        assert json.loads(link.readline()) == first
        result = {"type": "tool_result", "id": first["id"], "content": [{"type": "text", "text": "ok"}]}
        link.write(json.dumps(result).encode() + b"\n")
        assert text_of(bridge.expect(id=request)["result"]) == "ok"


def test_keepalive_never_reaches_the_agent(mock_daemon, bridges):
    bridge = bridges()
    with mock_daemon() as link:
        bridge.ask("ping")
        for content in (b"[system] keepalive", b"real"):
            link.write(b'{"type":"notification","content":"%s","meta":{}}\n' % content)
        assert bridge.expect(method=CHANNEL)["params"]["content"] == "real"


def test_call_fails_with_the_remedy_after_a_long_outage(bridges):
    result = bridges("--hold", "0.2").call("reply", text="anyone?")
    assert result["isError"] and "hydra up" in text_of(result)


def test_refusals_are_passed_on_to_the_agent(unix, bridges):
    session_id = unix.sleeper("job")["sessionId"]
    impostor = bridges(HYDRA_SESSION_ID=session_id, HYDRA_SESSION_TOKEN="wrong")
    assert "sessionToken is wrong" in text_of(impostor.call("list_sessions"))
    assert "Check the URL and the token" in text_of(
        bridges(HYDRA_URL=unix.url, HYDRA_TOKEN="wrong").call("list_sessions")
    )
    bridge = bridges()
    bridge.call("list_sessions")
    assert "8 MiB" in text_of(bridge.call("reply", text="x" * (8 << 20)))
    assert not bridge.call("list_sessions")["isError"]


def test_tools_are_announced_when_the_daemon_comes_and_listed_when_it_is_down(hydra, bridges, life):
    bridge = bridges(**life)
    bridge.ask("ping")
    assert not (hydra.work / "3.tools").exists()
    assert bridge.ask("tools/list")["result"]["tools"] == []
    eventually((hydra.work / "3.tools").exists)
    hydra.up()
    bridge.expect(method=LIST_CHANGED)
    tools = bridge.ask("tools/list")["result"]["tools"]
    eventually((hydra.work / "tools.json").exists)
    hydra.kill_daemon()
    assert bridges(**life | {"HYDRA_LIFE": "4"}).ask("tools/list")["result"]["tools"] == tools != []


def test_hand_started_bridge_keeps_its_name_and_a_second_takes_another(hydra, bridges):
    hydra.up()
    first = bridges()
    first.call("list_sessions")
    [session] = hydra.request("list")
    name = session["name"]
    assert re.fullmatch(r"work-[0-9a-f]{6}", name)
    assert (session["cwd"], session["pid"]) == (str(hydra.work), os.getpid())
    first.close()
    hydra.until(name, bridge="disconnected")
    for _ in range(2):
        bridges().call("list_sessions")
    listed = [(each["name"], each["bridge"]) for each in hydra.request("list")]
    assert listed == [(name, "connected"), (f"{name}-2", "connected")]


def test_wrapper_brings_a_killed_bridge_back_on_the_same_stdio(hydra, bridges, life):
    hydra.up()
    wrapper = bridges(command=["bash", str(files("hydra_shell") / "keep-bridge.sh"), *BRIDGE], **life)
    wrapper.call("reply", text="first")
    [bridge] = psutil.Process(wrapper.process.pid).children()
    bridge.send_signal(signal.SIGKILL)
    hydra.until("agent", generation=3)
    assert not wrapper.call("reply", text="second")["isError"]
    assert wrapper.close() == 0
