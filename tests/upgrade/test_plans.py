"""What a user left under the second release finishes and lands after an upgrade."""

from pathlib import Path

import pytest

from runs.driving import Played, built
from support.hydra import SLEEP, eventually
from support.mock_model import ToolCall
from support.peers import Door
from support.repository import branches, commit, files_at, git, write
from tasks.backlog import Backlog
from upgrade.test_upgrade import assert_holds


@pytest.fixture
def release():
    return "e8dfe29"


@pytest.fixture
def backlog(hydra):
    return Backlog(hydra)


def upgrade(hydra, installation):
    installation.upgrade()
    hydra.cli("restart")


def test_a_plan_in_mid_night_finishes_and_lands(hydra, installation, models, backlog):
    repo = hydra.work
    commit(repo, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    write(repo, {".env": "KEY=made-up"})
    backlog.script(stuck="touch stuck.txt bad", running="gate running; touch running.txt; : >.gitignore")
    backlog.plan({"done": "", "stuck": "done", "running": "", "queued": "running"}, check="test ! -e bad")
    backlog.start(), backlog.until("stuck", "stuck"), backlog.at_work("running")
    kept = Path(hydra.spawn("kept", ["true"], worktree=True)["worktree"])
    write(kept, {"kept.txt": ""}), hydra.until("kept", state="finished"), hydra.cli("rm", "kept")
    models.claude("claude").script(ToolCall("Bash", command=f"touch {hydra.root}/approved"))
    hydra.cli("spawn", "--name", "asker", "--permission-mode", "manual", "Ask first")
    eventually(lambda: hydra.request("questions"))

    def everything():
        asked = [("questions",), ("runs", "done"), ("runs", "stuck"), ("diff", "night"), ("diff", "done")]
        asked += [("diff", "stuck"), *(("tasks", name) for name in ("done", "stuck", "queued"))]
        return {" ".join(words): hydra.json(*words) for words in asked} | {
            "statuses": backlog.statuses(),
            "kept": hydra.request("kept-worktrees"),
        }

    before = everything()
    assert list(before["statuses"].values()) == ["running", "done", "stuck", "running", "queued"]
    upgrade(hydra, installation)
    assert_holds(everything(), before)

    hydra.cli("approve", "asker")
    eventually((hydra.root / "approved").exists)
    backlog.script(stuck="rm bad"), backlog.command("retry", "stuck"), backlog.open("running")
    backlog.until("night", "done")
    hydra.cli("land", "night"), hydra.cli("land", kept.name)

    made = [name for name in files_at(repo, "main") if name.endswith(".txt")]
    assert made == ["done.txt", "kept.txt", "queued.txt", "running.txt", "stuck.txt"]
    assert len(hydra.request("runs")) == 4 and not git(repo, "log", "--all", "--", ".env")
    eventually(lambda: branches(repo) == ["main"], lambda: branches(repo))


def test_what_the_release_squashed_is_known_to_have_landed(hydra, installation, backlog):
    backlog.script(b="gate b; rm a.txt; touch b.txt")
    backlog.plan({"a": "", "b": "a"}), backlog.start(), backlog.at_work("b")
    hydra.cli("land", "night", "--force", "--squash")
    upgrade(hydra, installation)

    backlog.open("b"), backlog.until("night", "done")
    hydra.cli("land", "night", "--squash")

    assert backlog.made_on("main") == ["b.txt"]


def test_runs_go_on_in_a_merge_in_place_and_after_their_landing(hydra, installation):
    door, repo = Door(hydra, "unix"), hydra.work
    landed = built(door, {"one": "1\n"}, name="landed")
    hydra.cli("land", "landed", "--squash")
    merging = built(door, {"README": "ours\n"}, name="merging")
    commit(repo, {"README": "theirs\n", "other": ""})
    hydra.cli("land", "merging", code=3), hydra.cli("continue", "merging", "--detach")
    in_place = Played(door, "solo", name="in-place", worktree=False)
    hydra.spawn("session", SLEEP, worktree=True)
    before = landed.now()
    upgrade(hydra, installation)

    assert_holds(landed.now(), before)
    assert "+1" in hydra.cli("diff", "landed").stdout and not hydra.json("land", "landed")["moved"]
    assert "mine" in files_at(repo, in_place.finish({"mine": ""})["commit"])
    assert merging.finish({"README": "both\n"})["outcome"] == "complete"
    assert "other" not in hydra.cli("diff", "merging").stdout
    hydra.cli("land", "merging")
    assert (repo / "README").read_text() == "both\n"
    hydra.cli("kill", "session")
    assert hydra.json("rm", "session")["worktree"]["kept"] is None
    door.close()


def test_a_task_keeps_its_first_attempt_and_a_dependency_that_it_began_from(hydra, installation, backlog):
    backlog.script(a="touch first; gate never"), backlog.add("other"), backlog.plan({"a": ""})
    backlog.start(), eventually((hydra.state.root / "worktrees/project-a-work/first").exists)
    backlog.command("stop", "a"), backlog.script(a="gate a; touch second")
    backlog.command("edit", "a", "--protocol", "build", "--after", "other")
    backlog.start("other"), backlog.start(), backlog.at_work("a", 2)
    upgrade(hydra, installation)
    backlog.open("a"), backlog.until("night", "done")
    assert backlog.made_on() == ["first", "other.txt", "second"]
