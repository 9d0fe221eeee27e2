"""Running a short command to its end."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import trio

BASH = "/bin/bash" if os.path.exists("/bin/bash") else shutil.which("bash") or "bash"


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
) -> Output | None:
    """None if it did not finish in time. It may have had its effect all the same."""

    async def kill(process: trio.Process) -> None:
        process.kill()  # a tmux client answers TERM with exit 0, as if it had succeeded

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
            )
        except OSError as error:
            return Output(127, "", f"cannot run {command[0]}: {error.strerror}")
        return Output(
            done.returncode, *(data.decode(errors="replace") for data in (done.stdout, done.stderr))
        )
    return None
