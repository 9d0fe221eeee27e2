"""What a user left running and stored under the release goes on under the checkout."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from runs.driving import Played, Scripted, Watched
from support.claude import Claude
from support.hydra import PARROT, SLEEP, alive, eventually
from support.mock_model import Held, ToolCall, advance, take_turns
from support.peers import Door
from support.repository import commit, git, write

CARRY_ON = "Carry on from where you were"
# A new daemon counts the bridges' return, and measures afresh.
MOVING = {"generation", "memoryBytes", "cpuPercent"}
EACH_RELEASE = pytest.mark.parametrize("release", ["78119f0", "e8dfe29"])


def assert_holds(now, before, where="the answer"):
    """JSON may gain keys, and nothing else."""
    if isinstance(before, dict):
        for key in before.keys() - MOVING:
            assert key in now, f"{where} has lost {key}"
            assert_holds(now[key], before[key], f"{where}.{key}")
    elif isinstance(before, list):
        assert len(now) == len(before), where
        for index, pair in enumerate(zip(now, before, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == before, where


def start_agents(hydra, home, models):
    """One of each kind, each at rest after its first turn."""
    hydra.cli("spawn", "--name", "claude", "--permission-mode", "manual", "Count the herons")
    hydra.cli("spawn", "--name", "codex", "--agent", "codex", "Count the egrets")
    hydra.cli("exec", "--name", "plain", "--", *SLEEP)
    Claude(hydra, home, "claude").wait_until_saved("OK.")
    hydra.until("claude", lambda session: session["tokens"], activity="idle")
    answers_a_message(hydra, "codex", models.codex, "first")


def answers_a_message(hydra, name, model, word):
    model.script(ToolCall("mcp__hydra__reply", text=f"Heard {word}."))
    sent = hydra.json("send", name, f"Say {word}", "--timeout", "60")
    assert sent["delivery"] == "received"
    assert model.wait_for(f"Say {word}").text.count(f"Say {word}") == 1
    eventually(lambda: f"Heard {word}." in [each["text"] for each in hydra.request("thread", name=name)])
    model.wait_for(lambda request: f"Heard {word}." in request.text)


def kill(hydra, name, victim="pid"):
    """Returns the session once its next life runs."""
    before = hydra.session(name)
    os.kill(before[victim], signal.SIGKILL)
    return hydra.until(name, life=before["life"] + 1, state="running")


def leave_history(hydra):
    """Returns a run that has ended."""
    hydra.bash("crashed", "echo out of herons >&2; exit 3", restart="never")
    hydra.until("crashed", state="failed")
    hydra.spawn("deaf", SLEEP)
    hydra.cli("send", "deaf", "still waiting 🐦", "--idempotency-key", "once")
    tree = Path(hydra.json("exec", "--name", "tree", "--worktree", "--", *SLEEP)["worktree"])
    commit(tree, {"committed.txt": "work\n"})
    write(tree, {"loose.txt": "more work\n"})
    scripted = Scripted(hydra)
    scripted.cues("approve")
    return scripted.start("critique").ended()


def start_review_that_stops_in_mid_turn(hydra, models):
    held = Held(advance(1, "1. A heron is missing.", verdict="request_changes"))
    turns = {
        "critic": {1: [held], 3: [advance(3, "It is there.", verdict="approve")]},
        "owner": {2: [advance(2, "1. Added.")], 4: [advance(4, "One finding, fixed.")]},
    }
    for role, replies in turns.items():
        take_turns(model := models.claude(role), replies)
        hydra.profiles(f'[agents.{role}]\nextends = "claude"\nenv.ANTHROPIC_BASE_URL = "{model.url}"')
    cast = ("--agent", "critic=critic", "--agent", "owner=owner", "--permission-mode", "manual")
    run = Watched(hydra, hydra.json("run", "review", "the herons", *cast, "--check", "true", "--detach"))
    held.wait_until_asked()
    hydra.until(run.names["owner"], activity="idle")
    hydra.until(run.names["critic"], activity="working")
    eventually(lambda: run.messages_to("critic")[0]["delivery"] == "received")
    return run, held


def everything_readable(hydra):
    names = ("claude", "codex", "plain", "crashed", "deaf", "tree")
    asked = [("list", "--ended"), ("runs",), ("protocols",), ("logs", "crashed")]
    asked += [(command, name) for name in names for command in ("why", "thread")]
    found = {" ".join(words): hydra.json(*words) for words in asked}
    return found | {"protocols": {each["name"]: each for each in found["protocols"]}}


def test_everything_goes_on_after_an_upgrade_and_a_restart(hydra, installation, home, models):
    start_agents(hydra, home, models)
    ended = leave_history(hydra)
    run, held = start_review_that_stops_in_mid_turn(hydra, models)
    before, journal = everything_readable(hydra), hydra.events()
    report = hydra.cli("why", "crashed").stdout
    crash_log = Path(before["why crashed"][0]["crashLog"])
    evidence = {file.name: file.read_bytes() for file in crash_log.iterdir()}
    asked = len(models.claude("claude").requests), len(models.codex.requests)

    installation.upgrade()
    hydra.cli("restart")
    assert ended["runId"] in hydra.cli("runs").stdout

    # The release knew neither of these for Codex, and counted restarts that `never` would not make.
    listed = {session["name"]: session for session in before["list --ended"]}
    listed["codex"].update(activity="idle", tokens=hydra.until("codex", lambda it: it["tokens"])["tokens"])
    listed["crashed"].update(restartsLeft=0)
    for session in before["list --ended"]:
        hydra.until(session["sessionId"], **{key: session[key] for key in ("state", "bridge", "activity")})
    assert_holds(everything_readable(hydra), before)
    assert hydra.events()[: len(journal)] == journal
    assert hydra.cli("why", "crashed").stdout == report
    assert {file.name: file.read_bytes() for file in crash_log.iterdir()} == evidence
    assert Path(ended["transcript"]).exists()
    assert (len(models.claude("claude").requests), len(models.codex.requests)) == asked

    held.release()
    finished = run.ended()
    assert (finished["outcome"], [turn["turn"] for turn in finished["turns"]]) == ("complete", [1, 2, 3, 4])

    assert "already used" in hydra.cli("send", "deaf", "x", "--idempotency-key", "once", code=2).stderr
    door = Door(hydra, "unix")
    assert door.bridge("deaf").texts(1) == ["still waiting 🐦"]
    door.close()

    tree = hydra.json("kill", "tree")["worktree"]
    assert hydra.json("rm", "tree")["worktree"]["kept"] == "it has 1 uncommitted file and 1 unmerged commit"
    assert git(tree, "status", "--short") == "?? loose.txt"


@pytest.mark.parametrize("by_way_of", [None, "e8dfe29"])
def test_runs_of_the_release_end_in_a_commit_and_land(hydra, installation, by_way_of):
    door = Door(hydra, "unix")
    ended, under_way = Played(door), Played(door, check="test -e two")
    ended.finish({"one": ""})
    if by_way_of:
        installation.upgrade(by_way_of), hydra.cli("restart")
        under_way.until(lambda run: run["worktree"])
    installation.upgrade()
    hydra.cli("restart")

    under_way.until(lambda run: run["worktree"])
    assert under_way.finish({"two": ""})["commit"] == git(hydra.work, "rev-parse", "hydra/build-2")
    for run in (ended, under_way):
        assert run.now()["name"] == f"build-{run.id[2:]}"
        assert hydra.json("land", run.now()["name"])["worktree"]["kept"] is None
    assert (hydra.work / "one").exists() and (hydra.work / "two").exists()
    assert Played(door).name == "build-3"
    door.close()


def test_force_reaches_no_later_worktree_that_the_release_put_in_the_same_place(hydra, installation):
    door = Door(hydra, "unix")
    earlier = Played(door)
    hydra.cli("cancel", earlier.id)
    hydra.cli("rm", "--force", earlier.names["builder"])
    later = Played(door)
    tip = commit(later.cwd, {"work": ""})
    hydra.cli("cancel", later.id)
    hydra.cli("rm", later.names["builder"])
    assert later.cwd == earlier.cwd
    installation.upgrade()
    hydra.cli("restart")

    hydra.cli("rm", "--force", earlier.names["critic"], earlier.id)

    assert git(hydra.work, "rev-parse", "hydra/build") == tip
    assert hydra.json("rm", "--force", later.id)["worktree"]["kept"] is None


@EACH_RELEASE
def test_agents_of_a_release_are_reached_and_restarted_by_their_old_loops(hydra, installation, home, models):
    start_agents(hydra, home, models)
    before = {name: hydra.session(name) for name in ("claude", "codex", "plain")}
    installation.upgrade()
    hydra.cli("restart")

    for name, model in (("claude", models.claude("claude")), ("codex", models.codex)):
        answers_a_message(hydra, name, model, "by the old bridge")
    assert all(hydra.session(name)["pid"] == old["pid"] for name, old in before.items())

    assert kill(hydra, "plain")["loopPid"] == before["plain"]["loopPid"]
    for name, model in (("claude", models.claude("claude")), ("codex", models.codex)):
        assert kill(hydra, name)["loopPid"] == before[name]["loopPid"]
        answers_a_message(hydra, name, model, "by the new bridge")

        model.script(held := Held())
        hydra.cli("send", name, "Take your time", "--timeout", "60")
        held.wait_until_asked()
        after = kill(hydra, name, "loopPid")
        assert after["lastExit"]["inFlight"] and after["conversationId"] == before[name]["conversationId"]
        assert "Count the" in model.wait_for(lambda request: CARRY_ON in request.latest).text


@pytest.mark.parametrize(("release", "outdated"), [("78119f0", ["claude"]), ("e8dfe29", [])])
def test_list_names_the_sessions_that_need_a_respawn_until_they_have_had_it(
    hydra, installation, home, models, outdated
):
    def named():
        return re.findall(r"Run `hydra respawn (\w+)`", hydra.cli("list").stderr)

    start_agents(hydra, home, models)
    conversations = {name: hydra.session(name)["conversationId"] for name in outdated}
    installation.upgrade()
    hydra.cli("restart")
    assert named() == outdated

    hydra.cli("down")
    for file in hydra.state.root.glob("hydra.db*"):
        file.unlink()
    hydra.cli("up")
    assert named() == outdated

    for name in outdated:
        assert hydra.json("respawn", name)["conversationId"] == conversations[name]
    hydra.cli("restart")
    assert named() == []


@EACH_RELEASE
def test_until_the_restart_a_command_only_asks_for_it(hydra, installation):
    pid = hydra.spawn("plain", SLEEP, settle=True)["pid"]
    daemon = hydra.json("health")["pid"]
    installation.upgrade()

    for words in (("list",), ("kill", "plain"), ("why", "plain"), ("runs",), ("task", "add", "a")):
        done = hydra.cli(*words, code=1)
        assert not done.stdout and "Run `hydra restart`" in done.stderr
    assert "hydra restart" in hydra.cli("doctor", code=None).stdout
    assert alive(daemon)

    assert hydra.json("restart")["pid"] != daemon
    assert hydra.session("plain")["pid"] == pid


@EACH_RELEASE
def test_down_all_stops_a_releases_daemon_and_its_agents(hydra, installation):
    pid = hydra.spawn("plain", SLEEP, settle=True)["pid"]
    installation.upgrade()
    assert hydra.json("down", "--all") == {"stopped": 1} and not alive(pid)


@pytest.mark.parametrize("upgraded_first", [False, True], ids=["the release's agents", "the checkout's"])
def test_agents_reconnect_after_a_reinstall_at_another_path(
    hydra, installation, home, models, upgraded_first
):
    if upgraded_first:
        installation.upgrade()
    start_agents(hydra, home, models)
    if not upgraded_first:
        installation.upgrade()
    hydra.python = installation.move()
    hydra.cli("restart")

    for name, model in (("claude", models.claude("claude")), ("codex", models.codex)):
        kill(hydra, name)
        answers_a_message(hydra, name, model, "from elsewhere")


@pytest.mark.parametrize("by_way_of", [None, "e8dfe29"])
def test_a_settings_file_of_the_release_holds_as_it_was_last_read(hydra, installation, home, by_way_of):
    rules = {"deny": ["Bash(rm:*)"]}
    own_hook = {"hooks": [{"type": "command", "command": "true"}]}
    (hydra.work / "f.json").write_text(json.dumps({"permissions": rules, "hooks": {"Stop": [own_hook]}}))
    hydra.cli("spawn", "--name", "claude", "--permission-mode", "manual", "--", "--settings", "f.json")
    if by_way_of:
        installation.upgrade(by_way_of), hydra.cli("restart")
        hydra.until("claude", state="running"), kill(hydra, "claude", "loopPid")
    installation.upgrade()
    hydra.cli("restart")
    (hydra.work / "f.json").unlink()

    for _ in range(2):
        hydra.until("claude", state="running")
        kill(hydra, "claude", "loopPid")
        settings = json.loads((hydra.files("claude") / "claude-settings.json").read_text())
        assert (settings["permissions"], settings["hooks"]["Stop"][:-1]) == (rules, [own_hook])


def test_a_daemon_of_the_checkout_needs_none_of_its_scripts_on_disk(hydra, installation):
    installation.upgrade()
    hydra.spawn("plain", SLEEP)
    hydra.cli("restart")
    scripts = list(installation.python.parents[1].glob("lib/*/site-packages/hydra_shell/**/*.sh"))
    assert scripts
    for script in scripts:
        script.write_text("exit 1  # a later release's\n")

    assert kill(hydra, "plain", "loopPid")["pid"]


def flags(hydra):
    commands = re.findall(r"^  ([a-z-]+)  ", hydra.cli("--help").stdout, re.MULTILINE)
    found = (
        (name, re.findall(r"(?<![\w-])--?[a-z][a-z-]*", hydra.cli(name, "-h").stdout)) for name in commands
    )
    return {(name, flag) for name, its_flags in found for flag in its_flags}


def tools(hydra):
    """Each tool's arguments, and whether they are required."""
    door = Door(hydra, "unix")
    listed = door.bridge("visitor").welcome["tools"]
    door.close()
    schemas = {tool["name"]: tool["inputSchema"] for tool in listed}
    return {
        (name, argument, argument in schema["required"])
        for name, schema in schemas.items()
        for argument in schema["properties"]
    }


def test_programs_written_for_the_release_still_work(hydra, installation):
    def run_program(**env):
        command = [installation.python, Path(__file__).with_name("released_program.py")]
        done = subprocess.run(command, env=hydra.env | env, cwd=hydra.work, capture_output=True, text=True)
        assert done.stdout == "done\n", done.stderr

    hydra.profiles(f"[agents.parrot]\nstart = {json.dumps(PARROT)}\nbridge = true")
    released_flags, released_tools = flags(hydra), tools(hydra)
    assert len(released_flags) > 150 and len(released_tools) > 30
    run_program()

    installation.upgrade()
    url = hydra.json("restart")["wsUrl"]

    run_program()
    run_program(PYTHONPATH=str(installation.released_wheel))
    run_program(PYTHONPATH=str(installation.released_wheel), HYDRA_URL=url)
    assert flags(hydra) >= released_flags
    assert tools(hydra) >= released_tools
