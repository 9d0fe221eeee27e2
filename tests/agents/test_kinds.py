"""What holds of every kind, and of the code around them."""

import ast
from pathlib import Path

import pytest

import hydra_daemon
from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.kinds import KINDS
from hydra_shell.script import script

PACKAGE = Path(hydra_daemon.__file__).parent


def identifiers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        yield from filter(None, (getattr(node, field, None) for field in ("id", "attr", "name", "arg")))


def test_no_code_outside_agents_is_named_for_a_vendor():
    """import-linter sees imports alone."""
    vendors = [name for name, kind in KINDS.items() if kind.profile]
    modules = {path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "agents")}
    named = {
        str(path.relative_to(PACKAGE))
        for path in modules
        for name in identifiers(path)
        if any(vendor in name.lower() for vendor in vendors)
    }
    assert len(modules) > 100
    assert not named


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_has_a_script_that_answers_all_that_the_loop_asks(name):
    text = script(f"agents/{name}.sh").decode()
    for function in (
        "choose_command",
        "turn_in_flight",
        "note_how_it_was_left",
        "person_quit",
        "failed_before_start",
    ):
        assert f"\n{function}() {{" in text


def test_no_agents_identity_is_handed_on_and_its_settings_are():
    settings = {"CLAUDE_CONFIG_DIR": "a", "CLAUDE_CODE_MAX_RETRIES": "b", "CODEX_HOME": "c", "TERMINFO": "d"}
    identity = {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "x", "CODEX_THREAD_ID": "y", "HYDRA_LIFE": "0"}
    assert inheritable(settings | identity) == settings
