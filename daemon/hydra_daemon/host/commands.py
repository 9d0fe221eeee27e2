"""Runs a short command to its end, and chooses which bash to use."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import trio

_MOST_STDERR_BYTES = 1 << 16
_BASH_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin")
"""The folders of Homebrew and MacPorts, which a login service does not have on its PATH."""


@dataclass(frozen=True, slots=True)
class CommandResult:
    code: int
    out: str
    error: str


async def run(
    command: Sequence[str],
    *,
    within: float,
    env: Mapping[str, str] | None = None,
    cwd: str = "/",
    stdin: bytes | None = None,
    umask: int = -1,
    errors: str = "replace",
    grace: float = 0,
    leaves_jobs: bool = False,
) -> CommandResult | None:
    """Runs the command, and returns None if it did not finish in time. It may have had its effect anyway.

    The command has no terminal, so it cannot prompt. When it is cancelled or out of time, it gets TERM and
    `grace` seconds before KILL. `errors` says how its stdout is decoded. A command that `leaves_jobs` in the
    background gets a file for its stderr, since a pipe would stay open for as long as they run.
    """

    async def kill(process: trio.Process) -> None:
        # There is none by default, since a tmux client answers TERM with exit 0, as if it succeeded.
        if grace:
            process.terminate()
            await trio.sleep(grace)
        process.kill()

    with trio.move_on_after(within), ExitStack() as files:
        try:
            log = files.enter_context(tempfile.TemporaryFile()) if leaves_jobs else None
            errors_to: dict[str, Any] = {"stderr": log} if log else {"capture_stderr": True}
            done = await trio.run_process(
                command,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                capture_stdout=True,
                check=False,
                deliver_cancel=kill,
                env=env,
                cwd=cwd,
                umask=umask,
                start_new_session=True,
                **errors_to,
            )
        except OSError as error:
            return CommandResult(127, "", f"cannot run {command[0]}: {error.strerror}")
        stderr = os.pread(log.fileno(), _MOST_STDERR_BYTES, 0) if log else done.stderr
        return CommandResult(
            done.returncode, done.stdout.decode(errors=errors), stderr.decode(errors="replace")
        )
    return None


@cache
def bash() -> str:
    """Returns the path of the bash that Hydra runs its scripts with."""
    on_path = os.path.abspath(shutil.which("bash") or "/bin/bash")
    return choose_bash(["/bin/bash", *(f"{folder}/bash" for folder in _BASH_FOLDERS), on_path])


def choose_bash(candidates: Iterable[str]) -> str:
    """Returns the first candidate of version 5 or later, or else the newest. macOS itself has only 3.2."""
    versions: dict[str, int] = {}
    for path in candidates:
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            question = (path, "-c", "echo $BASH_VERSINFO")
            versions[path] = int(
                subprocess.check_output(question, stdin=subprocess.DEVNULL, env={}, timeout=10)
            )
            if versions[path] >= 5:
                break
    return max(versions, key=versions.__getitem__, default="/bin/bash")
