"""Writes a session its own copy of the loop, so that an upgrade never changes a running one.

The scripts are copied as they are. Everything particular to the session goes in as quoted assignments.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra_shell.files import SessionFiles

LIVES_KEPT = 20
MARK_VARIABLE = "HYDRA_LIFE_MARK"

_FOLDER = Path(__file__).parent
# Read now, so that an upgrade on disk cannot hand this daemon scripts that it does not understand.
_SCRIPTS = {str(file.relative_to(_FOLDER)): file.read_bytes() for file in _FOLDER.rglob("*.sh")}

Value = str | int | Sequence[str]

# What tmux and bash put in the loop's environment. Only the terminal's description is the agent's too.
_LOOP_ONLY = "TMUX TMUX_PANE HOME PATH SHELL LANG LC_ALL LC_CTYPE USER LOGNAME OLDPWD"
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Bash refuses these, or acts on them.
_BASH_OWN = re.compile(
    r"BASH\w*|COMP_\w+|EPOCH\w+|HIST\w+|SHELLOPTS|E?UID|PPID|GROUPS|FUNCNAME|FUNCNEST|DIRSTACK|PIPESTATUS"
    r"|LINENO|OPTIND|S?RANDOM|SECONDS|SHLVL|POSIXLY_CORRECT|EXECIGNORE|MAILCHECK|_"
)


@dataclass(frozen=True, slots=True)
class LoopPlan:
    session_id: str
    directory: str
    environment: Mapping[str, str]
    agent_umask: int
    tmux: str
    policy: str
    max_restarts: int
    restart_delay: float
    stable_after: float
    stop_grace: float
    self_exit_marker: str
    """The texts that mark a self-exit in the debug log, one to a line."""
    agent_script: str
    """The name of a file in agents/."""
    agent_values: Mapping[str, Value]
    """The variables that the agent's script reads."""
    has_run: bool = False
    """Whether the agent has started under these settings, so that a failure to start may be passing."""
    spared: Sequence[str] = ()
    """The names of processes that are never ended."""


def write_loop(files: SessionFiles, plan: LoopPlan) -> None:
    files.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.write("loop.sh", script("loop.sh"))
    files.write("agent.sh", script(f"agents/{plan.agent_script}.sh"))
    files.write("settings.sh", _joined(_settings(plan)))
    files.write("exec.sh", _joined(_exec(plan)))


def process_name(name: str) -> str:
    """As the loop's `process_table` writes it, and cut to what every system keeps."""
    return re.sub(rb"[^A-Za-z0-9._+-]", b"_", os.fsencode(name))[:15].decode()


def script(name: str) -> bytes:
    """One of this package's, by its path in the package."""
    return _SCRIPTS[name]


def _settings(plan: LoopPlan) -> Iterator[str]:
    values: dict[str, Value] = {
        "session_id": plan.session_id,
        "directory": plan.directory,
        "agent_umask": f"{plan.agent_umask:03o}",
        "tmux": plan.tmux,
        "policy": plan.policy,
        "max_restarts": plan.max_restarts,
        "restart_delay_ms": round(plan.restart_delay * 1000),
        "stable_after_ms": round(plan.stable_after * 1000),
        "stop_grace_ms": round(plan.stop_grace * 1000),
        "self_exit_marker": plan.self_exit_marker,
        "lives_kept": LIVES_KEPT,
        "has_run": "1" if plan.has_run else "",
        "spared": " ".join(map(process_name, plan.spared)),
        **plan.agent_values,
    }
    for name, value in values.items():
        if isinstance(value, str | int):
            yield f"{name}={shlex.quote(str(value))}"
        else:  # word by word, since between brackets bash 3.2 doubles the byte 0x01
            yield f"{name}=()"
            yield from (f"{name}[{index}]={shlex.quote(word)}" for index, word in enumerate(value))


def _exec(plan: LoopPlan) -> Iterator[str]:
    """Sourced with the life, the pid, the debug log and the command. No value appears in an argument list."""
    yield f"unset {_LOOP_ONLY}"
    yield "LC_ALL=C"  # not exported; without it bash would load the locale that the agent's LANG names
    if "PATH" not in plan.environment:  # where execvp would look; bash would look only in the directory
        yield f"PATH={os.defpath}"
    awkward: list[str] = []
    for name, value in plan.environment.items():
        if _IDENTIFIER.fullmatch(name) and not _BASH_OWN.fullmatch(name):
            yield f"unset -v {name}; export {name}={shlex.quote(value)}"
        else:
            awkward.append(f"HYDRA_PASS_{len(awkward)}")
            yield f"export {awkward[-1]}={shlex.quote(f'{name}={value}')}"
    mark = shlex.quote(f"{plan.session_id}.")
    yield f'export HYDRA_LIFE="$1" HYDRA_AGENT_PID="$2" HYDRA_DEBUG_LOG="$3" {MARK_VARIABLE}={mark}"$1"'
    yield "shift 3"
    # A program is empty for a moment while it is being replaced. Bash would run that, and report success.
    yield 'set -- "$(type -P -- "$1")" "$@"'
    yield '[[ -f $1 && ! -s $1 ]] && echo "${BASH_SOURCE[0]}: line $LINENO: $2: it is empty" >&2 && exit 126'
    yield "shift"
    if awkward:
        # Bash cannot export these names; env can, and with -S it reads them from its own environment.
        words = [*(f"-u {name}" for name in awkward), "--", *(f"${{{name}}}" for name in awkward)]
        # env would take a program with = in its name for one more variable.
        yield '[[ $1 == *=* ]] && set -- /usr/bin/nice -n 0 -- "$@"'
        yield f'exec /usr/bin/env -S {shlex.quote(" ".join(words))} "$@"'
    else:
        yield 'exec -- "$@"'


def _joined(lines: Iterator[str]) -> bytes:
    return os.fsencode("\n".join(lines) + "\n")
