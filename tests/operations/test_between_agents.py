"""send_to_thread, and agents that delegate."""

import json
import re
import sqlite3
import time
from contextlib import closing

import pytest

from hydra_daemon.base.times import iso
from support.hydra import alive, eventually
from support.repository import branches, make_repository

# Stands in for Claude Code: records its arguments, and stays.
RECORD = 'printf "%s\\n" "$@" >$$; mv $$ $HYDRA_SESSION_NAME.args; exec sleep 600'


def tell(bridge, target, **options):
    return bridge.call("send_to_thread", target=target, type="question", text="well?", **options)


def spawn(bridge, **arguments):
    return re.search(r"name: ([\w-]+)", bridge.call("spawn_session", **{"topic": "do it", **arguments}))[1]


def arguments_of(hydra, name):
    eventually((path := hydra.work / f"{name}.args").exists)
    return path.read_text().splitlines()


@pytest.fixture
def family(hydra):
    """Spawns a parent whose children do as their prompt says."""
    hydra.profiles('[agents.shell]\nstart = ["bash", "-c", "{prompt}"]')
    hydra.profiles(f"[agents.claude]\nstart = {json.dumps(['bash', '-c', RECORD, '-'])}")
    return lambda name, **params: hydra.spawn(
        name, **{"agent": "shell", "prompt": "exec sleep 600", **params}
    )


def test_message_to_another_agent_names_its_kind_and_sender(door):
    one, two = door.bridge("one"), door.bridge("two")
    assert tell(one, "two").startswith("queued for two")
    [note] = two.notifications(1)
    assert (note["content"], note["meta"]["user"]) == ("[question from one] well?", "one")


def test_message_to_nobody_oneself_or_the_ended_is_refused(door, hydra):
    hydra.spawn("done", ["true"])
    hydra.until("done", state="finished")
    one = door.bridge("one")
    assert "no session" in tell(one, "nobody", fails=True)
    assert "no parent" in tell(one, "parent", fails=True)
    assert "that is this session" in tell(one, "one", fails=True)
    assert "has ended" in tell(one, "done", fails=True)
    assert "type" in one.call("send_to_thread", target="done", type="order", text="x", fails=True)


def test_two_agents_cannot_talk_for_ever(unix, hydra):
    one, two = unix.bridge("one"), unix.bridge("two")
    unix.bridge("three")

    def age_messages(seconds):
        with closing(sqlite3.connect(hydra.state.database)) as database, database:
            then = iso(time.time() - seconds)
            database.execute("UPDATE messages SET envelope = json_set(envelope, '$.at', ?)", (then,))

    for _ in range(5):
        for _ in range(20):
            tell(one, "two")
        assert "20 messages a minute" in tell(one, "two", fails=True)
        age_messages(61)
    assert "100 messages a day" in tell(one, "two", fails=True)
    assert len(hydra.request("thread", name="two")) == 100
    assert (
        tell(one, "three") and tell(two, "one") and one.request("deliver", session="two", message="a person")
    )
    age_messages(86401)
    assert tell(one, "two")


def test_parent_starts_watches_hears_from_and_stops_its_child(door, hydra, family):
    family("parent", env=hydra.env | {"WORD": "inherited"})
    parent = door.bridge("parent")
    name = spawn(parent, topic='echo "$WORD in $PWD"; exec sleep 600')
    child = hydra.until(name, lambda session: session["pid"], parent="parent")
    eventually(lambda: parent.call("peek_session", name=name) == f"inherited in {hydra.work}")
    tell(door.bridge(name), "parent")
    assert parent.texts(1) == [f"[question from {name}] well?"]
    assert parent.call("kill_session", thread_id=child["threadId"]) == f"killed session {child['sessionId']}"
    assert not alive(child["pid"])
    assert re.match(f"Your child session {name} has ended as stopped: .*its parent", parent.texts(1)[0])


def test_parent_is_told_once_how_a_child_failed_even_with_the_daemon_down(unix, hydra, family):
    family("parent", maxRestarts=0)
    name = spawn(unix.bridge("parent"), topic="until [ -e go ]; do sleep 0.05; done; exit 7")
    child = hydra.until(name, lambda session: session["pid"] and session["loopPid"])
    hydra.kill_daemon()
    (hydra.work / "go").touch()
    eventually(lambda: not alive(child["loopPid"]))
    hydra.up()
    hydra.until(name, state="failed")
    hydra.cli("restart")
    [news] = hydra.request("thread", name="parent")
    assert news["from"] == "hydra" and re.search(r"ended as failed: .*\b7\b", news["text"])


def test_only_ones_own_children_can_be_peeked_at_or_killed(door, hydra, family):
    family("parent")
    family("stranger")
    parent = door.bridge("parent")
    child = spawn(parent, topic="exec sleep 600")
    grandchild = spawn(door.bridge(child), topic="exec sleep 600")
    for name in ("stranger", "parent", grandchild, "nobody"):
        assert "own children" in parent.call("peek_session", name=name, fails=True)
        assert "own children" in parent.call("kill_session", session_id=name, fails=True)
    assert "own children" in parent.call("spawn_session", topic="x", fork_from="stranger", fails=True)
    assert "give a session_id" in parent.call("kill_session", fails=True)
    assert len(hydra.request("list")) == 4


def test_children_are_capped_in_number_and_depth(unix, hydra, family):
    hydra.env["HYDRA_MAX_CHILDREN"] = "2"
    family("parent")
    parent = unix.bridge("parent")
    first, second = (spawn(parent, topic="exec sleep 600") for _ in range(2))
    assert "2 live children" in parent.call("spawn_session", topic="true", fails=True)
    parent.call("kill_session", session_id=first)
    spawn(parent, topic="exec sleep 600")
    grandchild = spawn(unix.bridge(second), topic="exec sleep 600")
    assert "depth of delegation is 2" in unix.bridge(grandchild).call(
        "spawn_session", topic="true", fails=True
    )


def test_bad_spawn_leaves_nothing_and_a_repeated_one_makes_one_child(unix, hydra, family):
    family("parent")
    parent = unix.bridge("parent")
    assert "empty" in parent.call("spawn_session", topic=" ", fails=True)
    assert "taken" in parent.call("spawn_session", topic="true", name="parent", fails=True)
    assert "worktree" in parent.call("spawn_session", topic="true", worktree="repo", fails=True)
    assert len(hydra.request("list", ended=True)) == 1
    assert len({parent.call("spawn_session", call_id="once", topic="true") for _ in range(2)}) == 1
    assert len(hydra.request("list", ended=True)) == 2


def test_child_never_has_more_permissions_than_its_parent(unix, hydra, family):
    family("parent", agent="claude", permissionMode="plan", tools="Read,Grep", disallowedTools="Bash")
    parent = unix.bridge("parent")
    hydra.profiles('args = ["--dangerously-skip-permissions"]')  # the profile has been widened since
    child = spawn(parent, read_only=True, permission_mode="bypassPermissions", tools="Bash")
    grandchild = spawn(unix.bridge(child), read_only=False)
    limits = {"--permission-mode=plan", "--tools=Read,Grep", "--disallowedTools=Bash,Edit,Write,NotebookEdit"}
    for name in (child, grandchild):
        assert limits <= set(arguments_of(hydra, name))
        assert "--dangerously-skip-permissions" not in arguments_of(hydra, name)


def test_child_of_a_hand_started_agent_must_ask_for_everything(unix, hydra, family):
    parent = unix.bridge("visitor", cwd=str(hydra.work))
    parent.call("reply", text="the plan so far")
    arguments = arguments_of(hydra, spawn(parent, read_thread=True))
    assert "--permission-mode=manual" in arguments
    assert arguments[-1] == "visitor: the plan so far"


def test_child_may_have_a_worktree_and_a_repeated_call_makes_only_one(unix, hydra, family, repo):
    family("parent", env=hydra.env | {"WORD": "inherited"})
    parent, twin = unix.bridge("parent"), unix.bridge("parent", connectionRole="control")
    arguments = {"topic": 'echo "$WORD in $PWD"; exec sleep 600', "worktree": True}
    twin.send(type="tool_call", id="once", name="spawn_session", args=arguments)
    results = [parent.call("spawn_session", call_id="once", **arguments) for _ in range(2)]

    assert set(results) == {twin.expect("tool_result")["content"][0]["text"]}
    _, child = hydra.request("list")
    assert child["worktree"] == child["cwd"] != str(repo) and child["worktree"] in results[0]
    eventually(lambda: parent.call("peek_session", name=child["name"]) == f"inherited in {child['cwd']}")
    assert len(branches(repo)) == 2


def test_child_that_is_refused_leaves_no_worktree(unix, hydra, family, repo):
    family("parent")
    parent = unix.bridge("parent")
    assert "NUL" in parent.call("spawn_session", topic="true", model="a\0", worktree=True, fails=True)
    reader = unix.bridge(spawn(parent, topic="exec sleep 600", read_only=True))
    assert "read-only" in reader.call("spawn_session", topic="true", worktree=True, fails=True)
    assert branches(repo) == ["main"] and not list(hydra.state.root.glob("worktrees/*"))


def test_worktree_may_name_a_repository_below_the_agents_directory(unix, hydra, family):
    repository = make_repository(hydra.work / "api")
    family("parent")
    parent = unix.bridge("parent")
    assert "not your repository" in parent.call("spawn_session", topic="true", worktree="..", fails=True)
    child = hydra.session(spawn(parent, topic="exec sleep 600", worktree="api"))
    assert child["worktree"] and len(branches(repository)) == 2


def test_child_is_stopped_at_its_phase_budget(unix, hydra, family):
    family("parent")
    parent = unix.bridge("parent")
    assert "phase_budget" in parent.call("spawn_session", topic="true", phase_budget="soon", fails=True)
    child = hydra.until(spawn(parent, topic="exec sleep 600", phase_budget="2s"), state="stopped")
    assert "phase_budget" in child["lastExit"]["reason"]
    assert "phase_budget" in parent.notification()["content"]


def test_child_of_a_bridge_that_sends_no_directory_starts_where_that_bridge_runs(
    unix, hydra, family, monkeypatch
):
    monkeypatch.chdir(hydra.work)
    assert hydra.session(spawn(unix.bridge("by-hand")))["cwd"] == str(hydra.work)


def test_child_on_a_profile_of_the_users_is_told_to_report(unix, hydra):
    hydra.profiles(
        f"[agents.own]\nbridge = true\nstart = {json.dumps(['bash', '-c', RECORD, '-', '{prompt}'])}"
    )
    hydra.spawn("parent", agent="own", prompt="Lead.")
    child = spawn(unix.bridge("parent"), topic="Follow.")
    topic, *rest = arguments_of(hydra, child)
    assert topic == "Follow." and "send_to_thread" in " ".join(rest)
