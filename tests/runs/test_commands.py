"""run, runs, cancel, protocols and demo, as a user meets them."""

import json
import re
import signal
from pathlib import Path

import psutil
import pytest

from runs.driving import Watched
from support.hydra import eventually
from support.repository import commit, git, make_repository

RUN = ("run", "--agent", "scripted")


def read_until(process, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(process.stdout.readline())
        assert lines[-1], f"it ended without {text!r}: {''.join(lines)}{process.stderr.read()}"
    return "".join(lines)


def begin_repository(hydra):
    make_repository(hydra.work)
    git(hydra.work, "branch", "--move", "night")
    commit(hydra.work, {".gitignore": "cue*\n", "code.py": "old\n"})


def test_run_is_followed_over_the_websocket_and_through_a_daemon_restart(hydra, scripted):
    scripted.cues("request_changes")
    follower = hydra.background(*RUN, "review", "the change")
    output = read_until(follower, "the owner's turn")
    port = int(re.search(r":(\d+)", hydra.request("health")["wsUrl"])[1])
    assert [link.raddr.port for link in psutil.Process(follower.pid).net_connections("tcp")] == [port]
    hydra.kill_daemon()
    scripted.cues("request_changes", None, "approve", None)
    hydra.up()
    output += follower.stdout.read()
    assert follower.wait() == 0
    assert re.findall(r"\| the words of turn (\d)", output) == ["1", "2", "3", "4"]
    assert "Summary\n  the words of turn 4" in output


def test_ctrl_c_detaches_and_cancel_stops_the_sessions_which_can_be_resumed(hydra, scripted):
    follower = hydra.background(*RUN, "review", "the change")
    read_until(follower, "the critic's turn")
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == 0
    run = Watched(hydra, *hydra.json("runs"))
    assert f"hydra runs {run.id} --follow" in follower.stderr.read()
    assert run.first["outcome"] is None
    assert hydra.json("cancel", run.id)["reason"].startswith("cancelled on request")
    assert hydra.request("list") == []
    assert "has ended: cancelled" in hydra.cli("cancel", run.id, code=1).stderr
    hydra.cli("runs", run.id, "--follow", code=4)
    hydra.cli("respawn", run.names["critic"])
    hydra.cli("restart")
    run.ready("critic")


def test_morning_report_has_all_that_the_night_left(hydra, scripted):
    begin_repository(hydra)
    started = hydra.json(*RUN, "review", "the change", "--check", "echo 2 failed; false", "--detach")
    run = Watched(hydra, started)
    run.until(branch="night")
    commit(hydra.work, {"code.py": "new\nnewer\n"})
    (hydra.work / "notes.txt").touch()
    denial = {"v": 1, "life": 0, "tool": "Bash", "input": "make deploy"}
    run.ready("owner")
    (hydra.files(run.names["owner"]) / "denials").write_text(json.dumps(denial) + "\n")
    scripted.cues("request_changes", None, None, None)
    ended = hydra.json("runs", run.id, "--follow", code=3)
    report, transcript = hydra.cli("runs", run.id).stdout, Path(ended["transcript"]).read_text()
    facts = ("unresolved", "failed 3 times in a row", "the words of turn 1", "night", "code.py | 3 ++-")
    for fact in (*facts, "?? notes.txt", "2 failed", "exited with code 1", "owner: Bash make deploy"):
        assert fact in report
        assert fact in transcript
    assert "Open findings" in report
    assert ended["transcript"] in report
    assert re.findall(r"^## (Turn|Check)", transcript, re.MULTILINE) == ["Turn", *["Turn", "Check"] * 3]
    assert re.search(rf"{run.id} +review +unresolved +1/3", hydra.cli("runs").stdout)


def test_participants_share_one_worktree_and_the_check_has_its_own(hydra, scripted):
    begin_repository(hydra)
    setup = (
        """echo '{"content": "x", "verdict": "approve"}' > cue-1.json; echo '{"content": "y"}' > cue-2.json"""
    )
    check = "touch checked; pwd"
    ended = hydra.json(*RUN, "review", "t", "--worktree", "--setup", setup, "--check", check)
    assert (ended["branch"], ended["uncommitted"]) == ("hydra/review", [])
    assert ended["checks"][-1]["output"].strip() not in ("", ended["cwd"], str(hydra.work))
    assert [each["worktree"] for each in hydra.request("list", ended=True)] == [ended["cwd"]] * 2
    assert not (hydra.work / "checked").exists()


def test_settings_hold_for_every_role_or_for_one(hydra):
    script = 'echo "$@" "$GREETING" > "$HYDRA_SESSION_NAME"; exec sleep 600'
    hydra.profiles(f"[agents.echo]\nstart = ['bash', '-c', '{script}', 'echo', '{{model}}']")
    settings = ("--model", "critic=large", "--model", "small", "--arg", "critic=-b", "--arg", "-a")
    started = hydra.json(
        *("run", "review", "-", "--agent", "echo", *settings, "--max-restarts", "owner=2", "--detach"),
        input="from stdin",
        env={"GREETING": "hello"},
    )
    assert started["topic"] == "from stdin"
    for role, words, budget in (("owner", "small -a hello", 2), ("critic", "large -a -b hello", 10)):
        path = hydra.work / started["participants"][role]
        assert eventually(lambda path=path: path.exists() and path.read_text()) == f"{words}\n"
        assert hydra.session(path.name)["restartsLeft"] == budget


def test_deadline_cancels_a_run_of_a_protocol_given_by_path(hydra, scripted):
    scripted.protocol("mine", "critique").rename(hydra.work / "mine.toml")
    ended = hydra.json(*RUN, "mine.toml", "the change", "--deadline", "200ms", code=4)
    assert ended["reason"].startswith("the run reached its deadline of 0.2s")


def test_bad_request_is_refused_and_starts_nothing(hydra, scripted):
    hydra.agent("me")
    for arguments, code, complaint in [
        (("reveiw", "t"), 1, "Did you mean review?"),
        (("review", " "), 2, "topic is empty"),
        (("review", "t", "--owner", "nobody"), 1, "no session 'nobody'"),
        (("review", "t", "--agent", "critic=nonesuch"), 1, "no agent profile"),
        (("review", "t", "--model", "judge=large"), 1, "no role 'judge'"),
        (("review", "t", "--owner", "me", "--model", "owner=large"), 2, "keeps its own settings"),
        (("review", "t", "--owner", "me", "--worktree"), 2, "not both"),
        (("review", "t", "--window", "lunch=1h"), 1, "no phase 'lunch'"),
        (("review", "t", "--window", "closing=0"), 2, "more than zero"),
        (("review", "t", "--window", "1h"), 2, "PHASE=TIME"),
        (("review", "t", "--deadline", "dawn"), 2, "not a duration"),
        (("review", "t", "--max-restarts", "many"), 2, "not a valid integer"),
        (("review", "t", "--check", ""), 2, "would always pass"),
        (("spike", "t", "--check", "true"), 1, "no place for a check"),
    ]:
        assert complaint in hydra.cli(*RUN, *arguments, code=code).stderr
    assert "no run 'r-0'" in hydra.cli("runs", "r-0", code=1).stderr
    assert (hydra.json("runs"), len(hydra.request("list", ended=True))) == ([], 1)


def test_runs_are_listed_in_pages(hydra, scripted):
    ids = [scripted.start("critique").id for _ in range(3)]
    first = hydra.request("runs", limit=2)
    rest = hydra.request("runs", after=first[-1]["seq"])
    assert [[run["runId"] for run in page] for page in (first, rest)] == [ids[:2], ids[2:]]


def test_protocols_are_listed_without_a_daemon(hydra, scripted):
    scripted.protocol("mine", "review", ('start = "critic_turn"', 'start = "nowhere"'))
    listed = hydra.json("protocols")
    assert [each["name"] for each in listed] == ["build", "critique", "review", "solo", "spike", "mine"]
    assert "start: there is no phase 'nowhere'" in hydra.cli("protocols").stdout
    assert [each["owner"] for each in listed] == ["builder", None, "owner", "builder", "guide", None]
    assert hydra.request("protocols") == listed


@pytest.mark.parametrize("interrupted", [False, True])
def test_demo_leaves_nothing_behind(hydra, interrupted):
    demo = hydra.background("demo")
    output = read_until(demo, "A killed loop")
    root = Path(re.search(r"Its state is in (\S+),", output)[1]).parent
    if interrupted:
        demo.send_signal(signal.SIGINT)
    output += demo.stdout.read()
    assert demo.wait() == (130 if interrupted else 0), demo.stderr.read()
    if not interrupted:
        for seen in (
            "scripted",
            "SIGKILL",
            "bridge disconnected",
            "without leaving a record",
            "tmux no longer",
        ):
            assert seen in output
        assert re.findall(r"was (started again|left running) \(", output) == [
            *("started again", "left running", "started again", "started again", "left running")
        ]
        assert "6 turns, each recorded once, through 5 faults" in output
        for seen in ("went back to its builder", "kill -9", "4 tasks landed, each once", "csv, json"):
            assert seen in output.partition("A night of four tasks")[2]
    assert not root.exists()
    assert not hydra.state.root.exists()
    eventually(lambda: not [p for p in psutil.process_iter(["cwd", "cmdline"]) if str(root) in str(p.info)])


def test_unattended_run_is_refused_an_owner_that_would_wait(hydra):
    hydra.define_agent("bridged")
    hydra.spawn("owner", agent="bridged")
    refusal = hydra.cli("run", "review", "it", "--unattended", "--owner", "owner", code=1).stderr
    assert "hydra respawn owner --unattended" in refusal and hydra.request("runs") == []


def test_guest_is_marked_for_the_node_bridge(hydra, scripted):
    run = scripted.start()
    pids = (run.ready(role)["pid"] for role in ("owner", "critic"))
    kinds = [psutil.Process(pid).environ().get("HYDRA_SESSION_TYPE") for pid in pids]
    assert kinds == [None, "thread_guest"]
