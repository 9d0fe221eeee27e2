"""Messages, on their way into the real Claude Code."""

import re
import shlex
import subprocess

import pytest

from docs.pages import printed
from hydra_daemon.agents.claude.message_input import NUDGE
from hydra_daemon.base.paths import StateDir
from support.claude import INPUT_LINE
from support.hydra import eventually
from support.mock_model import Held, ToolCall


def deliveries(hydra, name="agent"):
    return [message["delivery"] for message in hydra.request("thread", name=name) if message["delivery"]]


def test_burst_of_sixty_survives_the_deaths_of_agent_and_daemon_in_order(hydra, spawn, model):
    agent = spawn()
    model.script(held := Held())

    def send(numbers):
        with hydra.connect() as connection:
            for number in numbers:
                connection.request("deliver", {"session": "agent", "message": f"note-{number:02}."})

    send(range(10))
    held.wait_until_asked()
    send(range(10, 20))  # these wait in the agent's memory, or in the daemon's queue
    agent.kill()
    send(range(20, 40))
    hydra.until("agent", life=1, bridge="connected")
    hydra.kill_daemon()
    hydra.up()
    send(range(40, 60))

    eventually(lambda: deliveries(hydra) == ["received"] * 60, lambda: deliveries(hydra))
    last = model.wait_for("note-59.")
    sightings = (int(n) for request in model.requests for n in re.findall(r"note-(\d\d)\.", request.text))
    assert list(dict.fromkeys(sightings)) == list(range(60))
    assert len(set(re.findall(r"note-\d\d\.", last.text))) == 60  # the crash took none out of its memory


def test_message_to_a_busy_agent_is_sent_and_only_then_received(hydra, spawn, model):
    model.script(held := Held(ToolCall("mcp__hydra__list_sessions")))
    spawn("Do the job.")
    held.wait_until_asked()

    hydra.cli("send", "agent", "One more thing.")

    eventually(lambda: deliveries(hydra) == ["sent"])
    held.release()
    eventually(lambda: deliveries(hydra) == ["received"])
    assert model.wait_for("One more thing.").text.count("One more thing.") == 1


def test_message_that_looks_like_a_command_stays_text(hydra, spawn, model):
    (hydra.work / "notes.txt").write_text("the-contents")
    agent = spawn()
    texts = ("!touch made", "/exit", "@notes.txt", "tab\there \N{BIRD}\\")

    for text in texts:
        hydra.cli("send", "agent", text, "--wait")

    seen = model.wait_for(texts[-1]).text
    assert [text for text in texts if f"\n{text}\n" not in seen] == []
    assert "the-contents" not in seen
    assert not (hydra.work / "made").exists()
    assert agent.ledger.exits == {}


def test_same_text_twice_arrives_twice(hydra, spawn, model):
    spawn()

    for _ in range(2):
        hydra.cli("send", "agent", "Go on.", "--wait")

    model.wait_for(lambda request: request.text.count("Go on.") == 2)
    assert hydra.events("message.resent") == []


@pytest.mark.parametrize("state", ["state", "my (it's) [own], ${HOME}"])
def test_long_message_can_be_read_without_permission(hydra, spawn, model, state):
    hydra.state = StateDir(hydra.root / state)
    hydra.env["HYDRA_STATE_DIR"] = str(hydra.state.root)
    text = "\n".join(f"line {number}" for number in range(1500)) + "x" * 30_000
    model.script(
        lambda request: ToolCall("Read", file_path=re.search(r"/tmp/.+/m-\w+\.txt", request.latest)[0])
    )
    spawn()

    hydra.cli("send", "agent", "-", "--wait", input=text)

    [result] = model.wait_for(lambda request: request.tool_results).tool_results
    assert text.splitlines()[-1] in result


def test_draft_in_the_pane_is_untouched(hydra, spawn, model):
    agent = spawn()
    agent.wait_until("idle")
    agent.draft("half a thought")

    hydra.cli("send", "agent", "Which bird is it?", "--wait")

    request = model.wait_for("Which bird is it?")
    assert "half a thought" not in request.text
    agent.wait_until("idle")
    agent.press("Enter")
    assert "half a thought" in model.wait_for(after=request).user_texts


def test_message_waits_behind_a_permission_dialog_and_does_not_answer_it(hydra, spawn, model):
    model.script(ToolCall("Bash", command="touch made"))
    agent = spawn("Make a file.")
    agent.wait_for_screen("Do you want to proceed?")

    hydra.cli("send", "agent", "1")

    eventually(lambda: deliveries(hydra) == ["sent"])
    agent.press("Escape")
    eventually(lambda: deliveries(hydra) == ["received"])
    assert not (hydra.work / "made").exists()


def test_killed_bridge_comes_back_under_the_same_agent(hydra, spawn, model):
    agent = spawn()
    before = hydra.until("agent", bridge="connected")
    [wrapper] = agent.descendants("keep-bridge.sh")
    [bridge] = wrapper.children()

    bridge.kill()

    hydra.until("agent", bridge="connected", generation=before["generation"] + 2)
    model.script(ToolCall("mcp__hydra__reply", chat_id=before["threadId"], text="Still here."))
    hydra.cli("send", "agent", "Are you there?", "--wait")
    model.wait_for(lambda request: request.tool_results)
    assert [message["text"] for message in hydra.json("thread", "agent")] == ["Are you there?", "Still here."]
    assert (agent.session["pid"], agent.session["life"]) == (before["pid"], 0)


def add_bridge_as_documented(hydra):
    line = printed("reference/agents.md", "claude mcp add")
    subprocess.run(shlex.split(line), env=hydra.env, cwd=hydra.work, stdin=subprocess.DEVNULL, check=True)


def test_agent_started_by_hand_joins_and_gets_a_message(hydra, model):
    hydra.up()
    add_bridge_as_documented(hydra)
    terminal = ("tmux", "-u", "-f", "/dev/null", "-S", hydra.root / "terminal.sock", "new-session", "-d")

    subprocess.run([*terminal, "claude --permission-mode manual"], env=hydra.env, cwd=hydra.work, check=True)

    [joined] = eventually(lambda: hydra.request("list"))
    assert (joined["agent"], joined["cwd"]) == ("external", str(hydra.work))
    assert joined["name"].startswith("project-")
    hydra.cli("send", joined["name"], "Which bird is it?", "--wait")
    model.wait_for("Which bird is it?")
    assert deliveries(hydra, joined["name"]) == ["received"]


def test_spawned_agent_has_one_bridge_though_the_user_has_added_one(hydra, spawn):
    add_bridge_as_documented(hydra)

    agent = spawn()

    hydra.cli("send", "agent", "Are you there?", "--wait")
    assert [session["generation"] for session in hydra.request("list")] == [1]
    assert len(agent.descendants("bridge")) == 2  # the wrapper, and its child


class TestWhereTheInboxRefusesMessages:
    @pytest.fixture(autouse=True)
    def closed_inbox(self, hydra, home, model):
        hydra.env["HYDRA_REDELIVER_AFTER"] = "300ms"
        (home.config / "settings.json").write_text('{"crossSessionInbound": "refuse"}')
        fetch = ToolCall("mcp__hydra__fetch_messages", channel="")
        model.otherwise = lambda request: fetch if NUDGE in request.latest else "OK."

    @pytest.mark.parametrize("prompt", [(), ("Do the job.",)], ids=["untouched", "after a turn"])
    def test_one_fixed_line_has_the_agent_fetch_them(self, hydra, spawn, model, prompt):
        spawn(*prompt)

        hydra.cli("send", "agent", "!Which bird is it?", "--wait", "--timeout", "60")

        request = model.wait_for("Which bird is it?")
        assert "!Which bird is it?" in request.tool_results[0]
        assert (request.text.count("Which bird is it?"), request.text.count(NUDGE)) == (1, 1)
        assert deliveries(hydra) == ["received"]

    def test_line_is_not_added_to_a_draft(self, hydra, spawn, model):
        control = spawn(name="control")
        agent = spawn()
        agent.wait_until("idle")
        agent.draft("half a thought")

        hydra.cli("send", "agent", "Which bird is it?")
        # These two take longer than the first would have, had nothing been in its way.
        for _ in range(2):
            hydra.cli("send", control.name, "Anything?", "--wait", "--timeout", "60")

        assert f"{INPUT_LINE}half a thought" in [line.rstrip() for line in agent.screen().splitlines()]
        assert hydra.events("message.nudged", "agent") == []
        agent.press("C-u")
        assert "half a thought" not in model.wait_for("Which bird is it?").text
