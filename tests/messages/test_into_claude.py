"""Delivery by inbox, courier and nudge. The test plays Claude Code."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from hydra_daemon.agents.claude.message_input import NUDGE, has_empty_input
from hydra_daemon.base.times import iso
from hydra_daemon.base.wire import LONGEST_INLINE
from support.hydra import SLEEP, eventually

# Draws an input box that holds the file `draft`, and keeps each line that is typed into it.
SCREEN = r"""
while :; do
  printf '\033[2J\033[H───\n\342\235\257 %s\0337\n───\0338' "$(cat draft 2>/dev/null)"
  read -r -t 0.2 line && echo "$line" >>typed
done
"""


def entry(content, kind="user", **more):
    message = {"id": "reply", "usage": {}, "content": content}
    return (
        json.dumps({"type": kind, "timestamp": iso(), "message": message, **more}, separators=(",", ":"))
        + "\n"
    )


class Claude:
    """A supervised session of the `claude` kind, whose hooks and files the test writes."""

    def __init__(self, hydra, name="agent", **params):
        self.hydra, self.name, self.home = hydra, name, hydra.home / ".claude"
        hydra.spawn(name, **params)
        self.follow(0)
        self.transcript = self.home / "projects/work" / f"{self.session['conversationId']}.jsonl"
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        self.transcript.touch()

    def follow(self, life):
        self.session = self.hydra.until(self.name, lambda session: session["pid"], life=life)
        self.files = self.hydra.files(self.name)
        self.is_now("busy")

    def marker(self, kind):
        return self.files / f"{self.session['life']}.{kind}"

    def is_now(self, status):
        (self.home / "sessions").mkdir(parents=True, exist_ok=True)
        (self.home / f"sessions/{self.session['pid']}.json").write_text(json.dumps({"status": status}))

    def writes(self, content, kind="user", **more):
        with self.transcript.open("a") as file:
            file.write(entry(content, kind, **more))

    def fires(self, event):
        life = {"HYDRA_LIFE": str(self.session["life"]), "HYDRA_AGENT_PID": str(self.session["pid"])}
        command = ["bash", self.files / "hook.sh", event]
        subprocess.run(command, input=b"{}", env=self.hydra.env | life, check=True)

    def typed(self):
        path = Path(self.session["cwd"], "typed")
        return path.read_text().splitlines() if path.exists() else []

    def env(self, door):
        return {
            "HYDRA_SESSION_ID": self.session["sessionId"],
            "HYDRA_SESSION_TOKEN": door.token_of(self.name),
            "HYDRA_SESSION_DIR": str(self.files),
            "HYDRA_LIFE": str(self.session["life"]),
        }


@pytest.fixture
def hydra(hydra):
    hydra.env["HYDRA_REDELIVER_AFTER"] = "0.2"
    hydra.profiles(f"[agents.claude]\nstart = {json.dumps(['bash', '-c', SCREEN], ensure_ascii=False)}")
    return hydra


@pytest.fixture
def claude(hydra):
    claude = Claude(hydra)
    claude.marker("ready").touch()
    return claude


def send(hydra, *texts):
    return [hydra.request("deliver", session="agent", message=text)["messageId"] for text in texts]


def ids_in(text):
    return re.findall(r"\[Hydra message (m-\w+) from user]", text)


def outcome(hydra, message_id, wait=True):
    return hydra.request("message", messageId=message_id, wait=wait)["delivery"]


def let_a_control_overtake(hydra, unix):
    """Another agent is sent a message, sits idle and is nudged, so any step that was due before has come."""
    folder = Path(tempfile.mkdtemp(prefix="control-", dir=hydra.work))
    control = Claude(hydra, folder.name, cwd=str(folder))
    control.marker("ready").touch()
    control.is_now("idle")
    unix.bridge(control.name)
    hydra.request("deliver", session=control.name, message="hello")
    eventually(control.typed)


def test_burst_is_one_post_to_the_inbox_and_only_the_transcript_is_a_receipt(
    hydra, unix, claude, inbox, bridges
):
    ids = send(hydra, "/exit", "!ls", "half \ud83d")
    bridge = bridges(**claude.env(unix), **inbox.env)
    post = inbox.next()
    assert ids_in(post) == ids and post.startswith("[Hydra message")
    assert "\n/exit\n" in post and "half \ufffd" in post and "`reply`" in post
    claude.writes(post, "queue-operation")
    claude.writes(ids[1])
    queued = {"type": "queued_command", "prompt": post.split("\n\n")[0]}
    claude.writes("", "attachment", attachment=queued)
    assert outcome(hydra, ids[0]) == "received"
    assert outcome(hydra, ids[1], wait=False) == "sent"
    claude.writes(post)
    assert outcome(hydra, ids[2]) == "received"
    bridge.ask("ping")
    assert bridge.backlog == [] and inbox.posts.empty()


def test_batch_is_sent_again_when_idle_but_not_while_busy(hydra, unix, claude):
    bridge = unix.bridge("agent", inbox=True)
    ids = send(hydra, "first")
    [first] = bridge.texts(1)
    ids += send(hydra, "second")
    let_a_control_overtake(hydra, unix)
    assert bridge.respond("message", messageId=ids[0], wait=True, timeout=0)["exitCode"] == 124
    assert bridge.has_nothing_waiting()
    claude.is_now("idle")
    second, third = bridge.texts(2)
    assert ids_in(first) == ids[:1] and ids_in(second) == ids_in(third) == ids
    assert second != third  # or the inbox would drop it
    eventually(lambda: claude.typed()[:1] == [NUDGE])


def test_batch_is_sent_again_in_a_new_life_but_not_on_a_new_connection(hydra, unix, claude):
    bridge = unix.bridge("agent", inbox=True)
    ids = send(hydra, "hello")
    bridge.texts(1)
    eventually(lambda: outcome(hydra, ids[0], wait=False) == "sent")
    hydra.cli("restart")
    bridge = unix.bridge("agent", inbox=True)
    let_a_control_overtake(hydra, unix)
    assert "not taken in" in bridge.refusal("message", messageId=ids[0], wait=True, timeout=0)
    assert bridge.has_nothing_waiting()
    hydra.request("respawn", name="agent")
    claude.follow(1)
    bridge = unix.bridge("agent", inbox=True)  # first, or the last life's could be given the batch
    claude.marker("ready").touch()
    assert ids_in(bridge.texts(1)[0]) == ids


def test_message_does_not_overtake_the_first_prompt(hydra, unix):
    claude = Claude(hydra, prompt="the task")
    bridge = unix.bridge("agent", inbox=True)
    [message_id] = send(hydra, "hello")
    for hook in (claude.marker("ready").touch, claude.marker("asked").unlink):
        let_a_control_overtake(hydra, unix)
        assert "to be sent" in bridge.refusal("message", messageId=message_id, wait=True, timeout=0)
        hook()
    assert ids_in(bridge.texts(1)[0]) == [message_id]


def test_with_hooks_turned_off_delivery_begins_once_it_is_idle(hydra, unix):
    hydra.env["HYDRA_DIALOG_AFTER"] = "0.2"
    Claude(hydra, prompt="the task").is_now("idle")
    ids = send(hydra, "hello")
    assert ids_in(unix.bridge("agent", inbox=True).texts(1)[0]) == ids


def test_long_text_goes_in_a_private_file(hydra, unix, claude):
    bridge = unix.bridge("agent", inbox=True)
    send(hydra, "a" * LONGEST_INLINE, text := "b" * (LONGEST_INLINE + 1))
    [post] = bridge.texts(1)
    assert "a" * LONGEST_INLINE in post
    claude.writes(post)
    path = Path(re.search(r"in the file (\S+)", bridge.texts(1)[0])[1])
    assert (path.parent, path.read_text()) == (claude.files / "messages", text)
    assert path.stat().st_mode & 0o077 == 0


def test_beside_a_node_bridge_one_courier_carries_the_messages(hydra, unix, claude, inbox, bridges):
    claude.marker("inbox").touch()
    node = unix.bridge("agent")
    assert not claude.marker("tools").exists()
    node.send(type="request_tools")
    node.expect("tools_update")
    eventually(claude.marker("tools").exists)
    ids = send(hydra, "hello")
    bridges("--courier", **claude.env(unix), **inbox.env)
    assert ids_in(inbox.next()) == ids
    assert bridges("--courier", **claude.env(unix), **inbox.env).process.wait(60) == 0
    assert bridges("--courier", **claude.env(unix)).process.wait(60) == 0
    assert node.has_nothing_waiting()
    assert hydra.session("agent")["generation"] == 1


def test_older_node_bridge_is_given_its_tools_twice(unix, claude):
    older = unix.bridge("agent", pid=None)
    assert older.expect("registered") == older.welcome
    eventually(claude.marker("tools").exists)


def test_sent_is_final_for_an_agent_that_keeps_no_transcript(hydra, unix, claude):
    claude.transcript.unlink()
    bridge = unix.bridge("agent", inbox=True)
    ids = send(hydra, "hello")
    bridge.texts(1)
    claude.fires("UserPromptSubmit")
    hydra.until("agent", activity="working")
    claude.is_now("idle")
    assert outcome(hydra, ids[0]) == "sent"
    assert bridge.has_nothing_waiting()


def test_last_resort_is_one_fixed_line_and_never_touches_a_draft(hydra, unix, claude):
    (hydra.work / "draft").write_text("half typed")
    eventually(lambda: "half typed" in hydra.request("peek", name="agent")["screen"])
    claude.is_now("idle")
    bridge = unix.bridge("agent")
    ids = send(hydra, "!rm -rf x", "second", "third")
    let_a_control_overtake(hydra, unix)
    assert bridge.respond("message", messageId=ids[0], wait=True, timeout=0)["exitCode"] == 124
    assert claude.typed() == []
    (hydra.work / "draft").unlink()
    eventually(claude.typed)
    claude.is_now("busy")
    fetched = bridge.call("fetch_messages", limit=2)
    assert re.findall(r"m-\w+", fetched) == ids[:2] and "1 more" in fetched
    claude.writes(
        [{"type": "tool_use", "id": "c", "name": "mcp__hydra__fetch_messages", "input": {}}], "assistant"
    )
    claude.writes([{"type": "tool_result", "tool_use_id": "c", "content": fetched}])
    assert outcome(hydra, ids[1]) == "received"
    assert set(claude.typed()) == {NUDGE}


@pytest.mark.parametrize(
    ("screen", "empty"),
    [
        ("───\n\u276f\xa0\n───", True),
        ("───\n\u276f\xa0draft\n───", False),
        ("───\n\u276f\xa0\n  a draft's second line\n───", False),
        ("Do you want to proceed?\n\u276f 1. Yes\n  2. No", False),
    ],
)
def test_only_an_empty_input_box_may_be_typed_into(screen, empty):
    assert has_empty_input(screen) == empty


def test_channel_is_used_when_the_inbox_cannot_be_reached(hydra, bridges):
    hydra.up()
    bridge = bridges("--name", "agent", CLAUDE_CODE_MESSAGING_SOCKET=str(hydra.root / "gone.sock"))
    bridge.call("list_sessions")
    ids = send(hydra, "hello")
    assert ids_in(bridge.expect(method="notifications/claude/channel")["params"]["content"]) == ids


def test_hand_started_agent_that_takes_a_message_in_and_quits_has_received_it(hydra, unix):
    home = hydra.home / ".claude"
    for folder in ("sessions", "projects/work"):
        (home / folder).mkdir(parents=True)
    agent = subprocess.Popen(SLEEP, env=hydra.env)
    (home / f"sessions/{agent.pid}.json").write_text('{"status": "busy"}')
    bridge = unix.bridge(
        "agent", agentPid=agent.pid, claudeHome=str(home), claudeSessionId="talk", inbox=True
    )
    [message_id] = send(hydra, "hello")
    taken_in = entry(bridge.texts(1)[0])
    eventually(lambda: outcome(hydra, message_id, wait=False) == "sent")
    hydra.kill_daemon()
    (home / "projects/work/talk.jsonl").write_text(taken_in)
    agent.kill()
    agent.wait()

    hydra.up()

    hydra.until("agent", state="finished")
    eventually(lambda: outcome(hydra, message_id, wait=False) == "received")
