"""Set-ups that nobody waits for."""

import pytest

from hydra_daemon.errors import HydraError
from support.hydra import SLEEP, eventually
from support.repository import branches


def set_up(hydra, **params):
    given = {
        "name": "it",
        "command": SLEEP,
        "cwd": str(hydra.work),
        "worktree": True,
        "idempotencyKey": "key",
    }
    return hydra.request("set-up", **given | params)


def test_what_can_be_refused_at_once_is_and_nothing_is_listed(hydra, repo):
    for params, cause in [
        ({"base": "nowhere"}, "no commit"),
        ({"cwd": "/"}, "git checkout"),
        ({"worktree": False}, "spawn"),
    ]:
        with pytest.raises(HydraError, match=cause):
            set_up(hydra, **params)
    assert hydra.request("set-ups") == [] and set_up(hydra)["key"] == "key"


def test_its_key_starts_one_session_which_a_late_cancellation_leaves(hydra, repo):
    set_up(hydra, setup=f"until test -e {hydra.root}/go; do sleep 0.05; done")
    with pytest.raises(HydraError, match="under way already"):
        set_up(hydra)
    (hydra.root / "go").touch()
    session = hydra.until("it", state="running")
    assert hydra.request("check-key", key="key")["sessionId"] == session["sessionId"]
    with pytest.raises(HydraError, match="has started"):
        hydra.request("cancel-set-up", key="key")
    assert hydra.request("set-ups") == []


def test_one_that_the_daemons_death_cut_short_is_listed_as_failed_without_its_environment(hydra, repo):
    set_up(hydra, setup=f"touch {hydra.root}/begun; sleep 999", env=hydra.env | {"TOKEN": "s3cr3t"})
    eventually((hydra.root / "begun").exists)
    hydra.kill_daemon(), hydra.up()
    (failed,) = hydra.request("set-ups")
    assert "daemon stopped" in failed["failure"] and "s3cr3t" not in str(failed)
    eventually(lambda: branches(repo) == ["main"])
    hydra.request("cancel-set-up", key="key")
    assert hydra.request("set-ups") == []
