"""Questions on a phone."""

import json
import signal

import psutil

from support.hydra import eventually, lines

TWO = "start; turn; ask_to_run first; ask_to_run second; sit"


def decisions(hydra, count):
    return [json.loads(line)["hookSpecificOutput"]["decision"] for line in lines(hydra.work / "told", count)]


def texts(ntfy, *wanted):
    eventually(lambda: [each["message"] for each in ntfy.on_the_phone()] == list(wanted), ntfy.on_the_phone)
    return ntfy.on_the_phone()


def test_a_tap_answers_that_question_once_and_no_other(hydra, ntfy, standin):
    hydra.env["HYDRA_WEB_URL"] = "https://box.example.net"
    session = standin("api", TWO)
    (first,) = texts(ntfy, "first")
    assert first["click"] == f"https://box.example.net/#/session/{session['sessionId']}"
    assert first["title"] == "api asks permission for Bash"
    ntfy.tap(first, "Deny", body="made up")
    ntfy.tap(first, "Deny", body=first["sequence_id"])
    ntfy.tap(first, "Approve")
    (second,) = texts(ntfy, "second")
    ntfy.tap(first, "Approve"), ntfy.tap(second, "Deny"), ntfy.tap(second, "Approve")
    assert [each["behavior"] for each in decisions(hydra, 2)] == ["allow", "deny"]
    ntfy.shows(0)
    assert [each["data"]["by"] for each in hydra.events("question.answered")] == ["ntfy", "ntfy"]
    environment = psutil.Process(hydra.session(session["name"])["pid"]).environ()
    assert not any(
        each in json.dumps([environment, hydra.events(), hydra.log()]) for each in (ntfy.token, ntfy.url)
    )


def test_a_choice_has_its_options_for_buttons(hydra, ntfy, standin):
    question = {"question": "Which?", "options": [{"label": "pg"}, {"label": "lite"}]}
    payload = json.dumps({"tool_name": "AskUserQuestion", "tool_input": {"questions": [question]}})[1:-1]
    standin("api", f"start; turn; ask PermissionRequest '{payload}'; sit")
    ntfy.tap(ntfy.shows()[0], "2. lite")
    assert decisions(hydra, 1)[0]["updatedInput"]["answers"] == {"Which?": "lite"}


def test_what_does_not_fit_cannot_be_approved_and_goes_when_it_is_settled_elsewhere(hydra, ntfy, standin):
    standin("api", f"start; turn; ask_to_run '{'é' * 5000}'; sit")
    (message,) = ntfy.shows()
    assert [each["label"] for each in message["actions"]] == ["Deny"] and "too long" in message["message"]
    hydra.cli("kill", "api"), hydra.cli("rm", "api")
    ntfy.shows(0)


def test_a_tap_while_the_daemon_is_down_is_taken_when_it_is_back(hydra, ntfy, standin):
    standin("api", TWO)
    (first,) = ntfy.shows()
    hydra.kill_daemon(), ntfy.tap(first, "Approve"), hydra.up()
    texts(ntfy, "second")


def test_an_outage_delays_nothing_and_is_caught_up_with(hydra, ntfy, standin):
    standin("api", TWO)
    ntfy.shows()
    ntfy.process.send_signal(signal.SIGSTOP)
    hydra.cli("approve", "api")
    assert decisions(hydra, 1) == [{"behavior": "allow"}]
    eventually(lambda: hydra.request("questions"))
    ntfy.stop()
    eventually(lambda: hydra.events("notification.failed"))
    ntfy.start()
    ntfy.tap(texts(ntfy, "second")[0], "Approve")
    assert len(decisions(hydra, 2)) == 2


def test_doctor_says_what_an_open_topic_gives_away_and_finds_a_wrong_token(hydra, ntfy):
    def finding(**env):
        return next(
            line for line in hydra.cli("doctor", code=None, env=env).stdout.splitlines() if " ntfy " in line
        )

    assert "needs a login" in finding()
    assert "Check HYDRA_NTFY_TOKEN" in finding(HYDRA_NTFY_TOKEN="tk_" + "0" * 29)
    ntfy.administer("access", "everyone", "agents", "read")
    assert "anyone who knows its name reads your agents' commands" in finding()


def test_after_a_change_of_topic_the_old_buttons_are_dead_and_the_question_is_on_the_new_one(
    hydra, ntfy, standin
):
    hydra.state.env_file.write_text(f"HYDRA_NTFY={hydra.env.pop('HYDRA_NTFY')}")
    standin("api", TWO)
    (old,) = ntfy.shows()
    ntfy.url += "2"
    hydra.state.env_file.write_text(f"HYDRA_NTFY={ntfy.url}")
    (new,) = ntfy.shows()
    ntfy.tap(old, "Approve"), ntfy.tap(old, "Approve", url=new["actions"][0]["url"]), ntfy.tap(new, "Deny")
    assert decisions(hydra, 1)[0]["behavior"] == "deny"
