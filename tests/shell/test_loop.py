"""loop.sh in a real pane, with no daemon."""

import os
import shutil
import signal
import sys
from itertools import pairwise

import pytest

from hydra_shell.files import RETIRED, STOP
from hydra_shell.script import LIVES_KEPT
from support.hydra import alive, eventually, lines
from support.rig import MARKER

READY = "touch ready.$HYDRA_LIFE"
IDLE = f"{READY}; exec sleep 600"
# Python, since a shell that was started with a signal ignored cannot show it.
REPORTS_SIGNALS = """
import os, signal, sys
def leave(number, frame):
    print(signal.Signals(number).name, file=open("signal", "w"), flush=True)
    os._exit(0)
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, leave)
open("ready.0", "w").close()
while True:
    signal.pause()
"""


def causes(exits):
    return [exit.cause for exit in exits]


def test_restarts_stop_at_the_cap(rig):
    exits = rig.run("exit 3")
    assert [(exit.life, exit.code, exit.spent, exit.next) for exit in exits] == [
        (0, 3, 0, "restart"),
        (1, 3, 1, "restart"),
        (2, 3, 2, "restart"),
        (3, 3, 3, "end"),
    ]
    assert (rig.files / "loop.log").read_text() == ""


def test_loop_goes_on_from_the_life_and_the_budget_that_it_is_given(rig):
    rig.write("exit 3")
    rig.launch(life=7, spent=2)
    assert [(exit.life, exit.spent) for exit in rig.exits_at_end()] == [(7, 2), (8, 3)]


def test_later_lives_run_the_resume_command(rig):
    resume = ["bash", "-c", "echo resumed >>said"]
    rig.run("echo began >>said; exit 1", agent_values={"resume_command": resume})
    assert rig.read("said") == "began\nresumed"


def test_back_off_holds_up_the_second_restart_but_not_the_first(rig):
    rig.start("exit 3", restart_delay=3600)
    eventually(lambda: 1 in rig.ledger.exits)
    eventually(lambda: ["sleep", "30.000"] in rig.commands())
    os.kill(rig.loop, signal.SIGTERM)
    assert len(rig.exits_at_end()) == 2


def test_long_life_refills_the_budget(rig):
    exits = rig.run("((HYDRA_LIFE == 2)) && sleep 4; exit 3", max_restarts=2, stable_after=2.9)
    assert [exit.spent for exit in exits] == [0, 1, 0, 1, 2]


def test_marker_counts_only_in_the_log_of_its_own_life(rig):
    script = f"((HYDRA_LIFE)) || echo 'x {MARKER} y' >>$HYDRA_DEBUG_LOG; exit 0"
    assert causes(rig.run(script)) == ["self_exit", "finished"]


def test_marker_does_not_excuse_a_crash(rig):
    assert causes(rig.run(f"echo '{MARKER}' >>$HYDRA_DEBUG_LOG; exit 2", policy="never")) == ["crashed"]


@pytest.mark.parametrize("problem", ["missing", "not executable", "bad interpreter", "no directory"])
def test_what_cannot_be_launched_is_not_tried_again(rig, problem):
    program = rig.work / "agent"
    if problem != "missing":
        program.write_text("#!/no/such/shell\n" if problem == "bad interpreter" else "#!/bin/sh\n")
        program.chmod(0o644 if problem == "not executable" else 0o755)
    directory = rig.work / "gone" if problem == "no directory" else rig.work
    assert causes(rig.run([str(program)], directory=str(directory), policy="always")) == ["launch_failed"]


@pytest.mark.parametrize("gone", ["its permission", "its content", "the program", "its directory"])
def test_what_has_run_before_is_tried_again_until_it_is_back(rig, gone):
    program, aside = rig.work / "agent", rig.work.with_name("aside")
    program.write_text(f"#!/bin/sh\n{IDLE}\n")
    program.chmod(0o755)
    take, put_back = {
        "its permission": (lambda: program.chmod(0o644), lambda: program.chmod(0o755)),
        "its content": (lambda: program.write_text(""), lambda: program.write_text(f"#!/bin/sh\n{IDLE}\n")),
        "the program": (lambda: program.rename(aside), lambda: aside.rename(program)),
        "its directory": (lambda: rig.work.rename(aside), lambda: aside.rename(rig.work)),
    }[gone]
    rig.start([str(program)], max_restarts=100, restart_delay=0.05)
    agent = rig.agent(0)
    take()
    os.kill(agent, signal.SIGKILL)
    eventually(lambda: 2 in rig.ledger.exits)
    put_back()
    eventually(lambda: len(list(rig.work.glob("ready.*"))) == 2)
    assert causes(rig.ledger.exits.values())[:3] == ["signalled", "launch_failed", "launch_failed"]


@pytest.mark.parametrize(
    "farewell", ['trap "" TERM; kill 0', 'trap "" HUP; kill -HUP 0', 'trap "" TERM; kill -- -$$ || exit 9']
)
def test_script_that_signals_its_process_group_as_it_leaves_has_finished(rig, farewell):
    [exit] = rig.run(f"trap '{farewell}' EXIT; sleep 600 & exit 0")
    assert (exit.cause, exit.told) == ("finished", "")


def test_agent_that_kills_its_whole_process_group_is_restarted(rig):
    assert causes(rig.run("((HYDRA_LIFE)) || kill -KILL 0")) == ["signalled", "finished"]


def test_every_life_leads_the_foreground_group_and_can_be_interrupted(rig):
    look = "os.getpid() == os.getpgrp() == os.tcgetpgrp(0), signal.getsignal(2) != signal.SIG_IGN"
    rig.run(
        [
            sys.executable,
            "-Sc",
            f"import os, signal; print({look}, file=open('seen', 'a'), flush=True); exit(1)",
        ]
    )
    assert rig.read("seen").split("\n") == ["True True"] * 4


def test_ctrl_z_does_not_wedge_an_agent_that_asks_to_be_suspended(rig):
    program = """import signal
signal.signal(signal.SIGTSTP, signal.SIG_DFL)
signal.signal(signal.SIGCONT, lambda *_: print("continued", file=open("news", "a"), flush=True))
open("ready.0", "w").close()
input()"""
    rig.start([sys.executable, "-c", program])
    rig.agent(0)
    for count in (1, 2):
        rig.tmux("send-keys", "C-z")
        lines(rig.work / "news", count)
    rig.tmux("send-keys", "Enter")
    assert causes(rig.exits_at_end()) == ["finished"]


def test_agent_that_exits_127_by_itself_has_crashed(rig):
    assert causes(rig.run("no-such-command", max_restarts=1)) == ["crashed", "crashed"]


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_signal_is_forwarded_and_the_rest_left_to_the_daemon(rig, name):
    rig.start([sys.executable, "-c", REPORTS_SIGNALS])
    rig.agent(0)
    os.kill(rig.loop, signal.Signals[name])
    [exit] = rig.exits_at_end()
    assert (exit.cause, exit.code, exit.told, exit.next) == ("signalled", 0, name[3:], "leave")
    assert rig.read("signal") == name


def test_forwarded_signal_reaches_an_agent_that_is_stopped(rig):
    rig.start(IDLE)
    os.kill(rig.agent(0), signal.SIGSTOP)
    os.kill(rig.loop, signal.SIGTERM)
    assert [exit.code for exit in rig.exits_at_end()] == [143]


@pytest.mark.parametrize("command", ["kill-session", "kill-server"])
def test_loop_records_the_loss_of_its_pane(rig, command):
    rig.start(IDLE)
    rig.agent(0)
    rig.tmux(command)
    assert [(exit.cause, exit.told) for exit in rig.exits_at_end()] == [("signalled", "HUP")]


def test_loop_whose_directory_is_gone_still_forwards_a_signal(rig):
    rig.start(IDLE)
    agent = rig.agent(0)
    shutil.rmtree(rig.files.root)
    os.kill(rig.loop, signal.SIGTERM)
    eventually(lambda: not (alive(agent) or alive(rig.loop)))


def test_agent_whose_child_died_holding_the_terminal_is_not_suspended(rig):
    assert causes(rig.run("bash --norc -ic 'kill -9 $$' 2>&1; read -r || exit 3", policy="never")) == [
        "crashed"
    ]


def test_ctrl_s_does_not_hold_up_a_restart(rig):
    rig.start(f"((HYDRA_LIFE)) || {{ {READY}; read -r; exit 1; }}; echo shown; {IDLE}")
    rig.agent(0)
    rig.tmux("send-keys", "C-s", "Enter")
    rig.agent(1)


def test_process_that_begins_during_the_sweep_is_asked_to_end_and_recorded(rig):
    child = f"trap 'sleep 601 & echo $! >late; exit' TERM; {READY}; while :; do sleep 0.02; done"
    rig.start(f"({child}) & exec sleep 600", policy="never", stop_grace=600)
    os.kill(rig.agent(0), signal.SIGKILL)
    rig.exits_at_end()
    assert any(f"({rig.read('late')})" in name for sweep in rig.ledger.sweeps for name in sweep.processes)


def test_ctrl_c_is_the_agents_business(rig):
    rig.start(IDLE)
    rig.agent(0)
    rig.tmux("send-keys", "C-c")
    rig.agent(1)
    assert (rig.ledger.exits[0].code, rig.ledger.exits[0].told) == (130, "")


def test_agent_that_survives_ctrl_c_is_still_the_only_one(rig):
    rig.start(f"trap 'echo caught >caught' INT; {READY}; until [[ $line ]]; do read -r line; done")
    rig.agent(0)
    rig.tmux("send-keys", "C-c")
    rig.read("caught")
    rig.tmux("send-keys", "done", "Enter")
    assert causes(rig.exits_at_end()) == ["finished"]


def test_agent_that_suspends_itself_is_continued(rig):
    script = "trap 'exit 0' CONT; trap '' TSTP; kill -TSTP 0; while :; do sleep 0.02; done"
    assert causes(rig.run(script)) == ["finished"]


def test_next_life_finds_a_clean_terminal_without_the_unread_keys(rig):
    script = f"""
        stty -g >modes.$HYDRA_LIFE
        if ((HYDRA_LIFE == 0)); then
          stty raw; printf '\\e[?1049h\\e[?1000h\\e[?25l'; {IDLE}
        fi
        {READY}; read -r line; echo "$line" >heard; sleep 600"""
    rig.start(script)
    agent = rig.agent(0)
    rig.tmux("send-keys", "yes", "Enter", "unfinished")
    eventually(lambda: "unfinished" in rig.tmux("capture-pane", "-p"))
    os.kill(agent, signal.SIGKILL)
    rig.agent(1)
    rig.tmux("send-keys", "fresh", "Enter")
    assert rig.read("heard") == "fresh"
    assert rig.read("modes.1") == rig.read("modes.0")
    assert rig.tmux("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}") == "0 0 1\n"


def test_next_life_has_the_terminal_that_a_shell_died_holding(rig):
    script = f"""((HYDRA_LIFE)) || exec bash --norc -i 2>&1
        {READY}; read -r line; echo "$line" >heard"""
    rig.start(script)
    rig.tmux("send-keys", READY, "Enter")
    os.kill(rig.agent(0), signal.SIGKILL)
    rig.agent(1)
    rig.tmux("send-keys", "fresh", "Enter")
    assert rig.read("heard") == "fresh"


def test_each_life_has_its_own_logs_and_screen(rig):
    script = 'n=$HYDRA_LIFE; echo "out $n"; echo "err $n" >&2; echo "debug $n" >>$HYDRA_DEBUG_LOG; exit 1'
    assert len(rig.run(script)) == 4
    for life in range(4):
        kept = [rig.files.of_life(life, kind).read_text().strip() for kind in ("screen", "stderr", "debug")]
        assert kept == [f"out {life}", f"err {life}", f"debug {life}"]


def saved_screen(rig):
    return rig.files.of_life(0, "screen").read_text().strip()


def test_screen_is_saved_whatever_sequence_the_agent_left_open(rig):
    rig.run(r"printf '\e[?1049hlast words\ePunfinished'")
    assert saved_screen(rig) == "last words"


def test_screen_is_saved_with_and_without_its_colours_and_leaves_nothing_to_paste(rig):
    rig.run(r"printf '\e[31mlast words'")
    assert saved_screen(rig) == "last words"
    assert rig.files.of_life(0, "colours").read_text().startswith("\x1b[31mlast words")
    assert rig.tmux("list-buffers") == ""


def test_no_title_of_an_agents_choosing_overwrites_a_screen(rig):
    overwrite = r"""printf 'forged\e]2;%s\a' "${HYDRA_LIFE_MARK%.*}/0.screen" """
    rig.start(f"((HYDRA_LIFE)) || {{ echo last words; exit 1; }}; {overwrite}; read -r")
    eventually(lambda: rig.tmux("display", "-p", "#{pane_title}").endswith("0.screen\n"))
    rig.tmux("send-keys", "Enter")
    assert causes(rig.exits_at_end()) == ["crashed", "finished"]
    assert saved_screen(rig) == "last words"


def test_files_are_private_and_the_agent_keeps_its_umask(rig):
    rig.run("umask >umask", agent_umask=0o027)
    assert rig.read("umask") == "0027"
    assert {path.stat().st_mode & 0o777 for path in rig.files.root.iterdir()} == {0o600}


def test_only_the_latest_lives_keep_their_logs(rig):
    rig.start(f"((HYDRA_LIFE > {LIVES_KEPT + 2})) || exit 1; {IDLE}", max_restarts=100)
    rig.agent(LIVES_KEPT + 3)
    eventually(
        lambda: {int(path.stem) for path in rig.files.root.glob("*.stderr")} == {*range(3, LIVES_KEPT + 4)}
    )


@pytest.mark.parametrize("policy", ["on-failure", "never"])
def test_what_a_life_left_running_is_ended_and_nothing_else(rig, policy):
    detach = "import os, signal as s, time; os.setsid(); s.signal(s.SIGTERM, s.SIG_IGN)"
    child = f"{detach}; print(os.getpid(), flush=True); time.sleep(600)"
    rig.start(f"{sys.executable} -c '{child}' >child.$HYDRA_LIFE & {IDLE}", policy=policy)
    orphan = int(rig.read("child.0"))
    os.kill(rig.agent(0), signal.SIGKILL)
    eventually(lambda: not alive(orphan))
    if policy == "on-failure":
        assert alive(int(rig.read("child.1"))) and alive(rig.agent(1))


@pytest.mark.parametrize(
    ("first_act", "expected"),
    [
        ("kill -KILL $$", (137, "", "end")),
        ("kill -TERM $(ps -o ppid= -p $PPID); exec sleep 600", (143, "TERM", "leave")),
        ("kill -KILL $PPID; exec sleep 600", (137, "", "end")),
    ],
    ids=["the agent", "the loop", "the holder"],
)
def test_life_that_ends_as_it_starts_is_recorded_and_the_last_one_still_tidied(rig, first_act, expected):
    leave_a_child = "trap '' HUP; sleep 600 & echo $! >child; exit 1"
    _, exit = rig.run(f"if ((HYDRA_LIFE)); then {first_act}; else {leave_a_child}; fi", max_restarts=1)
    assert (exit.code, exit.told, exit.next) == expected
    eventually(lambda: not alive(int(rig.read("child"))))
    assert (rig.files / "loop.log").read_text() == ""


def test_loop_restarts_its_agent_while_tmux_is_stopped(rig):
    rig.start(IDLE)
    agent = rig.agent(0)
    os.kill(rig.tmux.pid, signal.SIGSTOP)
    os.kill(agent, signal.SIGKILL)
    assert alive(rig.agent(1))


def test_loop_with_a_stale_launch_id_starts_nothing(rig):
    rig.write(READY)
    rig.launch("stale")
    assert rig.exits_at_end() == []


def test_launch_id_is_good_for_one_loop(rig):
    rig.start("echo life >>lives; " + IDLE)
    rig.agent(0)
    second = int(rig.tmux("respawn-pane", "-k", ";", "display", "-p", "#{pane_pid}"))
    eventually(lambda: not alive(second))
    assert len(rig.exits_at_end()) == 1
    assert rig.read("lives") == "life"


@pytest.mark.parametrize(("fence", "expected"), [(STOP, ("stopped", "end")), (RETIRED, ("crashed", "leave"))])
def test_no_life_starts_once_the_fence_has_changed(rig, fence, expected):
    rig.start(f"{READY}; read -r; exit 1")
    rig.agent(0)
    rig.files.set_fence(fence)
    rig.tmux("send-keys", "Enter")
    assert [(exit.cause, exit.next) for exit in rig.exits_at_end()] == [expected]


def test_life_that_is_fenced_as_it_starts_never_runs_and_has_not_finished(rig):
    rig.write(READY)
    with (rig.files / "agent.sh").open("a") as script:
        script.write(f'choose_command() {{ command=("${{start_command[@]}}"); echo {RETIRED} >launch; }}\n')
    rig.launch()
    assert [(exit.cause, exit.next) for exit in rig.exits_at_end()] == [("signalled", "leave")]
    assert not (rig.work / "ready.0").exists()


def test_logs_that_cannot_be_written_do_not_stop_the_restarts(rig):
    rig.write("exit 3", max_restarts=1)
    for kind in ("stderr", "debug", "screen", "colours"):
        rig.files.of_life(0, kind).mkdir()
    rig.launch()
    assert [exit.code for exit in rig.exits_at_end()] == [3, 3]


def test_sixty_quick_lives_have_one_record_each_and_never_overlap(rig):
    exits = rig.run("stty -g >>modes; exit $((HYDRA_LIFE + 1))", max_restarts=59)
    assert [exit.code for exit in exits] == list(range(1, 61))
    assert (rig.files / "ledger").read_text().count('"exit"') == 60
    assert len(set(rig.read("modes").split())) == 1
    assert all(earlier.at <= later.started_at for earlier, later in pairwise(exits))
