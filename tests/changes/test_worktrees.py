import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hydra_daemon.errors import HydraError
from support.hydra import SLEEP, alive, eventually
from support.repository import branches, commit, git, make_repository, write


def start(hydra, name="fix", **params):
    return Path(hydra.spawn(name, SLEEP, worktree=True, **params)["worktree"])


def assert_nothing_was_made(hydra, repo):
    assert branches(repo) == ["main"]
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert list(hydra.state.root.glob("worktrees/*")) == []
    assert hydra.request("list", ended=True) == []


def test_every_life_works_in_the_worktree_on_its_branch(hydra, repo):
    script = 'echo "$PWD $(git branch --show-current)" >> lives; exec sleep 600'
    session = hydra.json("exec", "--name", "fix", "--worktree", "--", "bash", "-c", script)
    tree = Path(session["worktree"])

    def lives():
        return (tree / "lives").read_text().splitlines() if (tree / "lives").exists() else []

    eventually(lives)
    os.kill(session["pid"], signal.SIGKILL)
    eventually(lambda: len(lives()) == 2)
    hydra.cli("restart")
    assert hydra.json("respawn", "fix")["worktree"] == str(tree)
    eventually(lambda: len(lives()) == 3)
    assert lives() == [f"{tree} hydra/fix"] * 3
    assert git(repo, "status", "--porcelain", "--branch") == "## main"


def test_a_session_started_in_a_subdirectory_works_in_the_same_one(hydra, repo):
    tree = start(hydra, cwd=str(repo / "src"))
    assert hydra.session("fix")["cwd"] == str(tree / "src")


def test_base_chooses_the_starting_commit(hydra, repo):
    commit(repo, {"README": "second\n"})
    assert (start(hydra, "old", base="HEAD~1") / "README").read_text() == "first\n"
    assert (start(hydra, "new") / "README").read_text() == "second\n"


def test_setup_runs_once_before_the_agent_with_the_callers_environment(hydra, repo):
    setup = 'echo "$COLOUR $HYDRA_REPOSITORY" >> made'
    arguments = ("--name", "fix", "--worktree", "--setup", setup, "--", "test", "-s", "made")
    tree = Path(hydra.json("exec", *arguments, env={"COLOUR": "green"})["worktree"])
    hydra.cli("wait", "fix")
    hydra.cli("respawn", "fix")
    assert (tree / "made").read_text() == f"green {repo}\n"


def test_files_get_the_users_umask_and_not_the_daemons(hydra, repo):
    hydra.cli("up", umask=0o022)
    tree = start(hydra, setup="touch made")
    assert [(tree / name).stat().st_mode & 0o777 for name in ("README", "made")] == [0o644, 0o644]


def test_a_failed_setup_shows_its_output_and_leaves_nothing(hydra, repo):
    setup = "touch half; echo no such package; exit 3"
    done = hydra.cli("exec", "--worktree", "--setup", setup, "--", *SLEEP, code=1)
    assert "--setup exited with code 3" in done.stderr and "no such package" in done.stderr
    assert_nothing_was_made(hydra, repo)


def test_a_failed_checkout_hook_leaves_nothing(hydra, repo):
    write(repo, {".git/hooks/post-checkout": "#!/bin/sh\necho no lfs >&2; exit 1"})
    (repo / ".git/hooks/post-checkout").chmod(0o755)
    with pytest.raises(HydraError, match="no lfs"):
        start(hydra)
    assert_nothing_was_made(hydra, repo)


def test_bad_requests_are_refused_and_leave_nothing(hydra, repo):
    git(hydra.home, "init", "empty")
    write(repo, {"untracked/file": ""})
    for params, complaint in (
        ({"base": "nowhere"}, "no commit 'nowhere'"),
        ({"base": "--all"}, "no commit '--all'"),
        ({"base": "a\0b"}, "--base must be text"),
        ({"setup": " "}, "--setup must be text"),
        ({"worktree": False, "base": "main"}, "Add --worktree"),
        ({"cwd": str(hydra.home)}, "needs a git checkout"),
        ({"cwd": str(hydra.home / "empty")}, "no commit yet"),
        ({"cwd": str(repo / "untracked")}, "is not in the commit"),
        ({"command": ["no-such-program"]}, "not on PATH"),
        ({"name": "../up"}, "not a valid name"),
    ):
        with pytest.raises(HydraError, match=complaint):
            hydra.spawn(**{"name": "fix", "command": SLEEP, "worktree": True, **params})
    assert_nothing_was_made(hydra, repo)


def test_repositories_of_one_name_and_odd_paths_get_separate_worktrees(hydra):
    repos = [make_repository(hydra.work / each / "my app's $(x)") for each in "ab"]
    hydra.up()
    with ThreadPoolExecutor() as pool:
        trees = list(pool.map(lambda repo: start(hydra, None, cwd=str(repo)), repos * 3))
    assert len(set(trees)) == 6
    assert [len(branches(repo)) for repo in repos] == [4, 4]


def test_a_spawn_from_a_git_hook_does_not_lead_the_agent_to_the_hooks_checkout(hydra, repo):
    arguments = ("--name", "fix", "--worktree", "--", "bash", "-c", "git branch --show-current > branch")
    tree = Path(hydra.json("exec", *arguments, env={"GIT_DIR": str(repo / ".git")})["worktree"])
    hydra.cli("wait", "fix")
    assert (tree / "branch").read_text() == "hydra/fix\n"


def test_a_setup_that_a_killed_daemon_left_is_cleared_by_the_next(hydra, repo):
    pid = hydra.home / "pid"
    hydra.background("exec", "--worktree", "--setup", f"echo $$ > {pid}; exec sleep 600", "--", *SLEEP)
    eventually(lambda: pid.exists() and pid.read_text())
    hydra.kill_daemon()
    hydra.up()
    eventually(lambda: not list(hydra.state.root.glob("worktrees/*")))
    assert not alive(int(pid.read_text()))
    assert_nothing_was_made(hydra, repo)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_ctrl_c_or_a_kill_during_a_setup_takes_everything_back(hydra, repo, number, code):
    pid = hydra.home / "pid"
    command = hydra.background(
        "exec", "--worktree", "--setup", f"echo $$ > {pid}; exec sleep 600", "--", *SLEEP
    )
    eventually(lambda: pid.exists() and pid.read_text())
    command.send_signal(number)
    assert command.wait() == code
    eventually(lambda: not list(hydra.state.root.glob("worktrees/*")))
    assert not alive(int(pid.read_text()))
    assert_nothing_was_made(hydra, repo)


def test_a_run_and_its_guests_share_one_worktree(hydra, repo):
    hydra.define_agent("quiet")
    run = hydra.json(
        "run", "review", "it", "--agent", "quiet", "--worktree", "--setup", "touch made", "--detach"
    )
    tree, names = Path(run["cwd"]), run["participants"]
    assert git(tree, "branch", "--show-current") == "hydra/review" and (tree / "made").exists()
    assert [hydra.session(name)["worktree"] for name in names.values()] == [str(tree)] * 2
    eventually(lambda: all((tree / f"{name}.log").exists() for name in names.values()))
    assert hydra.json("cancel", run["runId"])["branch"] == "hydra/review"
    hydra.cli("rm", "--force", names["owner"])
    assert not tree.exists()


def test_the_guests_of_an_owner_in_a_worktree_join_it(hydra, repo):
    hydra.define_agent("quiet")
    owner = hydra.agent("owner", worktree=True)
    arguments = ("review", "it", "--agent", "quiet", "--owner", "owner", "--detach")
    assert "not both" in hydra.cli("run", *arguments, "--worktree", code=2).stderr
    critic = hydra.session(hydra.json("run", *arguments)["participants"]["critic"])
    assert critic["cwd"] == critic["worktree"] == owner["worktree"]
