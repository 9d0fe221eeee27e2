"""Permission modes are an agent's own, and every door checks them against the same list."""

import pytest

from hydra_daemon.agents.kinds import offered_permission_modes
from hydra_daemon.tasks.fields import BadField, checked

MODES = "manual, plan, acceptEdits, auto, dontAsk, bypassPermissions"


def test_help_and_the_page_offer_the_modes_but_not_their_synonyms(hydra):
    for command in (["spawn"], ["run"], ["task", "add"]):
        assert f"One of: {MODES}." in " ".join(hydra.cli(*command, "--help").stdout.split())
    assert hydra.request("choices")["permissionMode"] == offered_permission_modes()


@pytest.mark.parametrize("command", [["spawn"], ["run", "review", "a topic"], ["task", "add", "a"]])
def test_a_misspelt_mode_starts_nothing_and_gets_the_list(hydra, command):
    refusal = hydra.cli(*command, "--permission-mode", "acceptedits", code=2).stderr
    assert f"'acceptedits' is not a permission mode. Give one of {MODES}." in refusal
    assert hydra.request("list", ended=True) == hydra.request("runs") == hydra.request("tasks") == []


def test_a_task_is_refused_a_misspelt_mode_as_it_is_written():
    assert checked("a", "permissionMode", "default") == "default"
    for field, value in (("permissionMode", "yolo"), ("roles", {"critic": {"permissionMode": "yolo"}})):
        with pytest.raises(BadField, match=f"'yolo' is not a permission mode. Give one of {MODES}"):
            checked("a", field, value)
