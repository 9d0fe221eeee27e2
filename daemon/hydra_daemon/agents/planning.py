"""From what a caller asks for to checked launch settings. Whoever starts an agent comes through here."""

import os
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from hydra_daemon.agents.environment import inheritable
from hydra_daemon.agents.kinds import check_permission_mode, kind_of
from hydra_daemon.agents.launch import COMMAND, LAUNCH_VERSION, LaunchSettings, Profile, full_environment
from hydra_daemon.agents.profiles import load_profile
from hydra_daemon.api.options import Options
from hydra_daemon.base import umask, wire
from hydra_daemon.base.config import Config, LiveConfig
from hydra_daemon.base.documents import read_text
from hydra_daemon.base.times import positive_duration
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.host.threads import off_the_loop

AnyOptions = TypeVar("AnyOptions", bound=Options)

_LONGEST_ARGUMENT = 128 * 1024 - 1
_CHANGEABLE = ("model", "effort", "permission_mode", "args", "agent")
"""What a person can also change in the agent's pane, and what may decide such a setting."""


@dataclass(frozen=True, slots=True)
class Brief:
    """What Hydra adds for an agent that works for another: a child, or a role in a run."""

    instructions: str
    read_only: bool = False
    fork_from: str | None = None
    allowed_command: str | None = None
    workspace: str | None = None


class Planner:
    """Nothing here stores or starts anything."""

    def __init__(
        self,
        config: LiveConfig,
        profiles: Path,
        environment_in: Callable[[str, dict[str, str]], Awaitable[dict[str, str]]],
    ) -> None:
        """`environment_in` fits an environment to the directory that an agent is to work in."""
        self._environment_in = environment_in
        self._config = config
        self._profiles = profiles

    async def plan(
        self,
        options: Options,
        base: LaunchSettings | None = None,
        *,
        fresh: bool = True,
        brief: Brief | None = None,
        checked: bool = True,
    ) -> LaunchSettings:
        """`base` with the options applied, or an error if that could not be started."""
        config = self._config.reload()
        start = base or _blank(config)
        launch = _configure(
            _with_new_conversation(start) if fresh else start, options, config, self._profiles
        )
        if brief:
            launch = replace(
                launch,
                # It may do no more than the agent that asked for it, which may have edited hydra.toml since.
                profile=base.profile if base and base.agent == launch.agent else launch.profile,
                read_only=launch.read_only or brief.read_only,
                instructions=brief.instructions,
                fork_from=brief.fork_from or launch.fork_from,
                allowed_command=brief.allowed_command or launch.allowed_command,
                workspace=brief.workspace or launch.workspace,
            )
            # A fork keeps the system prompt that its conversation began with.
            if launch.prompt and (launch.fork_from or not kind_of(launch).takes_instructions):
                launch = replace(launch, prompt=f"{launch.prompt}\n\n{brief.instructions}")
        if not checked:
            return launch
        launch = await off_the_loop(lambda: _checked(launch))
        return replace(launch, env=await self._environment_in(launch.cwd, launch.env))

    async def settle(self, options: AnyOptions, base: LaunchSettings | None) -> AnyOptions:
        """Fills in the directory and the environment that an agent would get."""
        cwd = options.cwd or (base.cwd if base else None)
        env = base.env if base and options.env is None else options.env
        place = await self.plan(Options(command=["/bin/sh"], cwd=cwd, env=env))  # Any command would do.
        return replace(options, cwd=place.cwd, env=place.env)


def fork_of(launch: LaunchSettings, conversation: str | None) -> LaunchSettings:
    """A base that is not to be planned `fresh`: these settings, and a copy of that conversation."""
    return replace(_with_new_conversation(launch), fork_from=conversation, prompt="")


def without(launch: LaunchSettings, names: Sequence[str], *, fresh: bool) -> LaunchSettings:
    """A base in which those settings, by their names on the wire, are left to the agent again."""
    if not fresh and (kept := [each for each in names if each in kind_of(launch).resumes_with]):
        raise _kept_by_conversation(kept[0], "add --fresh")
    cleared: dict[str, Any] = dict.fromkeys(map(wire.snake, names))
    return replace(launch, choices=_chosen_anew(launch, cleared), **cleared) if cleared else launch


def in_conversation_of(earlier: LaunchSettings, launch: LaunchSettings) -> LaunchSettings:
    """Settings that were planned afresh, for a session that is to go on where it was."""
    kept = ("conversation", "request", "resumed", "fork_from")
    return replace(launch, **{name: getattr(earlier, name) for name in kept})


def require_resumable(earlier: LaunchSettings, launch: LaunchSettings) -> None:
    """Before `in_conversation_of`: a setting that was taken away must not live on unseen."""
    for name in kind_of(launch).resumes_with if earlier.profile.kind == launch.profile.kind else ():
        if getattr(earlier, wire.snake(name)) and not getattr(launch, wire.snake(name)):
            raise _kept_by_conversation(name, "retry it with --fresh")


def _kept_by_conversation(name: str, remedy: str) -> UsageError:
    flag = wire.snake(name).replace("_", "-")
    return UsageError(f"A conversation keeps the --{flag} that it has had. Give another, or {remedy}.")


def inheritance(launch: LaunchSettings | None) -> LaunchSettings | None:
    """The base for agents that this one asks for. None where Hydra cannot know what it may do."""
    return None if launch is None or launch.agent == COMMAND else replace(launch, prompt="")


def _blank(config: Config) -> LaunchSettings:
    home = os.path.expanduser("~")
    return LaunchSettings(
        version=LAUNCH_VERSION,
        cwd=home,
        env=inheritable(os.environ),
        conversation="",
        max_restarts=config.max_restarts,
    )


def _with_new_conversation(launch: LaunchSettings) -> LaunchSettings:
    return replace(
        launch, conversation=str(uuid.uuid4()), request=uuid.uuid4().hex, resumed=False, fork_from=None
    )


def _configure(base: LaunchSettings, options: Options, config: Config, profiles: Path) -> LaunchSettings:
    changes: dict[str, Any] = {
        name: value
        for name in Options.__struct_fields__
        if (value := getattr(options, name)) is not None and name not in ("command", "resume")
    }
    for name in ("args", "tools", "allowed_tools", "disallowed_tools"):
        if name in changes:
            words = [changes[name]] if isinstance(changes[name], str) else changes[name]
            changes[name] = tuple(word for word in words if word or name == "args")
    if options.permission_mode is not None:
        check_permission_mode(options.permission_mode)
    changes["choices"] = _chosen_anew(base, changes)
    if options.answer_within is not None:
        if options.unattended:
            raise UsageError("--unattended denies at once, and --answer-within waits. Give one of them.")
        changes.update(answer_within=_time_to_answer(options.answer_within), unattended=False)
    elif options.unattended is not None:
        changes["answer_within"] = None
    if options.cwd is not None:
        changes["cwd"] = os.path.expanduser(options.cwd)
    if options.args is not None:
        changes["files"] = {}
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
    return replace(base, **changes, **timing, node_bridge=config.node_bridge, spared=config.spare)


def _chosen_anew(launch: LaunchSettings, changes: dict[str, Any]) -> dict[str, str]:
    return launch.choices | {name: uuid.uuid4().hex[:8] for name in _CHANGEABLE if name in changes}


def _time_to_answer(given: str | float) -> float:
    try:
        return positive_duration(given)
    except ValueError as error:
        raise UsageError(f"--answer-within: {error}.") from None


def _checked(launch: LaunchSettings) -> LaunchSettings:
    _check(launch)
    launch = _with_files(launch)
    kind_of(launch).check(launch)
    if launch.answer_within and not kind_of(launch).takes_answers:
        raise HydraError(
            f"Hydra cannot answer for the agent {launch.agent!r}. Give --unattended, not --answer-within."
        )
    require_measurable(launch, launch.max_cost, launch.max_tokens)
    return launch


def require_measurable(launch: LaunchSettings, max_cost: float | None, max_tokens: int | None) -> None:
    kind = kind_of(launch)
    who = "a plain command" if launch.agent == COMMAND else f"the agent {launch.agent!r}"
    if max_tokens and (why := kind.cannot_measure(launch, "tokens")):
        raise HydraError(f"--max-tokens cannot be kept for {who}: {why}. Leave it out.")
    if max_cost and (why := kind.cannot_measure(launch, "costUsd")):
        remedy = "Leave it out" if kind.cannot_measure(launch, "tokens") else "Use --max-tokens"
        raise HydraError(f"--max-cost cannot be kept for {who}: {why}. {remedy}.")


def _with_files(launch: LaunchSettings) -> LaunchSettings:
    def read(name: str, flag: str) -> str:
        try:
            return read_text(Path(launch.cwd, name))
        except HydraError as error:
            raise HydraError(f"{error} Check the agent's {flag}.") from None

    def texts(words: Sequence[str], stored: dict[str, str]) -> dict[str, str]:
        named = kind_of(launch).files_named(words).items()
        return {name: stored[name] if name in stored else read(name, flag) for name, flag in named}

    profile = launch.profile
    profile = replace(profile, files=texts(profile.args, profile.files))
    return replace(launch, profile=profile, files=texts(launch.args, launch.files))


def _check(launch: LaunchSettings) -> None:
    wire.check_size(launch.prompt, "prompt")
    environment = full_environment(launch)
    if any(not name or "=" in name for name in environment):
        raise HydraError("The name of an environment variable must not be empty or hold `=`.")
    umask.of(environment)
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
