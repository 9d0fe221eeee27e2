"""A session's launch settings: what is asked for, checked, and fixed for every life."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.profiles import Profile, load_profile
from hydra_daemon.base import wire
from hydra_daemon.base.config import Config
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.model import RestartPolicy

COMMAND = "command"
"""The agent of a session that `exec` started."""

PermissionMode = Literal["plan", "dontAsk", "manual", "default", "acceptEdits", "auto", "bypassPermissions"]

_LONGEST_ARGUMENT = 128 * 1024 - 1


class Options(msgspec.Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """What a caller may choose. None leaves a setting as it is."""

    prompt: str | None = None
    command: list[str] | None = None
    agent: str | None = None
    args: list[str] | None = None
    cwd: str | None = None
    env: dict[str, str] | None = None
    model: str | None = None
    effort: str | None = None
    permission_mode: PermissionMode | None = None
    tools: str | list[str] | None = None
    allowed_tools: str | list[str] | None = None
    disallowed_tools: str | list[str] | None = None
    resume: str | None = None
    unattended: bool | None = None
    restart: RestartPolicy | None = None
    max_restarts: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] | None = None


class LaunchSettings(msgspec.Struct, frozen=True, kw_only=True):
    agent: str = "claude"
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
    permission_mode: PermissionMode | None = None
    tools: tuple[str, ...] | None = None
    allowed_tools: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    unattended: bool = False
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


def blank_launch(config: Config) -> LaunchSettings:
    home = os.path.expanduser("~")
    return LaunchSettings(
        cwd=home, env=inheritable(os.environ), conversation="", max_restarts=config.max_restarts
    )


def with_new_conversation(launch: LaunchSettings) -> LaunchSettings:
    return replace(
        launch, conversation=str(uuid.uuid4()), request=uuid.uuid4().hex, resumed=False, fork_from=None
    )


def configure(base: LaunchSettings, options: Options, config: Config, profiles: Path) -> LaunchSettings:
    """`base` with the options applied, or an error if it could not be started."""
    changes: dict[str, Any] = {
        name: value
        for name in Options.__struct_fields__
        if (value := getattr(options, name)) is not None and name not in ("command", "resume")
    }
    for name in ("args", "tools", "allowed_tools", "disallowed_tools"):
        if name in changes:
            words = [changes[name]] if isinstance(changes[name], str) else changes[name]
            changes[name] = tuple(word for word in words if word or name == "args")
    if options.env is not None:
        changes["env"] = inheritable(options.env)
    if options.prompt is not None:
        changes["request"] = uuid.uuid4().hex
    if options.resume is not None:
        changes.update(conversation=options.resume, resumed=True, fork_from=None, request=uuid.uuid4().hex)
        changes.setdefault("prompt", "")
    if options.command is not None:
        if not options.command or options.agent or options.prompt:
            raise UsageError("Give either a command, which must not be empty, or a prompt and an agent.")
        changes.update(agent=COMMAND, profile=Profile(start=tuple(options.command)))
    elif options.agent or base.agent != COMMAND:
        changes["profile"] = load_profile(profiles, options.agent or base.agent)
    timing = {name: getattr(config, name) for name in ("restart_delay", "stable_after", "stop_grace")}
    launch = replace(base, **changes, **timing, node_bridge=config.node_bridge)
    _check(launch)
    return launch


def full_environment(launch: LaunchSettings) -> dict[str, str]:
    return launch.env | launch.profile.env


def require_program(
    program: str, launch: LaunchSettings, remedy: str = "Install it, or give its full path."
) -> None:
    folders = full_environment(launch).get("PATH", os.defpath).split(os.pathsep)
    search = os.pathsep.join(os.path.join(launch.cwd, folder) for folder in folders)
    path = os.path.join(launch.cwd, program) if "/" in program else program
    if not shutil.which(path, path=search):
        problem = "is not on PATH" if path == program and "/" not in path else "does not exist"
        if "/" in path and os.path.exists(path):
            problem, remedy = "is not executable", "Check its permissions."
        raise HydraError(f"The command {program!r} {problem}. {remedy}")


def _check(launch: LaunchSettings) -> None:
    wire.check_size(launch.prompt, "prompt")
    environment = full_environment(launch)
    if any(not name or "=" in name for name in environment):
        raise HydraError("The name of an environment variable must not be empty or hold `=`.")
    profile = launch.profile
    _check_words("An environment variable", (f"{name}={value}" for name, value in environment.items()))
    _check_words(
        "An argument",
        (
            *(*profile.start, *(profile.resume or ()), *profile.args, *launch.args, launch.cwd),
            *(*(launch.tools or ()), *launch.allowed_tools, *launch.disallowed_tools),
            *(launch.model or "", launch.effort or "", launch.conversation),
        ),
    )
    if not os.path.isabs(launch.cwd):
        raise HydraError(f"The directory {launch.cwd!r} must be an absolute path.")
    if not (os.path.isdir(launch.cwd) and os.access(launch.cwd, os.X_OK)):
        raise HydraError(f"The directory {launch.cwd} does not exist, or cannot be entered. Check --cwd.")


def _check_words(what: str, words: Iterable[str]) -> None:
    for word in words:
        try:
            encoded = os.fsencode(word)
        except UnicodeEncodeError:
            raise HydraError(f"{what} holds a lone surrogate, which no process can be given.") from None
        if b"\0" in encoded:
            raise HydraError(f"{what} holds a NUL byte, which no process can be given.")
        if len(encoded) > _LONGEST_ARGUMENT:
            raise HydraError(f"{what} must be shorter than 128 KiB. Put the text in a file.")
