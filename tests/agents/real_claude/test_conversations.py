"""Prompts, and which conversation the real Claude Code is in."""

import uuid

import pytest

from hydra_daemon.agents.prompts import CARRY_ON
from support.mock_model import Held


@pytest.fixture
def earlier(spawn, model):
    """An idle agent that has been told of a heron."""
    model.script("Noted.")
    agent = spawn("Remember the heron.", name="earlier")
    agent.wait_until_saved("Noted.")
    agent.wait_until("idle")
    return agent


@pytest.mark.parametrize("prompt", ["/exit", " /clear now", "mcp", "!touch made", "--version please"])
def test_prompt_that_looks_like_a_command_stays_text(hydra, spawn, model, prompt):
    agent = spawn("-", input=prompt)

    assert any(text.endswith(prompt) for text in model.wait_for().user_texts)
    agent.wait_until("idle")
    assert agent.ledger.exits == {}
    assert not (hydra.work / "made").exists()


def test_mention_in_a_prompt_attaches_nothing(hydra, spawn, model):
    for path in (hydra.work / "notes.txt", hydra.work / "my notes", hydra.home / "diary"):
        path.write_text("the-contents")
    mentions = (
        "@notes.txt,",
        '@"my notes"',
        "@notes.txt#L1",
        "@~/diary",
        "\N{IDEOGRAPHIC FULL STOP}@notes.txt",
    )

    spawn(f"{' '.join(mentions)} @{hydra.work}/notes.txt and keep @dataclass and me@notes.txt")

    text = model.wait_for().text
    assert "the-contents" not in text
    assert text.count("\\@") == len(mentions) + 1
    assert "and keep @dataclass and me@notes.txt" in text


def test_prompt_of_200_kb_reaches_the_model_whole_and_once(spawn, model):
    prompt = "/exit \N{BIRD}\t$(true) " + " ".join(f"w{number}" for number in range(33_000))
    assert len(prompt) > 200_000
    model.script(held := Held())

    agent = spawn("-", input=prompt)

    held.wait_until_asked()
    assert prompt in model.requests[0].text
    assert "mcp__hydra__reply" in model.requests[0].tools
    agent.wait_until_saved("w32999")
    agent.kill()
    assert model.wait_for(CARRY_ON).text.count(prompt) == 1


def test_agent_given_a_long_prompt_still_takes_keys(spawn, model):
    agent = spawn("-", input="many words " * 20_000)
    model.wait_for("many words")

    agent.enter("are you there")

    model.wait_for("are you there")


def test_resume_carries_on_an_earlier_conversation(hydra, spawn, model, earlier):
    hydra.cli("kill", "earlier")

    agent = spawn("Which bird was it?", "--resume", earlier.conversation)

    assert "Remember the heron." in model.wait_for("Which bird was it?").text
    assert agent.session["conversationId"] == earlier.conversation


@pytest.mark.parametrize("conversation", [str(uuid.UUID(int=7)), "heron"])
def test_resume_of_an_unknown_conversation_is_refused(hydra, conversation):
    assert "no conversation" in hydra.cli("spawn", "--resume", conversation, code=1).stderr
    assert hydra.json("list", "--ended") == []


def test_resume_of_a_conversation_that_a_live_session_is_in_is_refused(hydra, earlier):
    refusal = hydra.cli("spawn", "--resume", earlier.conversation, code=1)

    assert "earlier" in refusal.stderr
    assert len(hydra.json("list", "--ended")) == 1


def test_fork_copies_the_history_and_goes_its_own_way_after_a_crash(home, spawn, model, earlier):
    model.script(held := Held())
    fork = spawn("Remember the otter.", "--fork", "earlier")
    held.wait_until_asked()
    fork.wait_until_saved("Remember the otter.")

    fork.kill()

    request = model.wait_for(CARRY_ON)
    assert [request.text.count(f"Remember the {animal}.") for animal in ("heron", "otter")] == [1, 1]
    assert fork.conversation != earlier.conversation
    assert "otter" not in home.transcript(earlier.conversation)


def test_fork_killed_before_its_first_message_still_has_the_history(spawn, model, earlier):
    fork = spawn("--fork", "earlier")
    fork.wait_until("idle")

    fork.kill()

    fork.enter("Which bird was it?")
    assert "Remember the heron." in model.wait_for("Which bird was it?").text


def test_respawn_keeps_the_conversation_and_takes_new_settings(hydra, model, earlier):
    conversation = earlier.conversation

    hydra.cli("respawn", "earlier", "--model", "claude-sonnet-4-6", "--prompt", "Which bird was it?")

    request = model.wait_for("Which bird was it?")
    assert request.text.count("Remember the heron.") == 1
    assert request.body["model"] == "claude-sonnet-4-6"
    hydra.until("earlier", life=1, conversationId=conversation)


def test_respawn_after_a_quit_brings_the_conversation_back(hydra, model, earlier):
    earlier.enter("/exit")
    hydra.until("earlier", state="finished")

    hydra.cli("respawn", "earlier")

    earlier.enter("Which bird was it?")
    request = model.wait_for("Which bird was it?")
    assert request.text.count("Remember the heron.") == 1
    assert CARRY_ON not in request.text


def test_fresh_respawn_drops_the_history_and_gives_the_prompt_again(hydra, model, earlier):
    conversation, last = earlier.conversation, model.requests[-1]

    hydra.cli("respawn", "earlier", "--fresh")

    request = model.wait_for("Remember the heron.", after=last)
    assert "Noted." not in request.text
    assert earlier.session["conversationId"] == earlier.conversation != conversation
