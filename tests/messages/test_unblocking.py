import time

import pytest

from hydra_daemon.base.times import from_iso
from support.hydra import eventually

LIMITED = "start; turn; fail rate_limit 'API Error: 429'"


@pytest.fixture
def hydra(hydra):
    hydra.env["HYDRA_RETRY_DELAY"] = "200ms"
    return hydra


def prompts(hydra, name):
    return [message for message in hydra.request("thread", name=name) if message["to"] == name]


def test_an_agent_is_prompted_after_each_failure_and_spends_no_restart(hydra, standin):
    standin("it", f"{LIMITED}; cue again; turn; fail server_error 529; sit")
    (first,) = eventually(lambda: prompts(hydra, "it"))
    assert "a rate limit" in first["text"]
    released = time.time()

    (hydra.work / "again").touch()

    (second,) = eventually(lambda: prompts(hydra, "it")[1:])
    assert from_iso(second["at"]) - released > 0.4 - 0.02
    assert hydra.session("it")["restartsLeft"] == 10


def test_a_prompt_that_is_not_taken_in_needs_a_person_and_is_withdrawn_once_one_came(hydra, standin):
    hydra.env["HYDRA_DIALOG_AFTER"] = "1"
    standin("it", f"{LIMITED}; cue person; turn; finish; sit")
    hydra.until("it", lambda it: "a menu may be open" in it["activityDetail"], activity="needs_input")

    (hydra.work / "person").touch()

    hydra.until("it", activity="idle")
    assert [prompt["delivery"] for prompt in prompts(hydra, "it")] == ["withdrawn"]


def test_a_new_daemon_does_not_prompt_twice_for_one_error(hydra, standin):
    standin("it", f"{LIMITED}; sit")
    eventually(lambda: prompts(hydra, "it"))
    hydra.kill_daemon()

    hydra.up()

    hydra.until("it", lambda it: "has been prompted" in it["activityDetail"], activity="blocked")
    assert len(prompts(hydra, "it")) == 1


def test_a_refused_login_is_never_retried(hydra, standin):
    standin("refused", "start; turn; fail authentication_failed 401; sit")
    hydra.until("refused", activity="blocked")
    standin("limited", f"{LIMITED}; sit")

    eventually(lambda: prompts(hydra, "limited"))

    assert prompts(hydra, "refused") == []
    assert "Log in again" in hydra.cli("why", "refused").stdout


def test_menu_that_is_still_open_at_the_reset_gets_esc_and_no_other_key(hydra, standin):
    menu = "echo 'Stop and wait for limit to reset'; echo 'Esc to cancel'; status waiting"
    limit = """hook StopFailure '"error":"rate_limit"'"""
    standin("it", f'start; turn; {menu}; {limit}; read -rsn1 key; printf %q "$key" >key; sit')
    eventually(lambda: prompts(hydra, "it"))
    assert (hydra.work / "key").read_text() == r"$'\E'" and len(hydra.events("session.menu_closed")) == 1
