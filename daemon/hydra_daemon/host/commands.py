"""Running a short command to its end, and which bash to use."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import trio

_BASH_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin")
"""Homebrew's and MacPorts', which a login service does not have on its PATH."""


@dataclass(frozen=True, slots=True)
class Output:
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
) -> Output | None:
    """None if it did not finish in time. It may have had its effect all the same.

    It has no terminal to ask a person at. Called off, it has `grace` in which to tidy up.
    """

    async def kill(process: trio.Process) -> None:
        if grace:  # not by default: a tmux client answers TERM with exit 0, as if it had succeeded
            process.terminate()
            await trio.sleep(grace)
        process.kill()

    with trio.move_on_after(within):
        try:
            done = await trio.run_process(
                command,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                deliver_cancel=kill,
                env=env,
                cwd=cwd,
                umask=umask,
                start_new_session=True,
            )
        except OSError as error:
            return Output(127, "", f"cannot run {command[0]}: {error.strerror}")
        return Output(
            done.returncode, done.stdout.decode(errors=errors), done.stderr.decode(errors="replace")
        )
    return None


@cache
def bash() -> str:
    on_path = os.path.abspath(shutil.which("bash") or "/bin/bash")
    return choose_bash(["/bin/bash", *(f"{folder}/bash" for folder in _BASH_FOLDERS), on_path])


def choose_bash(candidates: Iterable[str]) -> str:
    """The first of version 5 or later, or else the newest. macOS itself has only 3.2."""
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
