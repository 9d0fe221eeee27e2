"""A run's result is the commit that was checked and approved."""

import json
import re
import signal

import pytest

from hydra_daemon.errors import HydraError
from runs.driving import Played, Watched, add_absent_agent, built
from support.hydra import SLEEP, alive, eventually, lines
from support.repository import (
    as_it_stands,
    branches,
    commit,
    files_at,
    git,
    hook,
    leave_work_lying_about,
    write,
)


def test_what_the_builder_did_not_commit_is_on_the_branch_on_top_of_what_it_did(hydra, unix, repo):
    git(repo, "config", "user.name", "Ann")
    git(repo, "config", "user.email", "ann@example.invalid")
    base = commit(repo, {".gitignore": "*.log\n"})
    run = Played(unix, check="git diff --quiet HEAD && git cat-file -e HEAD:new/file")
    own = commit(run.cwd, {"own": "by the agent\n"})

    ended = run.finish({"new/file": "x\n", "README": None, "a.log": "", "src/__pycache__/app.pyc": ""})

    assert (ended["outcome"], ended["reason"], ended["base"]) == ("complete", None, base)
    assert git(repo, "rev-parse", "hydra/build", "hydra/build^").split() == [ended["commit"], own]
    assert files_at(repo, "hydra/build") == [".gitignore", "new/file", "own", "src/app.py"]
    assert git(repo, "log", "-1", "--format=%an|%s|%b", "hydra/build") == "Ann|Add export|"
    report = hydra.cli("runs", "build").stdout
    for fact in ("It exports now.", "I could not try Windows.", f"{own[:7]} A change", "hydra land build"):
        assert fact in report
    assert re.search(r"build +complete +1/3 +hydra/build +\+2 -1", hydra.cli("runs").stdout)


def test_what_is_committed_in_closing_is_set_aside(hydra, unix, repo):
    run = Played(unix, check="test ! -e failing")
    run.turn("builder", {"new": ""})
    run.turn("critic", verdict="approve")
    approved = run.until(phase="closing")["commit"]
    late = commit(run.cwd, {"failing": ""})
    run.turn("builder", {"draft": "kept"})

    ended = run.ended()

    assert (ended["outcome"], ended["commit"]) == ("complete", approved)
    assert git(repo, "rev-parse", "hydra/build") == approved and git(run.cwd, "status", "--porcelain") == ""
    assert git(repo, "rev-parse", f"{ended['setAside']}^") == late
    assert git(repo, "show", f"{ended['setAside']}:draft") == "kept"
    assert ended["setAside"] in hydra.cli("runs", "build").stdout
    assert ended["setAside"] in hydra.cli("land", "build").stdout
    assert ended["setAside"] in hydra.cli("rm", "build").stdout
    assert git(repo, "show", f"{ended['setAside']}:draft") == "kept"


@pytest.mark.parametrize("verdict", ["approve", "request_changes"])
def test_a_test_that_the_critic_deletes_is_still_in_the_result(unix, repo, verdict):
    run = Played(unix)
    run.turn("builder", {"test_it": "assert"})
    run.turn("critic", {"test_it": None}, verdict)
    if verdict == "approve":
        run.turn("builder")
    ended = run.ended() if verdict == "approve" else run.finish()
    assert "test_it" in files_at(repo, ended["commit"]) and (run.cwd / "test_it").exists()
    assert "test_it" not in files_at(repo, ended["setAside"])


def test_what_a_set_up_a_check_or_a_critic_leaves_is_not_work(hydra, unix, repo):
    run = Played(unix, setup="touch tool", check="date +%N >report; test -e generated || touch generated")
    run.turn("builder", {"new": ""})
    run.turn("critic", {"critic.out": ""}, "request_changes")

    ended = run.finish({"generated": "now by the builder"})

    assert files_at(repo, ended["commit"]) == ["README", "generated", "new", "src/app.py"]
    assert (ended["setAside"], ended["changedSince"], len(ended["checks"])) == (None, [], 2)
    assert "Uncommitted" not in hydra.cli("runs", "build").stdout
    assert hydra.json("land", "build")["worktree"]["kept"] is None


def test_file_that_is_mended_in_the_worktree_during_the_check_does_not_pass_the_commit(hydra, unix, repo):
    run = Played(unix, "solo", check=f"echo good >{hydra.state.root}/worktrees/work-solo/new; grep good new")
    run.turn("builder", {"new": "bad"})
    assert not run.until(lambda it: it["checks"])["checks"][0]["passed"]
    assert git(repo, "show", f"refs/hydra/{run.id}/set-aside:new") == "good"


def test_hook_that_refuses_goes_back_to_the_author_and_the_work_is_kept_whatever_comes(unix, repo):
    hook(repo, "pre-commit", "! git diff --cached | grep TODO")
    mended, stubborn = Played(unix, "solo"), Played(unix, "solo")
    mended.turn("builder", {"new": "a TODO"})
    mended.until(lambda it: it["checks"], actor="builder")
    assert re.search("could not be committed.*a TODO", mended.latest_message_to("builder"), re.DOTALL)
    assert mended.finish({"new": "done"})["outcome"] == "complete"

    for _ in range(3):
        stubborn.turn("builder", {"new": "a TODO"})
    ended = stubborn.ended()
    assert ended["outcome"] == "unresolved" and "could not be committed" in ended["reason"]
    assert git(repo, "show", "hydra/solo-2:new") == "a TODO"
    stubborn.hydra.cli("continue", "solo-2", "--detach")
    stubborn.turn("builder")
    assert "a TODO" in stubborn.until(lambda it: len(it["checks"]) == 4)["checks"][3]["output"]


def test_stale_lock_and_a_repository_inside_are_named_to_the_author(unix, repo):
    run = Played(unix, "solo")
    git(run.cwd, "init", "inner")
    run.turn("builder", {"inner/file": ""})
    assert "inner/ is a git repository" in run.until(lambda it: it["checks"])["checks"][0]["output"]
    (lock := repo / ".git/worktrees" / run.cwd.name / "index.lock").touch()
    run.turn("builder", {".gitignore": "inner"})
    assert str(lock) in run.until(lambda it: len(it["checks"]) == 2)["checks"][1]["output"]
    run.hydra.request("cancel-run", runId=run.id)
    assert ".gitignore" in files_at(repo, "hydra/solo") and lock.exists()


def test_cancelled_run_keeps_its_work_and_can_be_continued(hydra, unix, repo):
    run = Played(unix, name="export")
    assert run.names == {"builder": "export-builder", "critic": "export-critic"}
    conversation = hydra.session("export-builder")["conversationId"]
    write(run.cwd, {"half": "done"})
    assert "half" in hydra.cli("diff", "export").stdout
    assert "has not ended" in hydra.cli("continue", "export", code=1).stderr
    hydra.cli("cancel", "export")
    assert git(repo, "show", "hydra/export:half") == "done"
    assert "--force" in hydra.cli("land", "export", code=1).stderr
    assert "--force" in hydra.cli("land", "export-builder", code=1).stderr

    follower = hydra.background("continue", run.id[:6], "Use tabs.")

    run.until(outcome=None, actor="builder")
    assert "Use tabs." in run.latest_message_to("builder")
    assert run.finish({"whole": ""})["outcome"] == "complete"
    output = follower.communicate()[0]
    assert follower.returncode == 0 and "cancelled" not in output and "bridge" not in output
    assert hydra.session("export-builder")["conversationId"] == conversation
    assert {"half", "whole"} < set(files_at(repo, "hydra/export")) and len(hydra.json("runs")) == 1


def test_continued_run_gives_the_builder_the_open_findings(hydra, unix, repo):
    run = Played(unix, rounds=1)
    run.turn("builder", {"new": ""})
    run.turn("critic", verdict="request_changes", content="1. No header.")
    assert run.ended()["next"] == "hydra continue build"
    again = hydra.json("continue", "build", "--rounds", "1", "--detach")
    assert (again["runId"], again["round"], again["rounds"]) == (run.id, 2, 2)
    assert "> 1. No header." in run.latest_message_to("builder")


def test_build_that_changes_nothing_says_so(hydra, unix, repo):
    assert Played(unix).finish()["reason"] == "no changes"
    assert "no changes" in hydra.cli("runs", "build").stdout
    assert hydra.cli("diff", "build").stderr == "No changes.\n"


def test_amendment_reaches_every_role_and_reopens_approved_work(hydra, unix, repo):
    run = Played(unix)
    hydra.cli("send", "build", "With a header.")
    assert "> With a header." in run.latest_message_to("builder")
    run.turn("builder", {"new": ""})
    run.turn("critic", verdict="approve")
    assert "With a header." in run.latest_message_to("critic")
    run.until(phase="closing")

    assert hydra.json("send", "build", "And a footer.")["phase"] == "implementing"

    ended = run.finish({"footer": ""})
    assert "footer" in files_at(repo, ended["commit"]) and ended["setAside"] is None
    assert "And a footer." in (hydra.state.runs / f"{run.id}.md").read_text()
    assert "hydra continue build" in hydra.cli("send", "build", "More.", code=1).stderr


def test_in_the_users_own_directory_it_only_takes_snapshots(hydra, unix, repo):
    leave_work_lying_about(repo)
    before = as_it_stands(repo)
    run = Played(unix, worktree=False, check="touch litter")
    run.turn("builder", {"new": "work"})
    run.turn("critic", verdict="approve")
    run.turn("builder", {"new": "later"})

    ended = run.ended()

    assert (ended["outcome"], ended["changedSince"], len(ended["checks"])) == ("complete", ["new"], 2)
    assert git(repo, "show", f"{ended['commit']}:new") == "work" and "litter" not in files_at(
        repo, ended["commit"]
    )
    assert git(repo, "for-each-ref", "--format=%(objectname)", "refs/hydra") == ended["commit"]
    assert as_it_stands(repo) == before | {str(repo / "new"): b"later", str(repo / "litter"): b""}
    assert "there already" in hydra.cli("land", "build", code=1).stderr
    assert hydra.json("rm", "build")["keptRefs"] == [f"refs/hydra/{run.id}/work"]


def test_there_a_change_after_the_approval_that_fails_the_check_is_not_complete(unix, repo):
    run = Played(unix, worktree=False, check="test ! -e failing")
    run.turn("builder", {"new": ""})
    run.turn("critic", verdict="approve")
    run.turn("builder", {"failing": ""})
    ended = run.ended()
    assert (ended["outcome"], ended["changedSince"]) == ("unresolved", ["failing"])


def test_review_commits_a_sessions_worktree_and_a_critique_does_not(hydra, unix, repo):
    add_absent_agent(hydra)
    tree = hydra.state.root / hydra.spawn("me", agent="absent", worktree=True)["worktree"]
    write(tree, {"new": ""})
    for protocol, commits in (("critique", "0"), ("review", "1")):
        run = Played(unix, protocol, owner="me", worktree=False, cwd=None)
        assert "new" in files_at(repo, run.first["commit"])
        assert git(repo, "rev-list", "--count", "main..hydra/me") == commits
        hydra.cli("cancel", run.id)
    hydra.cli("rm", "--force", "review", "critique")
    assert (tree / "new").exists()


def test_outside_a_repository_it_says_that_it_has_no_commit(hydra, unix):
    assert built(unix, {"new": ""}, worktree=False).now()["commit"] is None
    assert "none: it works outside a git repository" in hydra.cli("runs", "solo").stdout
    assert "has no commit" in hydra.cli("land", "solo", code=1).stderr


def test_a_name_and_a_key_are_used_once(hydra, unix, repo):
    first = built(unix, {"new": ""}, idempotencyKey="k")
    hydra.cli("land", "solo")
    assert Played(unix, "solo").first["branch"] == "hydra/solo-2"
    git(repo, "branch", "hydra/mine")
    for params, complaint in (
        ({"name": "solo"}, "is taken"),
        ({"name": "mine"}, "already a branch"),
        ({"name": "a/b"}, "not a valid name"),
        ({"idempotencyKey": "k"}, f"already used, for {first.id}"),
    ):
        with pytest.raises(HydraError, match=complaint):
            Played(unix, "solo", **params)
    assert (len(hydra.json("runs")), hydra.request("check-key", key="k")["runId"]) == (2, first.id)
    assert re.findall(r"^r-\w+ +(\S+)", hydra.cli("runs").stdout, re.MULTILINE) == ["solo-2", "solo"]


def test_run_is_listed_during_its_set_up_and_outlasts_its_terminal_and_the_daemon(hydra, repo):
    add_absent_agent(hydra)
    hydra.up()
    setup = f"echo $$ >>{hydra.root}/set-up; until test -e {hydra.root}/go; do sleep 0.02; done"
    asker = hydra.background("run", "build", "it", "--agent=absent", "--worktree", "--setup", setup)
    [first] = lines(hydra.root / "set-up", 1)
    asker.send_signal(signal.SIGINT)
    assert asker.wait() == 130 and "goes on" in asker.stderr.read()
    [listed] = hydra.json("runs")
    assert (listed["phase"], listed["branch"]) == ("setting_up", "hydra/build")
    hydra.kill_daemon()
    hydra.up()
    lines(hydra.root / "set-up", 2)
    (hydra.root / "go").touch()
    Watched(hydra, listed).until(actor="builder")
    assert not alive(int(first)) and branches(repo) == ["hydra/build", "main"]


def test_set_up_that_fails_or_is_cancelled_is_the_reason_and_leaves_nothing(hydra, repo):
    add_absent_agent(hydra)
    start = ("run", "build", "it", "--agent=absent", "--worktree", "--setup")
    assert "no such package" in hydra.cli(*start, "echo no such package; exit 3", code=1).stderr
    asker = hydra.background(*start, f"echo $$ >{hydra.root}/set-up; exec sleep 600")
    [pid] = lines(hydra.root / "set-up", 1)
    hydra.cli("cancel", "build-2")
    assert asker.wait() == 4 and not alive(int(pid))
    failed, cancelled = hydra.json("runs")
    assert "no such package" in failed["reason"] and cancelled["reason"] == "cancelled on request"
    assert branches(repo) == ["main"] and not list(hydra.state.root.glob("worktrees/*"))
    assert "never started" in hydra.cli("continue", "build", code=1).stderr
    hydra.cli("rm", "build", "build-2")
    assert hydra.json("runs") == []


def test_participant_at_a_dialog_is_named_in_the_list_and_the_report(hydra, standin):
    script = """start; turn; hook PermissionRequest '"tool_name":"Bash"'; status waiting; sit"""
    run = Watched(hydra, hydra.json("run", "solo", "it", "--agent=standin", "--arg", script, "--detach"))
    waiting = run.until(lambda it: "Bash" in (it["waitingOn"] or ""))["waitingOn"]
    assert waiting.startswith(f"the builder, {run.names['builder']}, needs input")
    assert waiting in hydra.cli("runs").stdout and waiting in hydra.cli("runs", "solo").stdout
    assert run.now()["next"] == f"hydra attach {run.names['builder']}"
    assert run.names["builder"] in hydra.cli("why", "solo", code=1).stderr


def test_common_setting_that_only_grants_is_left_out_for_an_agent_that_cannot_take_it(hydra):
    hydra.profiles(f"[agents.claude]\nstart = {json.dumps(['bash', '-c', 'sleep 600'])}")
    hydra.profiles(f"[agents.other]\nstart = {json.dumps(SLEEP)}")
    start = ("run", "build", "it", "--agent", "critic=other", "--detach")
    names = hydra.json(*start, "--permission-mode", "acceptEdits", "--allowed-tools", "Bash")["participants"]
    assert [hydra.session(name)["settings"]["permissionMode"] for name in names.values()] == [
        "acceptEdits",
        None,
    ]

    refusal = hydra.cli(*start, "--disallowed-tools", "WebFetch", code=1).stderr
    hydra.cli(*start, *re.search(r"Give `(.*?)`", refusal)[1].split())
    assert "--arg critic=" in hydra.cli(*start, "--permission-mode", "critic=auto", code=1).stderr
    eventually(lambda: len(hydra.json("runs")) == 2)


def test_addition_that_has_not_reached_the_actor_holds_its_turn_open_once(hydra, unix, repo):
    run = Played(unix, "solo")
    hydra.until(run.names["builder"], lambda session: session["pid"])
    hydra.cli("send", "solo", "With a header.")
    hydra.cli("restart")
    bridge = unix.bridge(run.names["builder"], acks=True)
    assert "> With a header." in bridge.call("advance", content="Done.") and run.now()["turns"] == []
    assert bridge.call("advance", content="With one.").startswith("advanced")


def test_review_that_is_continued_or_amended_in_its_last_round_gets_its_critic(hydra, unix, repo):
    run = Played(unix, "review", rounds=1)
    run.turn("critic", verdict="request_changes")
    run.turn("owner")
    assert run.ended()["outcome"] == "unresolved"
    hydra.cli("continue", "review", "--rounds", "1", "--detach")
    for amend in (True, False):
        run.turn("owner")
        run.turn("critic", verdict="approve")
        run.until(phase="closing")
        hydra.cli("send", "review", "One more thing.") if amend else run.turn("owner")
    assert run.ended()["outcome"] == "complete"


def test_snapshot_that_never_passed_is_not_made_complete_by_the_critics_fix(unix, repo):
    run = Played(unix, "review", worktree=False, check="grep good README")
    run.turn("critic", {"README": "good"}, "approve")
    run.turn("owner")
    run.turn("critic", verdict="approve")
    run.turn("owner")
    assert git(repo, "show", f"{run.ended()['commit']}:README") == "good"


def test_failing_test_that_a_critic_adds_to_the_users_directory_is_noticed(unix, repo):
    run = Played(unix, worktree=False, check="test ! -e failing")
    run.turn("builder", {"new": ""})
    run.turn("critic", {"failing": ""}, "approve")
    run.turn("builder")
    assert run.ended()["outcome"] == "unresolved"


def test_file_written_during_the_check_by_an_author_that_has_not_stopped_is_no_litter(
    hydra, unix, repo, standin
):
    late = f"cue {hydra.root}/checking; touch late; touch {hydra.root}/written"
    check = (
        f"cd {hydra.root}; touch checking; until test -e written; do sleep 0.02; done; test -e $OLDPWD/late"
    )
    run = Played(unix, "solo", agent="standin", args=[f"start; turn; {late}; sit"], check=check)
    hydra.until(run.names["builder"], activity="working")
    run.turn("builder", {"new": ""})
    assert not run.until(lambda it: it["checks"])["checks"][0]["passed"]
    assert "late" in files_at(repo, f"refs/hydra/{run.id}/set-aside")
