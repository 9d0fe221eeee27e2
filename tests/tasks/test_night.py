"""A backlog in a real daemon, on real git: the ways in which such tools fail."""

import os
import sqlite3
from contextlib import closing

import pytest

from hydra_daemon.runs.catalogue import BUILT_IN
from support.hydra import eventually
from support.repository import as_it_stands, branches, commit, files_at, git, leave_work_lying_about, write

DIAMOND = {"a": "", "b": "a", "c": "a", "d": "b c"}


def test_each_task_starts_with_the_work_and_the_words_before_it_and_the_users_checkout_is_untouched(
    hydra, repo, backlog
):
    leave_work_lying_about(repo)
    before = as_it_stands(repo)
    backlog.plan(DIAMOND, protocol="build", check="test -e a.txt", description="All of it in French.")
    backlog.start()
    backlog.until("night", "done")
    eventually(lambda: branches(repo) == ["hydra/night", "main"])

    assert backlog.turns("d") == [["d", "README", "a.txt", "b.txt", "c.txt", "src"]]
    for words in ("All of it in French.", "The summary of b.", "The summary of c."):
        assert words in backlog.message_to("d")
    assert backlog.made_on() == ["a.txt", "b.txt", "c.txt", "d.txt"] and as_it_stands(repo) == before
    assert backlog["night"]["commit"] == backlog["d"]["commit"] == git(repo, "rev-parse", "hydra/night")
    assert {each["task"] for each in hydra.request("runs")} == set(DIAMOND)
    assert hydra.session("d-builder")["task"] == "d" and hydra.session("d-builder")["settings"]["unattended"]


def test_no_more_run_than_the_limit_and_a_waiting_task_has_no_worktree(hydra, repo, backlog):
    hydra.env |= {"HYDRA_MAX_TASKS": "2", "HYDRA_HEALTH_INTERVAL": "1h"}
    backlog.script(**{name: f"gate {name}; touch {name}" for name in "abc"})
    backlog.plan(dict.fromkeys("abc", ""))
    backlog.start()
    backlog.at_work("a"), backlog.at_work("b")
    assert backlog["c"]["status"] == "queued" and "hydra/c-work" not in branches(repo)
    backlog.open("a")
    backlog.at_work("c")
    assert backlog.turns("c") == [["c", "README", "a", "src"]]


def test_a_conflict_goes_back_to_the_builders_own_run_and_is_reviewed_again(hydra, repo, backlog):
    backlog.script(
        a="gate both; echo a > README",
        b="gate a-landed; if grep -q '<<<' README; then echo 'a and b' > README; else echo b > README; fi",
    )
    backlog.plan({"a": "", "b": ""}, protocol="build")
    backlog.start()
    backlog.at_work("b"), backlog.open("both"), backlog.until("a", "done"), backlog.open("a-landed")
    run = hydra.request("runs", runId=backlog.until("b", "done")["run"])

    assert git(repo, "show", "hydra/night:README") == "a and b"
    assert "conflicts with hydra/night in README" in backlog.message_to("b")
    assert [turn["phase"] for turn in run["turns"]] == ["implementing", "reviewing", "closing"] * 2
    assert [each["name"] for each in hydra.request("list", ended=True)].count("b-builder") == 1


def test_two_tasks_that_pass_alone_and_break_together_do_not_both_land(repo, backlog):
    backlog.script(a="gate both; touch a", b="gate a-landed; touch b")
    backlog.plan({"a": "", "b": "", "after-b": "b", "other": "a"}, check="! [[ -e a && -e b ]]")
    backlog.start()
    backlog.at_work("b"), backlog.open("both"), backlog.until("a", "done"), backlog.open("a-landed")
    backlog.until("night", "stuck")

    assert backlog.statuses() == {
        "night": "stuck",
        "a": "done",
        "b": "stuck",
        "after-b": "queued",
        "other": "done",
    }
    assert not any("b" in files_at(repo, tip) for tip in backlog.tips_of())
    assert "b" in files_at(repo, backlog["b"]["branch"])


def test_after_two_returns_the_task_is_stuck_and_stays_so_through_a_restart(hydra, repo, backlog):
    backlog.script(a="echo mine $RANDOM > README; gate $(wc -l < $stage/turns)")
    backlog.plan({"a": ""})
    backlog.start()
    for turn in (1, 2, 3):
        backlog.at_work("a", turn)
        (
            git(repo, "switch", "hydra/night"),
            commit(repo, {"README": f"theirs {turn}"}),
            git(repo, "switch", "main"),
        )
        backlog.open(turn)
    assert "after 2 returns: a conflicts with hydra/night in README" in backlog.until("a", "stuck")["reason"]
    hydra.cli("restart")
    backlog.start()
    assert (backlog["a"]["status"], len(backlog.turns())) == ("stuck", 3)


def test_a_dependency_in_another_tree_is_brought_in_also_after_a_squash(hydra, repo, backlog):
    backlog.add("first"), backlog.add("second")
    backlog.plan({"own": "", "a": "own first second"})
    (
        backlog.start("night"),
        backlog.start("first"),
        backlog.until("first", "done"),
        backlog.until("own", "done"),
    )
    hydra.cli("land", "first", "--squash")
    backlog.start("second")
    backlog.until("night", "done")
    assert backlog.turns("a") == [["a", "README", "first.txt", "own.txt", "second.txt", "src"]]
    subjects = git(repo, "log", "--format=%s", "hydra/night").split("\n")
    assert sorted(subjects) == ["A change", "Make a", "Make first", "Make own", "Make second"]


def test_a_dependency_that_cannot_be_merged_in_starts_no_agent(backlog):
    backlog.script(first="echo 1 > README", own="echo 2 > README")
    backlog.add("first"), backlog.plan({"own": "", "a": "own first"})
    backlog.start("first"), backlog.start()
    assert "first conflicts with hydra/night in README" in backlog.until("a", "stuck")["reason"]
    assert backlog.turns("a") == []


@pytest.mark.parametrize("how", ["stop", "cancel", "deadline", "down"])
def test_however_a_task_is_cut_off_it_goes_on_from_its_work(hydra, repo, backlog, how):
    backlog.script(a="test -e half || { touch half; gate never; }; touch whole")
    backlog.plan({"a": ""}, **({"deadline": "5s"} if how == "deadline" else {}))
    backlog.start()
    eventually((hydra.state.root / "worktrees/work-a-work/half").exists)
    run = backlog["a"]["run"]
    if how == "down":
        hydra.cli("down", "--all"), hydra.up()
    elif how != "deadline":
        assert "is kept on hydra/a-work" in backlog.command(how, "night").stdout
    backlog.until("a", {"cancel": "cancelled", "deadline": "stuck"}.get(how, "draft"))
    eventually(lambda: "half" in files_at(repo, "hydra/a-work") and not hydra.request("list"))

    backlog.command("edit", "night", "--unset", "deadline")
    backlog.command(*(("retry", "night") if how == "deadline" else ("start", "night")))
    assert backlog.until("a", "done")["run"] == run and backlog.made_on() == ["half", "whole"]


def test_a_retry_has_the_hint_the_new_settings_and_what_was_mended_by_hand(hydra, backlog):
    backlog.plan({"a": ""}, check="test -e never")
    backlog.start(), backlog.until("a", "stuck")
    write(hydra.state.root / "worktrees/work-a-work", {"by-hand": ""})
    backlog.command("edit", "night", "--check", "test -e by-hand")
    backlog.command("retry", "a", "Look again.")
    backlog.until("a", "done")
    assert "Look again." in backlog.message_to("a") and backlog.made_on() == ["a.txt", "by-hand"]


@pytest.mark.parametrize("lost", ["session", "worktree", "protocol"])
def test_a_retry_keeps_the_work_of_a_run_that_cannot_go_on_as_it_was(hydra, repo, backlog, lost):
    backlog.script(a="touch first")
    backlog.plan({"a": ""}, check="test -e second")
    backlog.start(), backlog.until("a", "stuck")
    if lost == "session":
        hydra.cli("rm", "a-builder")
    elif lost == "worktree":
        git(repo, "worktree", "remove", hydra.state.root / "worktrees/work-a-work")
    else:
        backlog.command("edit", "a", "--protocol", "build")
    backlog.script(a="touch second")
    backlog.command("retry", "a")
    backlog.until("a", "done")
    assert backlog.made_on() == ["first", "second"]
    eventually(lambda: branches(repo) == ["hydra/night", "main"])


@pytest.mark.parametrize(
    ("bad", "mended", "words"),
    [
        ({"setup": "exit 7"}, "--setup=true", "--setup exited with code 7"),
        ({"check": "pytets"}, "--check=true", "fails without this task's work too"),
        ({"agent": "dies", "maxRestarts": 0}, "--agent=worker", "the builder ended"),
    ],
)
def test_one_bad_setting_does_not_burn_through_the_backlog(hydra, backlog, bad, mended, words):
    hydra.env["HYDRA_MAX_TASKS"] = "1"
    hydra.profiles('[agents.dies]\nstart = ["sh", "-c", "exit 3"]\nbridge = true')
    (hydra.state.protocols).mkdir()
    solo = (BUILT_IN / "solo.toml").read_text().replace("[roles.builder]", '[roles.builder]\ngrace = "100ms"')
    (hydra.state.protocols / "solo.toml").write_text(solo)
    backlog.plan(dict.fromkeys("abc", ""), **bad)
    backlog.start()
    assert backlog.until("night", "stuck")["counts"] == {"stuck": 2, "queued": 1}
    assert words in backlog["a"]["reason"] and "a, b failed one after another" in backlog["c"]["reason"]
    backlog.command("edit", "night", mended), backlog.command("retry", "night")
    backlog.until("night", "done")


def test_tasks_that_fail_a_sound_check_stop_no_other(hydra, backlog):
    hydra.env["HYDRA_MAX_TASKS"] = "1"
    backlog.script(a="touch bad", b="touch bad")
    backlog.plan(dict.fromkeys("abc", ""), check="test ! -e bad")
    backlog.start()
    assert backlog.until("night", "stuck")["counts"] == {"stuck": 2, "done": 1}


@pytest.mark.parametrize(
    ("error", "words"), [("rate_limit", "at a usage limit"), ("authentication_failed", "logged out")]
)
def test_nothing_starts_while_its_kind_of_agent_cannot_work(hydra, standin, backlog, error, words):
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "1h"
    standin("mine", f"start; turn; fail {error} no; cue lifted; turn; sit")
    hydra.until("mine", activity="blocked")
    backlog.plan({"other": ""})
    backlog.add("same", parent="night", agent="standin", args=["sit"])
    assert f"it is paused while mine is {words}" in backlog.command("start", "night").stdout
    backlog.until("other", "done")
    assert (backlog["same"]["status"], backlog["same"]["run"]) == ("queued", None)
    (hydra.work / "lifted").touch()
    backlog.until("same", "running")


def test_a_task_that_waits_for_a_person_does_not_keep_the_others_waiting(hydra, standin, backlog):
    hydra.env |= {"HYDRA_MAX_TASKS": "1", "HYDRA_TASK_PATIENCE": "1", "HYDRA_HEALTH_INTERVAL": "1h"}
    backlog.add(
        "asks", agent="standin", args=["start; turn; status waiting 'a dialog'; hook PermissionRequest; sit"]
    )
    backlog.add("other")
    backlog.start("asks")
    backlog.until("asks", "running", lambda it: "needs input" in (it["reason"] or ""))
    assert hydra.request("report")["next"] == ["hydra attach asks-builder"]
    backlog.start("other"), backlog.until("other", "done")
    assert "and nobody came" in backlog.until("asks", "stuck")["reason"]


def test_a_parents_budget_stops_its_tasks_together(hydra, standin, backlog):
    hydra.env |= {"HYDRA_MAX_TASKS": "2", "HYDRA_HEALTH_INTERVAL": "1h"}
    backlog.plan(
        dict.fromkeys("abc", ""),
        agent="standin",
        args=["start; turn; reply 600; tool Bash; sit"],
        maxTokens=1000,
    )
    backlog.start()
    night = backlog.until("night", "stuck")
    assert (night["counts"], night["tokens"]) == ({"stuck": 2, "queued": 1}, 1200)
    assert hydra.request("report")["next"] == [
        "hydra task edit night --max-tokens 2400 && hydra task retry night"
    ]
    eventually(lambda: not hydra.request("list"))


def test_a_task_keeps_its_environment_through_a_restart_and_the_store_forgets_it_at_the_end(hydra, backlog):
    backlog.script(a="gate a", b='echo "$SECRET" > b.txt')
    backlog.plan({"a": "", "b": "a"}, check='test "$SECRET" = given')
    backlog.command("start", "night", env={"SECRET": "given"})
    backlog.at_work("a")
    hydra.kill_daemon(), hydra.up(), backlog.open("a")
    backlog.until("night", "done")
    assert git(hydra.work, "show", "hydra/night:b.txt") == "given"
    with closing(sqlite3.connect(hydra.state.database)) as database:
        eventually(lambda: not database.execute("SELECT * FROM task_environments").fetchall())


def test_a_new_description_reaches_the_agents_at_work(hydra, backlog):
    backlog.script(a="gate a")
    backlog.plan({"a": ""})
    backlog.start(), backlog.at_work("a")
    assert (
        "The agents of a are told"
        in backlog.command("edit", "a", "--description", "-", input="In French.").stdout
    )
    eventually(
        lambda: any("In French." in each["text"] for each in hydra.request("thread", name="a-builder"))
    )
    assert "In French." in hydra.request("runs", runId="a")["topic"]


def test_outside_a_repository_a_task_is_done_when_its_run_is_complete(hydra, backlog):
    (plain := hydra.root / "plain").mkdir()
    backlog.plan({"a": "", "b": "a"}, cwd=str(plain))
    assert "in no git repository" in backlog.command("start", "night").stdout
    backlog.until("night", "done")
    assert (
        sorted(os.listdir(plain)) == ["a.txt", "b.txt"]
        and backlog["b"]["into"] is backlog["b"]["commit"] is None
    )
    assert "outside a git repository" in hydra.cli("land", "night", code=1).stderr


def test_the_users_branch_moves_if_they_name_it_and_a_file_in_the_way_costs_no_second_run(repo, backlog):
    write(repo, {"a.txt": "mine"})
    backlog.plan({"a": ""}, into="main")
    backlog.start()
    assert "uncommitted changes" in backlog.until("a", "stuck")["reason"]
    (repo / "a.txt").unlink()
    backlog.command("retry", "a"), backlog.until("a", "done")
    assert (repo / "a.txt").read_text() == "a\n" and len(backlog.turns()) == 1


def test_a_stop_calls_a_landing_off(hydra, repo, backlog):
    backlog.script(a="gate a; touch a")
    backlog.plan(
        {"a": ""}, check=f"[[ $PWD != */landings/* ]] || {{ touch {hydra.root}/checking; sleep 600; }}"
    )
    backlog.start(), backlog.at_work("a")
    git(repo, "switch", "hydra/night"), commit(repo, {"theirs": ""}), backlog.open("a")
    eventually((hydra.root / "checking").exists)
    backlog.command("stop", "night")
    assert (backlog["a"]["status"], backlog.made_on()) == ("draft", ["theirs"])
    assert ["sleep", "600"] not in hydra.command_lines()


@pytest.mark.parametrize("protocol", ["solo", "build"])
def test_what_was_mended_by_hand_lands_also_with_work_that_was_complete(hydra, repo, backlog, protocol):
    write(repo, {"a.txt": "mine"})
    backlog.plan({"a": ""}, into="main")
    backlog.start(), backlog.until("a", "stuck"), (repo / "a.txt").unlink()
    write(hydra.state.root / "worktrees/work-a-work", {"by-hand": ""})
    backlog.command("edit", "a", "--protocol", protocol), backlog.command("retry", "a")
    backlog.until("a", "done")
    assert backlog.made_on("main") == ["a.txt", "by-hand"]


def test_a_landing_has_the_set_up_that_the_task_has_by_then(repo, backlog):
    backlog.script(a="gate a; touch a")
    backlog.plan({"a": ""}, check="true", setup="test ! -e theirs")
    backlog.start(), backlog.at_work("a")
    git(repo, "switch", "hydra/night"), commit(repo, {"theirs": ""})
    backlog.command("edit", "night", "--setup", "true"), backlog.open("a")
    backlog.until("a", "done")
    assert len(backlog.turns()) == 1


def test_a_stop_does_not_wait_for_the_trial_of_the_check_without_the_work(hydra, backlog):
    backlog.plan({"a": ""}, check=f"test ! -e a.txt && touch {hydra.root}/trying && sleep 600")
    backlog.start()
    eventually((hydra.root / "trying").exists)
    backlog.command("stop", "a")
    assert ["sleep", "600"] not in hydra.command_lines()


def test_error_that_keeps_coming_ends_in_a_stuck_task_that_can_be_retried(hydra, repo, backlog):
    hydra.expect_faults = True
    backlog.plan({"a": ""}, check="true")
    with closing(sqlite3.connect(hydra.state.database, isolation_level=None)) as database:
        database.execute(
            "CREATE TRIGGER odd BEFORE INSERT ON gate_checkouts BEGIN SELECT RAISE(FAIL, 'a surprise'); END"
        )
        backlog.start()
        reason = backlog.until("a", "stuck")["reason"]
        assert "3 unexpected errors" in reason and "a surprise" in reason
        database.execute("DROP TRIGGER odd")

    backlog.command("retry", "a"), backlog.until("night", "done")
    assert backlog.made_on() == ["a.txt"]
