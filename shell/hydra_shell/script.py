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
# The scripts are read now, so that an upgrade on disk cannot hand this daemon ones it does not understand.
_SCRIPTS = {str(file.relative_to(_FOLDER)): file.read_bytes() for file in _FOLDER.rglob("*.sh")}

Value = str | int | Sequence[str]

# tmux and bash put these in the loop's environment. The agent inherits only the terminal's description.
_LOOP_ONLY = "TMUX TMUX_PANE HOME PATH SHELL LANG LC_ALL LC_CTYPE USER LOGNAME OLDPWD"
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Bash refuses to set these variables, or acts on them.
_BASH_OWN = re.compile(
    r"BASH\w*|COMP_\w+|EPOCH\w+|HIST\w+|SHELLOPTS|E?UID|PPID|GROUPS|FUNCNAME|FUNCNEST|DIRSTACK|PIPESTATUS"
    r"|LINENO|OPTIND|S?RANDOM|SECONDS|SHLVL|POSIXLY_CORRECT|EXECIGNORE|MAILCHECK|_"
)


@dataclass(frozen=True, slots=True)
class LoopPlan:
    """Everything particular to one session that its loop needs."""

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
    """These texts, one to a line, show in the debug log that the agent quit unasked."""
    agent_script: str
    """This names a script in agents/, without its `.sh`."""
    agent_values: Mapping[str, Value]
    """The agent's script reads these variables."""
    has_run: bool = False
    """This is True if the agent has started under these settings, so a failure to start may be temporary."""
    spared: Sequence[str] = ()
    """Processes with these names are never ended."""


def write_loop(files: SessionFiles, plan: LoopPlan) -> None:
    files.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.write("loop.sh", script("loop.sh"))
    files.write("agent.sh", script(f"agents/{plan.agent_script}.sh"))
    files.write("settings.sh", _joined(_settings(plan)))
    files.write("exec.sh", _joined(_exec(plan)))


def process_name(name: str) -> str:
    """Returns the name as the loop's `process_table` writes it, cut to the length that every system keeps."""
    return re.sub(rb"[^A-Za-z0-9._+-]", b"_", os.fsencode(name))[:15].decode()


def script(name: str) -> bytes:
    """Returns one of this package's scripts, by its path in the package."""
    return _SCRIPTS[name]


def _settings(plan: LoopPlan) -> Iterator[str]:
    """Yields the lines of settings.sh, which sets the variables that the loop and the agent's script read."""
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
        else:  # An array is set word by word, since between brackets bash 3.2 doubles the byte 0x01.
            yield f"{name}=()"
            yield from (f"{name}[{index}]={shlex.quote(word)}" for index, word in enumerate(value))


def _exec(plan: LoopPlan) -> Iterator[str]:
    """Yields the lines of exec.sh, which sets the agent's environment and executes the agent.

    The loop sources it with the life, the pid, the debug log and the command as arguments. No variable's
    value appears in an argument list, where other users could read it.
    """
    yield f"unset {_LOOP_ONLY}"
    yield "LC_ALL=C"  # This is not exported. It keeps bash from loading the locale in the agent's LANG.
    if "PATH" not in plan.environment:  # Bash would search only the directory, unlike execvp.
        yield f"PATH={os.defpath}"
    # A variable that bash cannot export travels to env as NAME=VALUE inside a carrier variable.
    carriers: list[str] = []
    for name, value in plan.environment.items():
        if _IDENTIFIER.fullmatch(name) and not _BASH_OWN.fullmatch(name):
            yield f"unset -v {name}; export {name}={shlex.quote(value)}"
        else:
            carriers.append(f"HYDRA_PASS_{len(carriers)}")
            yield f"export {carriers[-1]}={shlex.quote(f'{name}={value}')}"
    mark = shlex.quote(f"{plan.session_id}.")
    yield f'export HYDRA_LIFE="$1" HYDRA_AGENT_PID="$2" HYDRA_DEBUG_LOG="$3" {MARK_VARIABLE}={mark}"$1"'
    yield "shift 3"
    # A program is empty for a moment while it is being replaced. Bash would run that, and report success.
    yield 'set -- "$(type -P -- "$1")" "$@"'
    yield '[[ -f $1 && ! -s $1 ]] && echo "${BASH_SOURCE[0]}: line $LINENO: $2: it is empty" >&2 && exit 126'
    yield "shift"
    if carriers:
        # With -S, env expands the carriers from its own environment, and -u then removes them.
        words = [*(f"-u {name}" for name in carriers), "--", *(f"${{{name}}}" for name in carriers)]
        # env would take a program with = in its name for one more variable.
        yield '[[ $1 == *=* ]] && set -- /usr/bin/nice -n 0 -- "$@"'
        yield f'exec /usr/bin/env -S {shlex.quote(" ".join(words))} "$@"'
    else:
        yield 'exec -- "$@"'


def _joined(lines: Iterator[str]) -> bytes:
    return os.fsencode("\n".join(lines) + "\n")
