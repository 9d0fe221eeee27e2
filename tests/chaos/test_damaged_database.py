import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from support.hydra import alive, eventually

PAGE = 4096


def overwrite_header(path):
    with path.open("r+b") as file:
        file.write(b"not a database" * 10)


def overwrite_tables(path):
    with path.open("r+b") as file:
        file.seek(PAGE)
        file.write(b"\xa5" * (path.stat().st_size - PAGE))


def cut_short(path):
    os.truncate(path, PAGE + 100)


def garble_a_row(path):
    """SQLite has no checksums, so it hands such a row out."""
    path.write_bytes(path.read_bytes().replace(b'"thread_id":', b'"thr\x01ad_id"!'))


def lose_database(hydra):
    hydra.kill_daemon()
    hydra.state.database.rename(hydra.root / "aside.db")  # its log stays, as it would for most people
    hydra.up()


@pytest.mark.parametrize("damage", [overwrite_header, overwrite_tables, cut_short, garble_a_row])
def test_damage_is_named_and_the_remedy_brings_the_agent_back(hydra, damage):
    agent = hydra.agent("a", "--acks")
    hydra.cli("down")
    damage(hydra.state.database)
    damaged = hydra.state.database.read_bytes()
    hydra.expect_faults = True

    complaint = hydra.cli("up", code=1).stderr
    assert "hydra.db is damaged" in complaint
    assert "move it aside" in complaint
    assert len(complaint.splitlines()) <= 2
    assert hydra.state.database.read_bytes() == damaged

    hydra.state.database.rename(hydra.root / "aside.db")
    hydra.up()
    back = hydra.until("a", state="running", bridge="connected")
    same = ("sessionId", "pid", "loopPid", "threadId", "conversationId", "cwd", "agent")
    assert [back[key] for key in same] == [agent[key] for key in same]
    assert hydra.request("deliver", session="a", message="hello", wait=True)["delivery"] == "received"
    assert len(hydra.events("session.salvaged")) == 1
    hydra.request("kill", name="a")
    assert not alive(agent["pid"])


def test_salvaged_session_keeps_its_settings_budget_and_history(hydra):
    script = 'echo "$SETTING" >"seen-$HYDRA_LIFE"; exec sleep 1000'
    first = hydra.bash("a", script, env={"PATH": hydra.env["PATH"], "SETTING": "kept"}, maxRestarts=5)
    os.kill(first["pid"], signal.SIGKILL)
    second = hydra.until("a", life=1, state="running")
    lose_database(hydra)
    assert hydra.until("a", state="running", pid=second["pid"])["restartsLeft"] == 4
    os.kill(second["loopPid"], signal.SIGKILL)
    third = hydra.until("a", life=2, state="running")
    assert third["restartsLeft"] == 3
    assert hydra.causes("a") == ["signalled", "lost"]
    seen = hydra.work / "seen-2"
    assert eventually(lambda: seen.exists() and seen.read_text()) == "kept\n"


def test_ended_sessions_are_not_started_again_and_removed_ones_stay_gone(hydra):
    hydra.bash("finished", "echo finished >>lives")
    hydra.bash("failed", "echo failed >>lives; exit 3", maxRestarts=0)
    for name in ("stopped", "removed"):
        hydra.spawn(name, ["sleep", "1000"])
        hydra.request("kill", name=name)
    hydra.request("rm", name="removed")
    for name in ("finished", "failed"):
        hydra.until(name, state=name)
    lose_database(hydra)
    for name in ("finished", "failed", "stopped"):
        assert hydra.until(name, state=name)["life"] == 0
    assert len(hydra.request("list", ended=True)) == 3
    assert sorted((hydra.work / "lives").read_text().split()) == ["failed", "finished"]


def test_name_that_was_taken_again_means_the_live_session(hydra):
    for _ in range(4):
        hydra.spawn("a", ["sleep", "1000"])
        hydra.request("kill", name="a")
    live = hydra.spawn("a", ["sleep", "1000"])
    lose_database(hydra)
    assert hydra.request("status", name="a")["pid"] == live["pid"]


def test_backup_is_brought_up_to_date_with_the_agents_that_run(hydra):
    hydra.spawn("respawned", ["sleep", "1000"])
    hydra.request("kill", name="respawned")
    backup = hydra.root / "backup.db"
    with closing(sqlite3.connect(hydra.state.database)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    later = [hydra.request("respawn", name="respawned"), hydra.spawn("new", ["sleep", "1000"])]
    hydra.cli("down")
    shutil.copy(backup, hydra.state.database)
    hydra.up()
    for session in later:
        assert hydra.until(session["name"], state="running")["pid"] == session["pid"]


def test_unreadable_copy_or_copied_directory_costs_no_other_session(hydra):
    sessions = {name: hydra.spawn(name, ["sleep", "1000"]) for name in ("torn", "later-format", "whole")}
    (hydra.files("torn") / "session.json").write_text('{"v":1,"row":')
    later = hydra.files("later-format") / "session.json"
    later.write_text(json.dumps({**json.loads(later.read_text()), "v": 2}))
    shutil.copytree(hydra.files("whole"), hydra.state.sessions / "whole.bak")
    lose_database(hydra)
    assert [session["name"] for session in hydra.request("list", ended=True)] == ["whole"]
    assert hydra.log().count("Passed over") == 2
    assert all(alive(session["pid"]) for session in sessions.values())
