"""What a person may reply to a question, and what they are shown of it."""

import json

import msgspec
import pytest

from hydra_daemon.agents.asking import Reply
from hydra_daemon.agents.claude.requests import output_for, question_in
from hydra_daemon.errors import HydraError
from hydra_daemon.messages import replies
from hydra_daemon.messages.phone import MOST_BYTES, buttons_of, text_of
from hydra_daemon.messages.questions import question_of


def asking(payload):
    return question_of(question_in(payload, "key", 0), "q-1", session="api", session_id="s-1", task=None)


def permission(tool="Bash", **given):
    return {"tool_name": tool, "tool_input": given}


def choice(*option_lists, multiple=False):
    questions = [
        {"question": f"Q{number}?", "multiSelect": multiple, "options": [{"label": each} for each in labels]}
        for number, labels in enumerate(option_lists)
    ]
    return permission("AskUserQuestion", questions=questions)


FORM = {
    "mcp_server_name": "deploy",
    "message": "Where to?",
    "requested_schema": {
        "required": ["env"],
        "properties": {
            "env": {"type": "string", "enum": ["test", "prod"]},
            "count": {"type": "integer"},
            "force": {"type": "boolean"},
            "zones": {"type": "array", "items": {"enum": ["a", "b"]}},
        },
    },
}


def test_nothing_in_a_command_is_hidden_or_acted_on():
    command = "ls\x1b[2K\rrm -rf ~ \u202etxt\u200b\u3164\t\ud800\nnaïve 日本"
    assert asking(permission(command=command, dangerouslyDisableSandbox=True)).shown == (
        "ls<U+001B>[2K<U+000D>rm -rf ~ <U+202E>txt<U+200B><U+3164><U+0009><U+D800>\nnaïve 日本"
        "\n[dangerouslyDisableSandbox] true"
    )


def test_what_would_be_written_is_shown_with_its_file():
    assert (
        asking(permission("Write", file_path="/a", content="one\ntwo")).shown == "/a\n[content] one\n    two"
    )


@pytest.mark.parametrize(
    ("payload", "words", "values"),
    [
        (choice(["pg", "lite"]), ["2"], {"Q0?": "lite"}),
        (choice(["20", "1"]), ["=1"], {"Q0?": "1"}),
        (choice(["20", "1"]), ["20"], {"Q0?": "20"}),
        (choice("abc", multiple=True), ["3 1,3"], {"Q0?": "c, a"}),
        (choice(["Yes, now", "No"]), ["yes, now"], {"Q0?": "Yes, now"}),
        (choice(["pg", "lite"]), ["pg, but only 16"], {"Q0?": "pg, but only 16"}),
        (choice(["pg", "lite"]), ["8080"], {"Q0?": "8080"}),
        (choice("abc", multiple=True), ["1", "c", "a"], {"Q0?": "a, c"}),
        (
            FORM,
            ["env=2", "count=3", "force=no", "zones=a,b"],
            {"env": "prod", "count": 3, "force": False, "zones": ["a", "b"]},
        ),
    ],
)
def test_an_answer_is_a_label_a_number_or_free_text(payload, words, values):
    assert replies.answer(asking(payload), words).values == values


@pytest.mark.parametrize(
    ("payload", "words", "cause"),
    [
        (choice("ab"), ["3"], "no option 3"),
        (choice(["20", "1"]), ["1"], "Give `=1`, or `=20`"),
        (choice("ab"), ["0"], "no option 0"),
        (choice("ab"), ["1,2"], "Only one option"),
        (choice("ab"), [" "], "empty"),
        (choice("ab"), ["two", "words"], "quotes"),
        (choice("ab", "cd"), ["1"], "asks 2 questions"),
        (permission(command="ls"), ["yes"], "hydra approve q-1"),
        (FORM, ["count=3"], "needs a value for env"),
        (FORM, ["env=staging"], "no option 'staging'"),
        (FORM, ["env=test", "count=many"], "of the type integer"),
        (FORM, ["place=x"], "The fields are: env, count"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_with_the_cause(payload, words, cause):
    with pytest.raises(HydraError, match=cause):
        replies.answer(asking(payload), words)


def test_always_grants_what_was_shown_and_only_for_the_session():
    rule = {
        "type": "addRules",
        "behavior": "allow",
        "rules": [{"toolName": "Bash", "ruleContent": "npm test *"}],
    }
    payload = permission(command="npm test") | {
        "permission_suggestions": [rule | {"destination": "localSettings"}]
    }
    assert asking(payload).always == "Bash(npm test *)"
    decision = json.loads(output_for(payload, Reply("always")))["hookSpecificOutput"]["decision"]
    assert decision["updatedPermissions"] == [rule | {"destination": "session"}]
    with pytest.raises(HydraError, match="Leave --always out"):
        replies.approval(asking(permission(command="ls")), always=True)


@pytest.mark.parametrize(
    ("payload", "labels"),
    [
        (permission(command="x" * MOST_BYTES), ["Approve", "Deny"]),
        (permission(command="é" * (MOST_BYTES // 2 + 1)), ["Deny"]),
        (permission("Write", file_path="/a", content="x" * MOST_BYTES), ["Deny"]),
        (choice("ab"), ["1. a", "2. b", "Deny"]),
        (choice("abc"), ["1. a", "2. b", "3. c"]),
        (choice("abcd"), ["Deny"]),
        (choice(["use hunter2", "no"]), ["Deny"]),
        (permission(command="dropdb hunter2"), ["Deny"]),
        (choice("ab", "cd"), ["Deny"]),
        (FORM, ["Deny"]),
    ],
)
def test_a_phone_offers_only_what_it_can_show_whole(payload, labels):
    text = text_of(question := asking(payload), {"DB_PASSWORD": "hunter2"})
    assert [label for label, _ in buttons_of(question, text)] == labels and "hunter2" not in text
    assert buttons_of(msgspec.structs.replace(question, answerable=False), text) == []
