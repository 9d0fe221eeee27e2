"""What people read in `list`, `status`, `wait` and `why`."""

import re

import pytest

from hydra_daemon.host.processes import boot_id
from support.repository import git


def test_list_shows_the_repository_and_follows_the_branch(hydra, repo):
    hydra.bash("job", "until test -e go; do sleep 0.05; done")
    hydra.until("job", repository=repo.name, branch="main")
    assert f"{repo.name}:main" in hydra.cli("list").stdout
    git(repo, "switch", "--create", "topic")
    hydra.until("job", branch="topic")


@pytest.mark.parametrize(("policy", "has_budget"), [("never", False), ("always", True)])
def test_status_shows_the_settings_and_a_budget_only_where_there_is_one(hydra, policy, has_budget):
    hydra.define_standin()
    hydra.spawn("it", agent="standin", model="opus", restart=policy, unattended=True, maxTokens=5000)
    shown = hydra.cli("status", "it").stdout.lower()
    for setting in ("model:? +opus", f"restart:? +{policy}", "unattended:? +yes", "max tokens:? +5,000"):
        assert re.search(setting, shown)
    assert ("restarts left" in shown) == has_budget


def test_wait_honours_every_goal_and_its_timeout_says_how_things_are(hydra):
    hydra.spawn("long", ["sleep", "600"])
    hydra.spawn("short", ["true"])
    for goals in (("running", "idle"), ("idle", "running")):
        assert hydra.json("wait", "long", "--for", goals[0], "--for", goals[1])["state"] == "running"
    assert [each["name"] for each in hydra.json("wait", "long", "short", "--any")] == ["short"]
    assert "long is still running" in hydra.cli("wait", "long", "short", "--timeout", "1", code=124).stderr
    assert "ended before it was idle" in hydra.cli("wait", "long", "short", "--for", "idle", code=1).stderr


def test_after_a_reboot_a_row_says_when_it_was_restored(hydra):
    hydra.spawn("job", ["sleep", "600"])
    hydra.until("job", state="running")
    ledger = hydra.files("job") / "ledger"
    hydra.cut_power()
    ledger.write_text(ledger.read_text().replace(boot_id(), "another-boot"))

    hydra.up()

    assert hydra.until("job", lambda it: it["restoredAt"], life=1)["lastExit"]["rebooted"]
    assert re.search(r"restored at \d\d:\d\d$", hydra.cli("list").stdout.strip())


def test_advice_uses_the_id_once_the_name_is_anothers(hydra):
    first = hydra.spawn("job", ["false"], restart="never")["sessionId"]
    hydra.until("job", state="failed")
    assert "hydra respawn job" in hydra.cli("why", first).stdout
    hydra.spawn("job", ["sleep", "600"])
    assert f"hydra respawn {first}" in hydra.cli("why", first).stdout


def test_agent_that_is_not_on_the_path_may_be_an_alias(hydra):
    hydra.profiles('[agents.claude]\nstart = ["only-an-alias"]')
    refusal = hydra.cli("spawn", code=1).stderr
    assert "likely an alias" in refusal and "`start`" in refusal


def test_limit_that_cannot_be_measured_is_refused(hydra):
    hydra.profiles('[agents.other]\nstart = ["sleep", "600"]')
    for flag in ("--max-cost", "--max-tokens"):
        assert f"{flag} cannot be kept" in hydra.cli("spawn", "--agent", "other", flag, "5", code=1).stderr
    assert hydra.request("list", ended=True) == []
