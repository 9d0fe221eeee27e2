"""A session's launch settings, fixed for every life. They are stored, so no field is ever renamed."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hydra_daemon.api.options import DEFAULT_AGENT
from hydra_daemon.errors import HydraError
from hydra_daemon.model import RestartPolicy

COMMAND = "command"
"""The agent of a session that `exec` started."""
LAUNCH_VERSION = 2
BUNDLED_BRIDGE = (sys.executable, "-I", "-m", "hydra_daemon", "bridge")


class Profile(msgspec.Struct, frozen=True, omit_defaults=True):
    start: tuple[str, ...]
    resume: tuple[str, ...] | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    bridge: bool = False
    self_exit_marker: str = ""
    """This text in the debug log shows that the agent quit unasked. `exit_markers` has the default."""
    kind: str = "plain"
    """The name of its Kind. A profile inherits this from the built-in one that it extends."""
    files: dict[str, str] = {}
    """As in LaunchSettings, for the profile's `args`."""


class LaunchSettings(msgspec.Struct, frozen=True, kw_only=True):
    version: int = 1
    """Version 1 was stored without this field. It stays the first, where upgrading/ looks for it."""
    agent: str = DEFAULT_AGENT
    profile: Profile = Profile(start=())
    cwd: str
    env: dict[str, str]
    conversation: str
    """The one that it began with. The agent may have moved on since."""
    prompt: str = ""
    request: str = ""
    """Changes with the prompt or the conversation, so that a launch can tell that they are new."""
    args: tuple[str, ...] = ()
    model: str | None = None
    effort: str | None = None
    permission_mode: str | None = None
    tools: tuple[str, ...] | None = None
    allowed_tools: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    allowed_command: str | None = None
    """A run's check, which it may run without asking."""
    workspace: str | None = None
    """A task's directory, outside `cwd`, whose files it may read and, unless it is `read_only`, write."""
    unattended: bool = False
    answer_within: float | None = None
    read_only: bool = False
    instructions: str = ""
    resumed: bool = False
    fork_from: str | None = None
    restart: RestartPolicy = "on-failure"
    max_restarts: int = 0
    restart_delay: float = 0
    stable_after: float = 0
    stop_grace: float = 0
    node_bridge: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()
    max_cost: float | None = None
    max_tokens: int | None = None
    choices: dict[str, str] = {}
    """For each setting, something that changes whenever it is given, even with the same value."""
    files: dict[str, str] = {}
    """The text of each file of settings that `args` name, as it was when they were given."""


def full_environment(launch: LaunchSettings) -> dict[str, str]:
    return launch.env | launch.profile.env


def own_folder(environment: Mapping[str, str], cwd: str, variable: str, default: str) -> Path:
    """Where an agent keeps its files: what `variable` names, or else `default` in the home."""
    home = environment.get("HOME") or os.path.expanduser("~")
    return Path(cwd, environment.get(variable) or f"{home}/{default}")


def require_agent(launch: LaunchSettings, how_to_install: str) -> None:
    program = launch.profile.start[0]
    alias = (
        f"If it runs in your shell, it is likely an alias or a function, which `type {program}` shows:"
        f" set `start` to the real program under [agents.{launch.agent}] in hydra.toml. Otherwise"
    )
    require_program(
        program, launch, f"{'Mend the path, or' if '/' in program else alias} install it: `{how_to_install}`."
    )


def require_program(
    program: str,
    launch: LaunchSettings,
    remedy: str = "Install it, or give its full path: Hydra sees no shell alias.",
) -> None:
    folders = full_environment(launch).get("PATH", os.defpath).split(os.pathsep)
    search = os.pathsep.join(os.path.join(launch.cwd, folder) for folder in folders)
    path = os.path.join(launch.cwd, program) if "/" in program else program
    if not shutil.which(path, path=search):
        problem = "is not on PATH" if path == program and "/" not in path else "does not exist"
        if "/" in path and os.path.exists(path):
            problem, remedy = "is not executable", "Check its permissions."
        raise HydraError(f"The command {program!r} {problem}. {remedy}")
