"""The generated scripts: what reaches the agent, which bash they need, and which rules they follow."""

import os
import re
import subprocess
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import get_args

import psutil
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import hydra_shell
from hydra_daemon.model import RestartPolicy
from hydra_daemon.sessions.policy import Policy, delay_after, final_state
from hydra_shell.files import SessionFiles
from hydra_shell.records import Cause
from hydra_shell.script import write_loop
from sessions.simulation import exit_record
from support.rig import BASH, PLAN

SHELL = Path(hydra_shell.__file__).parent


def functions(*names):
    """Their real text, out of loop.sh."""
    source = (SHELL / "loop.sh").read_text()
    return "\n".join(
        re.search(rf"^{name}\(\) {{(\n.*?^| [^\n]*)}}$", source, re.M | re.S)[0] for name in names
    )


ONE_LIFE = functions("become_agent", "birth_of", "note_then_check_fence", "holds_launch", "append", "flush")


def bash(script, **options):
    return subprocess.run([BASH, "-c", script], env={}, check=True, capture_output=True, **options).stdout


awkward = st.sampled_from([*"'\"\\$`;#*~!{} \n\r\t=-\x01\x7fé", "$(touch x)", "${HOME}"]).map(str.encode)
words = st.lists(awkward | st.binary(max_size=4), max_size=6).map(
    lambda parts: b"".join(parts).replace(b"\0", b"")
)
# Names that mean something to bash, or to the loop.
special = """IFS PATH HOME LANG LC_ALL PS1 PS4 ENV BASH_ENV SHELLOPTS UID RANDOM OPTIND OPTERR CDPATH TMOUT
    GLOBIGNORE POSIXLY_CORRECT HISTSIZE TMUX command home life pid directory a.b BASH_FUNC_f%% -i"""
names = st.sampled_from(special.encode().split()) | words.filter(lambda name: name and b"=" not in name)
folders = words.filter(lambda name: b"/" not in name and name not in (b"", b".", b".."))


@pytest.mark.skipif(not psutil.LINUX, reason="reads the agent's /proc entry")
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(words, max_size=4), folders, st.dictionaries(names, words, max_size=5))
@example([b"", b"-n"], b"a=b", {b"a.b": b"c"})
@example([], b"-", dict.fromkeys(special.encode().split(), b"x[$(touch x)]"))
def test_any_argument_directory_and_environment_reaches_the_agent_byte_for_byte(
    arguments, folder, environment
):
    with tempfile.TemporaryDirectory() as root:
        files, directory = SessionFiles(Path(root, "session")), Path(root, "in", os.fsdecode(folder))
        directory.mkdir(parents=True)
        (directory / "cat").symlink_to("/bin/cat")
        # cat shows that it runs, and waits on its input before it looks at any other argument.
        command = [os.fsencode(directory / "cat"), b"--", b"-", *arguments]
        plan = replace(
            PLAN,
            session_id="s",
            directory=str(directory),
            environment={os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()},
            agent_values={"command": [os.fsdecode(word) for word in command]},
        )
        write_loop(files, plan)
        files.set_fence("first")
        with subprocess.Popen(
            [BASH, "-c", f"{ONE_LIFE}\n. ./settings.sh; launch_id=first life=4 pid=$$; become_agent"],
            cwd=files.root,
            env={"TMUX": "private", "HOME": "/loop"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as agent:
            os.write(agent.stdin.fileno(), b"running\n")
            assert agent.stdout.readline() == b"running\n"
            process = Path(psutil.PROCFS_PATH, str(agent.pid))
            given_words, given_variables = (
                (process / name).read_bytes().split(b"\0")[:-1] for name in ("cmdline", "environ")
            )
            given_directory = (process / "cwd").readlink()
            agent.kill()
        assert [path.name for path in directory.iterdir()] == ["cat"]
    assert (given_words, given_directory) == (command, directory)
    received = dict(variable.split(b"=", 1) for variable in given_variables)
    added = rb"HYDRA_(LIFE|LIFE_MARK|AGENT_PID|DEBUG_LOG)|PWD|SHLVL|_"
    assert {
        name: value
        for name, value in received.items()
        if name in environment or not re.fullmatch(added, name)
    } == environment


def test_command_is_found_without_a_path(rig):
    assert [exit.cause for exit in rig.run(["true"], environment={})] == ["finished"]


def test_loop_and_daemon_agree_on_what_is_restarted():
    cases = list(product(get_args(RestartPolicy), get_args(Cause), range(4), ("", "1")))
    asks = (
        f"policy={policy} cause={cause} spent={spent} has_run={has_run}; choose_next; echo $next"
        for policy, cause, spent, has_run in cases
    )
    answers = bash("\n".join([functions("choose_next"), "max_restarts=2", *asks]), text=True).split()
    assert len(answers) == 192
    assert answers == [
        "end"
        if final_state(Policy(policy, 2, 0, 0), exit_record(0, cause, spent=spent, has_run=bool(has_run)))
        else "restart"
        for policy, cause, spent, has_run in cases
    ]


@pytest.mark.parametrize("first", [0, 0.007, 1, 45])
def test_loop_and_daemon_agree_on_the_back_off(first):
    spents = [*range(16), 1_000_000]
    # The loop has counted the coming restart by the time that it waits.
    asks = (f"spent={spent + 1}; slept=$(back_off); echo ${{slept:-0}}" for spent in spents)
    stand_ins = f'sleep() {{ echo "$1"; }}; restart_delay_ms={round(first * 1000)}'
    waits = map(float, bash("\n".join([functions("back_off"), stand_ins, *asks])).split())
    assert list(waits) == pytest.approx(
        [delay_after(Policy("always", 0, first, 0), spent) for spent in spents]
    )


# Each pattern, with a line that it must catch.
AFTER_3_2 = {
    r"\b(declare|local|typeset) +-\w*[Agnlu]": "local -A seen",
    r"\b(mapfile|readarray|coproc|compopt)\b": "mapfile lines",
    r"\$\{\w+(\[.*?\])?(\^|,|@[A-Za-z]\})": "echo ${name,,}",
    r"\$\{\w+\[-\d|\$\{\w+:[^-=?+}][^}]*: *-\d": "echo ${words[-1]}",
    r"(?<!\$)\{\w+\}[<>]": "exec {log}>file",
    r"&>>|\|&|;;?&": "a |& b",
    r"\bwait +-[nfp]": "wait -n",
    r"%\(.*\)T": "printf '%(%s)T'",
    r"\[\[? +(! +)?-v ": "[[ -v name ]]",
    r"\bread\b[^;|&\n]* (-t *(0|\d*\.\d+)\b|-[Ni]\b)": "read -r -t 0.5",
    r"\b(globstar|lastpipe|inherit_errexit)\b": "shopt -s globstar",
    r"\{\d+\.\.\d+\.\.\d+\}|\\[uU][0-9a-fA-F]{2}": "echo {1..9..2}",
    r"\bBASH_VERSI": "((BASH_VERSINFO[0] > 3))",
    r"\b(BASHPID|EPOCHREALTIME|EPOCHSECONDS|SRANDOM|BASH_ARGV0)\b": "echo $BASHPID",
}
GUARDED = [
    r"\$\{BASHPID:-",
    r"\$\{EPOCHREALTIME:-",
]


def too_new(source):
    for pattern in (r"(?m)(^| )#.*", *GUARDED):
        source = re.sub(pattern, "", source)
    return [found[0] for pattern in AFTER_3_2 for found in re.finditer(pattern, source)]


def test_scripts_use_nothing_newer_than_bash_3_2_unguarded():
    found = {path.name: too_new(path.read_text()) for path in SHELL.rglob("*.sh")}
    assert found.keys() >= {"loop.sh", "plain.sh", "claude.sh", "claude-hook.sh", "keep-bridge.sh"}
    assert found == {name: [] for name in found}


@pytest.mark.parametrize("line", AFTER_3_2.values())
def test_newer_bash_is_noticed(line):
    assert too_new(line)
