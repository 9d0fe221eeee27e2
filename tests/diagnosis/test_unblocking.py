import time
from itertools import pairwise

import pytest

from hydra_daemon.times import from_iso
from support.hydra import eventually

LIMITED = "start; turn; fail rate_limit 'API Error: 429'"


@pytest.fixture
def hydra(hydra):
    hydra.env["HYDRA_RETRY_DELAY"] = "200ms"
    return hydra


def prompts(hydra, name):
    return [message for message in hydra.request("thread", name=name) if message["to"] == name]


def test_each_failure_in_a_row_waits_twice_as_long(hydra, standin):
    standin("it", f"{LIMITED}; for n in 1 2 3; do cue $n; turn; fail server_error 529; done; sit")
    released = []
    for count in (1, 2, 3):
        eventually(lambda count=count: len(prompts(hydra, "it")) == count)
        released.append(time.time())
        (hydra.work / str(count)).touch()

    eventually(lambda: len(prompts(hydra, "it")) == 4)

    waits = [
        from_iso(prompt["at"]) - at for prompt, at in zip(prompts(hydra, "it")[1:], released, strict=True)
    ]
    assert [wait > least - 0.02 for wait, least in zip(waits, (0.4, 0.8, 1.6), strict=True)] == [True] * 3
    assert hydra.session("it")["restartsLeft"] == 10


def test_a_stated_reset_time_is_waited_for(hydra, standin):
    hydra.up()
    reset = int(time.time()) + 3
    standin("it", f"start; turn; fail rate_limit 'usage limit reached|{reset}'; sit")

    (prompt,) = eventually(lambda: prompts(hydra, "it"))

    assert from_iso(prompt["at"]) > reset - 0.02
    assert "a rate limit" in prompt["text"]


def test_sessions_that_were_blocked_together_are_prompted_apart(hydra, standin):
    hydra.env["HYDRA_RETRY_DELAY"] = "2"
    names = ("a", "b", "c")
    for name in names:
        standin(name, "start; turn; cue go; fail rate_limit 429; sit")
        hydra.until(name, activity="working")
    (hydra.work / "go").touch()

    times = sorted(from_iso(eventually(lambda name=name: prompts(hydra, name))[0]["at"]) for name in names)

    assert [later - earlier > 0.18 for earlier, later in pairwise(times)] == [True, True]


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
