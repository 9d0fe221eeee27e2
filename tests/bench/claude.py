"""The real Claude Code, against the tests' mock of its API."""

import os
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

from bench.measures import Row, against, cpu_seconds, medians, pss_mib
from hydra_daemon.agents.claude.launching import BUNDLED_BRIDGE
from hydra_daemon.agents.prompts import CARRY_ON
from support.claude import Claude, ClaudeHome
from support.hydra import Hydra, alive, eventually, lines
from support.mock_model import Held, Model, ModelServer, ToolCall

_SETTLE = 2.0
_SESSIONS = 20
_APPROVALS, _LONGEST_APPROVAL, _UNMEASURABLE = 21, 250, 0.1
_OWN_PROGRAMS = {"python": "daemon", "tmux: server": "tmux", "bash": "loops"}


@contextmanager
def _offline(claude_bin: Path) -> Iterator[tuple[Hydra, ClaudeHome, Model]]:
    with ModelServer() as server, tempfile.TemporaryDirectory(dir="/tmp") as root, Hydra() as hydra:
        hydra.quiet = True
        model = server.model("agent")
        home = ClaudeHome(Path(root), claude_bin, model.url)
        hydra.env |= home.env | {"PATH": f"{home.env['PATH']}:{Path(sys.executable).parent}"}
        hydra.work = home.project
        yield hydra, home, model


def answering(claude_bin: Path) -> Iterator[Row]:
    with _offline(claude_bin) as (hydra, _, model):
        model.script(*(ToolCall("Bash", command=f"date +%s.%N > began-{n}") for n in range(_APPROVALS + 1)))
        hydra.cli("spawn", "--name=agent", "--permission-mode=manual", "Begin the work.")
        waits = []
        for number in range(_APPROVALS):
            (question,) = eventually(lambda: hydra.request("questions"))
            time.sleep(1)
            asked = time.time()
            hydra.request("approve", questionId=question["questionId"])
            waits.append((float(lines(hydra.work / f"began-{number}", 1)[0]) - asked) * 1000)
        basis = f"{_LONGEST_APPROVAL} ms (the longest of {_APPROVALS}: {max(waits):.0f})"
        yield Row(
            "from `approve` to the tool's start",
            median(waits),
            "ms",
            _LONGEST_APPROVAL,
            basis,
            _LONGEST_APPROVAL,
        )
        eventually(lambda: hydra.request("questions"))
        time.sleep(_SETTLE)
        own = [each for each in hydra.processes() if each.name().rstrip("0123456789.") in _OWN_PROGRAMS]
        before = cpu_seconds(own)
        time.sleep(60)
        share = (cpu_seconds(own) - before) / 60 * 100
        basis = f"{_UNMEASURABLE} % of a core, the least that `top` shows"
        yield Row(
            "CPU of all of Hydra while a question waits", share, "%", _UNMEASURABLE, basis, _UNMEASURABLE
        )


def memory(claude_bin: Path) -> Iterator[Row]:
    with _offline(claude_bin) as (hydra, _, _):
        for number in range(_SESSIONS):
            hydra.cli("spawn", f"--name=agent-{number}", "--permission-mode=manual", "Begin the work.")
            hydra.until(f"agent-{number}", lambda session: session["tokens"], activity="idle")
        time.sleep(10)
        agents = [psutil.Process(session["pid"]) for session in hydra.request("list")]
        parts: dict[str, float] = {}
        for process in hydra.processes():
            is_bridge = process.cmdline()[1:] == list(BUNDLED_BRIDGE[1:])
            part = "bridges" if is_bridge else _OWN_PROGRAMS.get(process.name().rstrip("0123456789."))
            if part:  # and not what Claude Code starts for itself, such as its check for an update
                parts[part] = parts.get(part, 0) + pss_mib([process])
        figures = {"hydra": sum(parts.values()), "Claude Code": pss_mib(agents), **parts}
    yield against(
        f"all of Hydra's memory beside {_SESSIONS} Claude Code sessions", "MiB", figures, "Claude Code", 0.25
    )


def resuming(claude_bin: Path) -> Iterator[Row]:
    with _offline(claude_bin) as (hydra, home, model):
        hydra.env["HYDRA_RESTART_DELAY"] = "0"

        def next_request() -> Held:
            """It is never answered, so that each kill comes in the middle of a turn."""
            model.script(held := Held())
            return held

        def bare(*arguments: str) -> tuple[float, int]:
            """In a pane of the same tmux server, with nothing of Hydra's."""
            held = next_request()
            variables = (f"{name}={value}" for name, value in home.env.items())
            command = (
                "env",
                "-i",
                "TERM=tmux-256color",
                *variables,
                "claude",
                "--permission-mode=manual",
                *arguments,
            )
            began = time.perf_counter()
            pid = hydra.tmux("new-session", "-dP", "-F", "#{pane_pid}", "-c", str(home.project), *command)
            held.wait_until_asked()
            return time.perf_counter() - began, int(pid)

        def bare_life(*arguments: str) -> float:
            took, pid = bare(*arguments)
            time.sleep(_SETTLE)
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: not alive(pid))
            return took

        def supervised_life() -> float:
            held, pid = next_request(), agent.pid
            began = time.perf_counter()
            os.kill(pid, signal.SIGKILL)
            held.wait_until_asked()
            return time.perf_counter() - began

        first = next_request()
        hydra.cli("spawn", "--name=agent", "--permission-mode=manual", "--max-restarts=99", "Begin the work.")
        first.wait_until_asked()
        agent, conversation = Claude(hydra, home, "agent"), str(uuid.uuid4())
        bare_life("--session-id", conversation, "--", "Begin the work.")
        timers = {
            "hydra": supervised_life,
            "bare": lambda: bare_life("--resume", conversation, "--", CARRY_ON),
        }
        figures = medians(timers, rounds=21, pause=_SETTLE)
    yield against("`kill -9` of Claude Code to its next request", "ms", figures, "bare", 1.5)
