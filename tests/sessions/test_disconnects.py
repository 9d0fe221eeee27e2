"""Each row of the disconnect table, and what befalls tmux."""

import os
import signal

import pytest

from support.hydra import SLEEP, alive, eventually, has_pane


def server_pid(hydra):
    return int(hydra.tmux("display", "-p", "#{pid}"))


def next_life(hydra, before):
    life = before["life"] + 1
    return hydra.until(before["name"], has_pane, state="running", life=life, bridge=before["bridge"])


def untouched(hydra, before):
    now = hydra.session(before["name"])
    return alive(before["pid"]) and (now["pid"], now["lastExit"]) == (before["pid"], None)


def test_dropped_bridge_leaves_agent_running(hydra):
    before = hydra.agent("job")
    os.kill(before["pid"], signal.SIGUSR1)
    hydra.until("job", generation=before["generation"] + 2, bridge="connected", state="running")
    assert untouched(hydra, before)


def test_agent_whose_bridge_stays_away_is_unreachable_until_it_returns(hydra):
    hydra.env["HYDRA_DISCONNECT_WAIT"] = "300ms"
    before = hydra.agent("job")
    os.kill(before["pid"], signal.SIGUSR2)
    hydra.until("job", state="unreachable")
    assert hydra.events("bridge.waiting")
    os.kill(before["pid"], signal.SIGUSR1)
    hydra.until("job", state="running", bridge="connected")
    assert untouched(hydra, before)


def test_killed_agent_comes_back_in_the_same_loop(hydra):
    before = hydra.agent("job")
    os.kill(before["pid"], signal.SIGKILL)
    after = next_life(hydra, before)
    assert (after["paneId"], after["loopPid"]) == (before["paneId"], before["loopPid"])


def test_dead_pane_is_respawned_in_place(hydra):
    before = hydra.agent("job")
    os.kill(before["loopPid"], signal.SIGKILL)
    after = next_life(hydra, before)
    assert (after["paneId"], after["restartsLeft"]) == (before["paneId"], before["restartsLeft"] - 1)
    assert not after["lastExit"]["sessionVanished"]
    assert len(hydra.events("pane.dead")) == 1


def test_vanished_session_is_created_again(hydra):
    before = hydra.agent("job")
    hydra.tmux("kill-session", "-t", f"={before['sessionId']}:")
    after = next_life(hydra, before)
    assert (after["lastExit"]["cause"], after["lastExit"]["sessionVanished"]) == ("signalled", True)
    assert after["restartsLeft"] == before["restartsLeft"] - 1


def test_killed_pane_returns_beside_a_window_that_a_person_opened(hydra):
    before = hydra.agent("job")
    theirs = hydra.tmux("new-window", "-P", "-F", "#{pane_id}", "-t", f"={before['sessionId']}:", *SLEEP)
    hydra.tmux("kill-pane", "-t", before["paneId"])
    after = next_life(hydra, before)
    assert {*hydra.tmux("list-panes", "-a", "-F", "#{pane_id}").split()} == {theirs.strip(), after["paneId"]}


def test_renamed_tmux_session_has_not_vanished(hydra):
    before = hydra.agent("job")
    hydra.tmux("rename-session", "-t", f"={before['sessionId']}:", "mine")
    os.kill(before["pid"], signal.SIGUSR2)
    eventually(lambda: hydra.events("bridge.waiting"))
    assert untouched(hydra, before)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_all_sessions_return_after_the_server_is_killed(hydra, number):
    for index in range(3):
        hydra.spawn(f"job-{index}", SLEEP)
    sessions = [hydra.until(f"job-{index}", state="running") for index in range(3)]
    os.kill(server_pid(hydra), number)
    assert [next_life(hydra, before)["lastExit"]["sessionVanished"] for before in sessions] == [True] * 3
    assert not any(alive(before["pid"]) for before in sessions)


def test_stopped_server_is_waited_for(hydra):
    hydra.env["HYDRA_TMUX_TIMEOUT"] = "500ms"
    before, server = hydra.agent("job"), server_pid(hydra)
    os.kill(server, signal.SIGSTOP)
    os.kill(before["pid"], signal.SIGUSR2)
    eventually(lambda: hydra.events("probe.unanswered"))
    os.kill(server, signal.SIGCONT)
    eventually(lambda: hydra.events("bridge.waiting"))
    assert untouched(hydra, before)


def test_restart_and_stop_need_no_answer_from_tmux(hydra):
    hydra.env["HYDRA_TMUX_TIMEOUT"] = "500ms"
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "300ms"
    before, server = hydra.agent("job"), server_pid(hydra)
    os.kill(server, signal.SIGSTOP)
    os.kill(before["pid"], signal.SIGKILL)
    after = next_life(hydra, before)
    hydra.request("kill", name="job")
    assert not alive(after["pid"])
    hydra.request("rm", name="job")
    os.kill(server, signal.SIGCONT)
    eventually(lambda: hydra.tmux("list-sessions") == "")  # the health poll removes its pane


def test_deleted_socket_is_restored(hydra):
    before, server = hydra.agent("job"), server_pid(hydra)
    hydra.state.tmux_socket.unlink()
    os.kill(before["pid"], signal.SIGUSR2)
    eventually(lambda: hydra.events("bridge.waiting"))
    assert server_pid(hydra) == server
    assert untouched(hydra, before)


def test_new_daemon_restores_a_deleted_socket_and_starts_no_second_server(hydra):
    before, server = hydra.agent("job"), server_pid(hydra)
    hydra.kill_daemon()
    hydra.state.tmux_socket.unlink()
    hydra.up()
    hydra.agent("other")
    assert server_pid(hydra) == server
    assert untouched(hydra, before)


@pytest.mark.parametrize("then", ["run", "stop"])
def test_launch_that_tmux_carries_out_late_is_fenced(hydra, then):
    hydra.env["HYDRA_TMUX_TIMEOUT"] = "500ms"
    hydra.agent("other")
    server = server_pid(hydra)
    os.kill(server, signal.SIGSTOP)
    hydra.background("exec", "--name", "job", "--", "bash", "-c", "echo $$ >>lives; exec sleep 600")
    eventually(lambda: hydra.events("launch.delayed", "job"))
    if then == "stop":
        hydra.request("kill", name="job")
    os.kill(server, signal.SIGCONT)
    lives = hydra.work / "lives"
    if then == "stop":
        panes = ("list-panes", "-a", "-F", "#{pane_dead}")
        eventually(lambda: sorted(hydra.tmux(*panes).split()) == ["0", "1"])
        assert not lives.exists()
    else:
        pid = hydra.until("job", state="running")["pid"]
        assert eventually(lambda: lives.exists() and lives.read_text()) == f"{pid}\n"


def test_health_poll_finds_a_loss_that_nothing_else_reports(hydra):
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "200ms"
    hydra.bash(
        "job", "trap '' HUP; touch ready; exec sleep 600"
    )  # so no process ends, and there is no bridge
    before = hydra.until("job", state="running")
    eventually((hydra.work / "ready").exists)
    hydra.tmux("kill-session", "-t", f"={before['sessionId']}:")
    assert next_life(hydra, before)["lastExit"]["sessionVanished"]
    assert not alive(before["pid"])


def test_job_1_is_not_mistaken_for_job_10(hydra):
    ten, one = hydra.agent("job-10"), hydra.agent("job-1")
    hydra.tmux("kill-session", "-t", f"={one['sessionId']}:")
    assert next_life(hydra, one)["lastExit"]["sessionVanished"]
    hydra.request("kill", name="job-1")
    assert untouched(hydra, ten)
    assert hydra.tmux("list-sessions", "-F", "#{@name}") == "job-10\n"


def test_sessions_that_start_together_each_get_a_pane_though_one_creation_is_refused(hydra):
    names = [hydra.spawn(f"job-{index}", SLEEP)["name"] for index in range(3)]
    sessions = [hydra.until(name, has_pane, state="running") for name in names]
    hydra.tmux("new-window", "-t", f"={sessions[1]['sessionId']}:", *SLEEP)  # keeps that session's name taken
    hydra.kill_daemon()
    for session in sessions:
        hydra.tmux("kill-pane", "-t", session["paneId"])
    hydra.up()
    assert len({next_life(hydra, session)["paneId"] for session in sessions}) == 3
    assert hydra.events("launch.delayed") == []
