"""What comes from the table of operations."""

from typing import get_args

import click
import pytest

from hydra_daemon.api import table
from hydra_daemon.base.connection import REQUEST_TIMEOUT
from hydra_daemon.cli.main import hydra as group
from hydra_daemon.model import RestartPolicy


def choices_of(command, name):
    params = group.get_command(click.Context(group), command).params
    return next(param.type.choices for param in params if param.name == name)


def test_the_command_line_offers_what_the_daemon_accepts():
    assert choices_of("exec", "restart") == get_args(RestartPolicy)


def test_the_page_is_offered_them_too(hydra):
    hydra.define_agent("mine")
    choices = hydra.request("choices")
    assert "acceptEdits" in choices.pop("permissionMode")
    assert "high" in choices.pop("effort")
    assert choices == {"agent": ["claude", "codex", "mine"], "restart": list(get_args(RestartPolicy))}


@pytest.mark.parametrize(
    ("operation", "params", "timeout"),
    [
        (table.STATUS, {"name": "a"}, REQUEST_TIMEOUT),
        (table.KILL, {"name": "a"}, None),
        (table.SPAWN, {"worktree": False}, REQUEST_TIMEOUT),
        (table.SPAWN, {"worktree": True}, None),
        (table.DELIVER, {}, REQUEST_TIMEOUT),
        (table.DELIVER, {"wait": True}, None),
    ],
)
def test_a_client_gives_up_only_on_what_should_not_take_long(operation, params, timeout):
    assert operation.timeout_for(params) == timeout


def test_a_person_cannot_call_a_tool_nor_an_agent_a_command(unix):
    bridge = unix.bridge("agent")
    assert "no command 'reply'" in bridge.refusal("reply", text="hello")
    assert "no such tool" in bridge.call("down", fails=True)
    assert "no such tool" in bridge.call("spawn", command=["true"], fails=True)
