"""Stands in for systemctl, loginctl, systemd-run and launchctl, as its first argument says.

It starts the daemon from the definition that Hydra wrote, and logs each call. Files in the home steer it.
"""

import os
import plistlib
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

home = Path.home()
program, *arguments = sys.argv[1:]
with (home / "calls").open("a") as calls:
    print(program, *arguments, file=calls)


def start(command, environment):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    daemon = subprocess.Popen(
        command, env={"HOME": str(home), **environment}, start_new_session=True, **quiet
    )
    (home / "main-pid").write_text(str(daemon.pid))


def start_unit(name):
    lines = (home / ".config/systemd/user" / name).read_text().splitlines()
    settings = [line.partition("=")[::2] for line in lines]
    environment = dict(shlex.split(value)[0].split("=", 1) for key, value in settings if key == "Environment")
    start(shlex.split(dict(settings)["ExecStart"].lstrip(":")), environment)


def start_job():
    job = plistlib.loads(Path((home / "loaded").read_text()).read_bytes())
    start(job["ProgramArguments"], job["EnvironmentVariables"])


def signal_main(number):
    """Whether there is a main process."""
    with suppress(OSError, psutil.NoSuchProcess):
        pid = int((home / "main-pid").read_text())
        if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            os.kill(pid, number)
            return True
    return False


match program, [each for each in arguments if each != "--user"]:
    case "loginctl", _:
        print("Linger=yes" if (home / "linger").exists() else "Linger=no")
    case "systemd-run" | "systemctl", [verb, *_] if (home / "broken").exists() and verb in (
        "start",
        "--scope",
    ):
        sys.exit("Failed to connect to bus")
    case "systemd-run", _ if (home / "before 253").exists() and "--property=OOMPolicy=continue" in arguments:
        sys.exit("Unknown assignment: OOMPolicy=continue")
    case "systemd-run", _:
        split = arguments.index("--")
        os.execvpe(
            arguments[split + 1],
            arguments[split + 1 :],
            os.environ | {"IN_SCOPE": " ".join(arguments[:split])},
        )
    case "systemctl", ["start", name] if not signal_main(0):
        start_unit(name)
    case "systemctl", ["disable", "--now", _]:
        signal_main(signal.SIGTERM)
    case "launchctl", ["print", target] if target.count("/") == 2:
        sys.exit(not (home / "loaded").exists())
    case "launchctl", ["bootstrap", _, file]:
        (home / "loaded").write_text(file)
        start_job()
    case "launchctl", ["kickstart", _] if not signal_main(0):
        start_job()
    case "launchctl", ["bootout", _]:
        (home / "loaded").unlink()
        signal_main(signal.SIGTERM)
