"""`hydra land`, on real git."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hydra_daemon.client import Client, LandingRefused
from runs.driving import Played, built
from support.hydra import SLEEP
from support.repository import (
    as_it_stands,
    branches,
    commit,
    files_at,
    git,
    leave_work_lying_about,
    write,
)


def refused(hydra, repo, *arguments, code=1):
    """What it says. Nothing has changed."""
    before, checkouts = as_it_stands(repo), git(repo, "worktree", "list")
    said = hydra.cli("land", *arguments, code=code).stderr
    assert (as_it_stands(repo), git(repo, "worktree", "list")) == (before, checkouts)
    return said


def test_landing_moves_the_branch_and_its_files_and_leaves_the_users_work_alone(hydra, unix, repo):
    git(repo, "config", "merge.autoStash", "true")
    git(repo, "config", "branch.main.mergeOptions", "--no-ff --no-commit")
    leave_work_lying_about(repo)
    status, stash = git(repo, "status", "--porcelain"), git(repo, "stash", "list", "--format=%H")
    run = built(unix, {"new": "work"}, check=f"echo >>{hydra.root}/checks")

    assert "Landed solo on main" in hydra.cli("land", "solo").stdout

    assert git(repo, "rev-parse", "main") == run.now()["commit"] == run.now()["landed"]["commit"]
    assert (repo / "new").read_text() == "work" and (repo / "staged").read_text() == "two\n"
    assert (git(repo, "status", "--porcelain"), git(repo, "stash", "list", "--format=%H")) == (status, stash)
    assert branches(repo) == ["main"] and not run.cwd.exists()
    assert (hydra.root / "checks").read_text() == "\n"  # that very tree had passed
    assert "already" in hydra.cli("land", "solo").stdout and "+work" in hydra.cli("diff", "solo").stdout
    assert "landed on main" in hydra.cli("continue", "solo", code=1).stderr


@pytest.mark.parametrize(("flags", "parents"), [((), 2), (("--squash",), 1)])
def test_merge_is_set_up_and_checked_in_private_and_lands_once(hydra, unix, repo, flags, parents):
    commit(repo, {".gitignore": ".env\ntool\n", ".worktreeinclude": ".env"})
    write(repo, {".env": ""})
    check = f"test -e .env -a -e tool && ls >{hydra.root}/seen"
    built(unix, {"new": ""}, setup="touch tool", check=check)
    commit(repo, {"theirs": ""})

    hydra.cli("land", "solo", *flags)

    assert {"new", "theirs"} < set((hydra.root / "seen").read_text().split()) and not (repo / "tool").exists()
    assert len(git(repo, "log", "-1", "--format=%p").split()) == parents
    assert "Add export" in git(repo, "log", "-1", "--format=%s") and branches(repo) == ["main"]
    git(repo, "revert", "--no-edit", *(["-m1"] if parents > 1 else []), "HEAD")
    hydra.cli("land", "solo", *flags)
    assert not (repo / "new").exists()


def test_two_that_pass_alone_and_fail_together_do_not_both_land_until_one_is_mended(hydra, unix, repo):
    check = "test $(cat *.cost | wc -l) -le 1 || { echo over budget; exit 1; }"
    runs = {name: built(unix, {f"{name}.cost": "1\n"}, name=name, check=check) for name in "ab"}

    with ThreadPoolExecutor() as pool:
        done = dict(zip("ab", pool.map(lambda name: hydra.cli("land", name, code=None), "ab"), strict=True))

    assert sorted(each.returncode for each in done.values()) == [0, 3]
    [late] = [name for name in done if done[name].returncode]
    assert "over budget" in done[late].stderr and f"hydra continue {late}" in done[late].stderr
    assert len(list(repo.glob("*.cost"))) == 1
    hydra.cli("continue", late, "--detach")
    assert "over budget" in runs[late].latest_message_to("builder")
    assert len(list(runs[late].cwd.glob("*.cost"))) == 2
    runs[late].finish({f"{late}.cost": ""})
    hydra.cli("land", late)
    assert len(list(repo.glob("*.cost"))) == 2


def test_conflict_is_named_and_goes_to_the_builder_who_cannot_leave_markers(hydra, unix, repo):
    git(repo, "config", "rerere.enabled", "true")
    run = built(unix, {"README": "ours\n"})
    commit(repo, {"README": "theirs\n", "other": ""})
    assert "conflicts with main in README" in refused(hydra, repo, "solo", code=3)
    with Client(state_dir=hydra.state.root) as client:
        with pytest.raises(LandingRefused):
            client.land("solo")
        client.continue_run("solo")
        assert "> README" in run.latest_message_to("builder")
        run.turn("builder")
        assert "conflict markers in README" in run.until(lambda it: it["checks"])["checks"][0]["output"]
        git(run.cwd, "commit", "--all", "--message", "With the markers")
        run.turn("builder")
        assert "conflict markers" in run.until(lambda it: len(it["checks"]) == 2)["checks"][1]["output"]
        run.finish({"README": "both\n"})
        assert "other" not in client.diff("solo").patch
        assert client.land("solo").landed.into == "main"
    assert (repo / "README").read_text() == "both\n"


def test_branch_that_is_not_checked_out_moves_alone(hydra, unix, repo):
    git(repo, "branch", "release")
    built(unix, {"new": ""})
    assert "Did you mean release?" in refused(hydra, repo, "solo", "--into", "relaese")
    before = as_it_stands(repo)
    hydra.cli("land", "solo", "--into", "release")
    assert "new" in files_at(repo, "release") and as_it_stands(repo) == before


def test_binary_files_renames_links_and_odd_names_arrive_as_they_were(hydra, unix, repo):
    run = Played(unix, "solo")
    names = ["-rf", "a b", "line\nbreak", "ü*[x]", ":(top)", '"quoted"', os.fsdecode(b"latin-\xe9")]
    for name in names:
        (run.cwd / name).write_bytes(os.fsencode(name) + b"\0\xff\r\n")
    (run.cwd / "README").rename(run.cwd / "READ ME")
    shutil.rmtree(run.cwd / "src")
    (run.cwd / "src").symlink_to("/nowhere")
    (run.cwd / "a b").chmod(0o755)
    run.finish()
    commit(repo, {"theirs": ""})
    assert "rename from README" in hydra.json("diff", "solo")["patch"]
    assert "9 files changed" not in hydra.cli("runs", "solo").stdout

    hydra.cli("land", "solo", "--check", "test -L src")

    assert [(repo / name).read_bytes() for name in names] == [os.fsencode(n) + b"\0\xff\r\n" for n in names]
    assert os.readlink(repo / "src") == "/nowhere" and os.access(repo / "a b", os.X_OK)
    assert git(repo, "status", "--porcelain") == "" and not (repo / "README").exists()


def test_a_sessions_worktree_lands_with_what_it_did_not_commit(hydra, repo):
    tree = Path(hydra.spawn("fix", SLEEP, worktree=True)["worktree"])
    commit(tree, {"one": "1\n"})
    write(tree, {"two": "2\n"})
    commit(repo, {"theirs": ""})
    shown = hydra.cli("diff", "fix", "--stat").stdout
    assert "one" in shown and "two" in shown and "theirs" not in shown
    assert git(tree, "status", "--porcelain") == "?? two"

    assert "also used by fix" in hydra.cli("land", "fix").stdout
    hydra.cli("kill", "fix")
    hydra.cli("land", "fix")

    assert (repo / "two").exists() and branches(repo) == ["main"] and not tree.exists()


def test_advice_of_rm_lands_the_work_that_it_kept(hydra, unix, repo):
    built(unix, {"new": ""})
    said = hydra.cli("rm", "solo").stdout
    assert hydra.json("runs") == hydra.json("list", "--ended") == []
    hydra.cli(*said.partition("To land it: `hydra ")[2].partition("`")[0].split())
    assert (repo / "new").exists() and branches(repo) == ["main"]


def test_only_the_approved_commit_lands_and_what_a_person_added_is_kept(hydra, unix, repo):
    run = built(unix, {"new": ""})
    commit(run.cwd, {"by-hand": ""})
    assert "1 unmerged commit" in hydra.cli("land", "solo").stdout and not (repo / "by-hand").exists()
    hydra.cli("land", run.cwd.name)
    assert (repo / "by-hand").exists()


def test_a_sessions_name_is_no_way_round_its_run(hydra, unix, repo):
    run = built(unix, {"new": ""}, check="test ! -e late")
    write(run.cwd, {"late": ""})
    for _ in range(2):
        hydra.cli("land", run.names["builder"])
    assert "The check" in hydra.cli("land", run.cwd.name, code=3).stderr and not (repo / "late").exists()

    hydra.spawn("me", agent="absent", worktree=True)
    Played(unix, "review", owner="me", worktree=False, cwd=None)
    assert "has not ended" in refused(hydra, repo, "me")


def test_session_that_left_its_commits_behind_is_not_landed_without_them(hydra, repo):
    tree = Path(hydra.spawn("fix", SLEEP, worktree=True)["worktree"])
    commit(tree, {"one": ""})
    git(tree, "switch", "--detach", "main")
    assert "left the commits of hydra/fix behind" in refused(hydra, repo, "fix")
