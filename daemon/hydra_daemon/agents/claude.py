"""Launching Claude Code. The bridge and the hooks are attached by flags; no file of the user's changes."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from hydra_daemon.agents.claude_state import claude_home, find_transcript
from hydra_daemon.agents.launch import Launch, full_environment, require_program
from hydra_daemon.agents.prompts import PROMPT_FILE, prompt_argument
from hydra_daemon.errors import HydraError
from hydra_daemon.host.commands import BASH
from hydra_shell.files import SessionFiles
from hydra_shell.script import Value, write_helpers

BUNDLED_BRIDGE = (sys.executable, "-I", "-m", "hydra_daemon", "bridge")
EDITING_TOOLS = ("Edit", "Write", "NotebookEdit")
CARRY_ON = (
    "Your process ended in the middle of your last turn, and Hydra has restarted it. Carry on from where"
    " you were. A tool call that was cut off may or may not have taken effect: check before you repeat it."
)

_HOOKS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    *("PermissionRequest", "Stop", "StopFailure", "SessionEnd"),
)
_OWN_FLAGS = {
    **dict.fromkeys(("--resume", "-r", "--continue", "-c", "--session-id"), "use `hydra spawn --resume`"),
    "--fork-session": "use `hydra spawn --fork`",
    "--debug-file": "see `hydra logs`",
    **dict.fromkeys(("--bare", "--bg", "--background"), "Hydra could not follow the agent then"),
}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_COURIER_TIMEOUT = 2_000_000  # seconds; the most that a JavaScript timer holds


def check(launch: Launch) -> None:
    remedy = "Install Claude Code: `npm install -g @anthropic-ai/claude-code`."
    require_program(launch.profile.start[0], launch, remedy)
    if launch.node_bridge:
        require_program(launch.node_bridge[0], launch, "Check HYDRA_NODE_BRIDGE.")
    arguments, _ = _split_settings(launch)
    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag in _OWN_FLAGS:
            raise HydraError(f"{flag} cannot be passed to Claude Code: {_OWN_FLAGS[flag]}.")
    earlier = launch.fork_from or (launch.conversation if launch.resumed else None)
    home = claude_home(full_environment(launch), launch.cwd)
    if earlier is not None and not (_UUID.fullmatch(earlier) and find_transcript(home, earlier)):
        raise HydraError(f"There is no conversation {earlier!r} in {home}. Give its id, which is a UUID.")


def prepare(launch: Launch, files: SessionFiles) -> dict[str, Value]:
    home = claude_home(full_environment(launch), launch.cwd)
    arguments, users_settings = _split_settings(launch)
    write_helpers(files)
    files.write("mcp.json", json.dumps(_mcp_config(launch, files)).encode())
    files.write("claude-settings.json", json.dumps(_settings(launch, files, users_settings)).encode())
    if not (files / "prompt-offset").exists():
        transcript = find_transcript(home, files.conversation() or launch.conversation)
        files.write("prompt-offset", str(transcript.stat().st_size if transcript else 0).encode())
    return {
        "start_command": [*launch.profile.start, *arguments, *_flags(launch, files)],
        "claude_home": str(home),
        "prompt": _as_plain_text(prompt_argument(launch.prompt, files), launch.cwd),
        "prompt_offset": int((files / "prompt-offset").read_text() or 0),
        "carry_on_prompt": CARRY_ON,
        "fork_from": launch.fork_from or "",
    }


def _flags(launch: Launch, files: SessionFiles) -> list[str]:
    """Each as --flag=value, because a flag that takes a list would swallow what follows it."""
    readable = (f"Read(/{files / name})" for name in (PROMPT_FILE, "messages/**"))
    disallowed = (*launch.disallowed_tools, *(EDITING_TOOLS if launch.read_only else ()))
    flags = {
        "--mcp-config": files / "mcp.json",
        "--settings": files / "claude-settings.json",
        "--allowedTools": ",".join(("mcp__hydra", *readable, *launch.allowed_tools)),
        "--disallowedTools": ",".join(disallowed) or None,
        "--tools": None if launch.tools is None else ",".join(launch.tools),
        "--model": launch.model,
        "--effort": launch.effort,
        "--permission-mode": launch.permission_mode,
        "--append-system-prompt": launch.instructions or None,
    }
    return [f"{flag}={value}" for flag, value in flags.items() if value is not None]


def _mcp_config(launch: Launch, files: SessionFiles) -> dict[str, Any]:
    server = {
        "command": BASH,
        "args": [str(files / "keep-bridge.sh"), *(launch.node_bridge or BUNDLED_BRIDGE)],
        "alwaysLoad": True,
        # A call that was in flight when the bridge died is never answered.
        "timeout": 90_000,
    }
    return {"mcpServers": {"hydra": server}}


def _settings(launch: Launch, files: SessionFiles, users: dict[str, Any]) -> dict[str, Any]:
    hooks: dict[str, list[Any]] = dict(users.get("hooks", {}))

    def add(event: str, *command: str, **options: object) -> None:
        hook = {"type": "command", "command": f"exec {shlex.join((BASH, *command))}", **options}
        hooks[event] = [*hooks.get(event, ()), {"hooks": [hook]}]

    for event in _HOOKS:
        # Without a timeout of its own, SessionEnd's hook is cancelled after 1.5 s.
        add(
            event,
            str(files / "hook.sh"),
            event,
            "unattended" if launch.unattended else "attended",
            timeout=15,
        )
    if launch.node_bridge:
        courier = (str(files / "keep-bridge.sh"), *BUNDLED_BRIDGE, "--courier")
        add("SessionStart", *courier, timeout=_COURIER_TIMEOUT, **{"async": True})
    # Otherwise the left arrow forks the conversation into a process outside the pane.
    settings = {**users, "hooks": hooks, "disableAgentView": True}
    if launch.permission_mode == "bypassPermissions":
        settings["skipDangerousModePermissionPrompt"] = True
    return settings


def _split_settings(launch: Launch) -> tuple[list[str], dict[str, Any]]:
    """Claude Code reads only the last --settings, so the user's is taken out and merged into Hydra's."""
    arguments: list[str] = []
    settings: dict[str, Any] = {}
    words = iter((*launch.profile.args, *launch.args))
    for word in words:
        flag, has_value, value = word.partition("=")
        if flag != "--settings":
            arguments.append(word)
            continue
        value = value if has_value else next(words, "")
        try:
            text = value if value.lstrip().startswith("{") else Path(launch.cwd, value).read_text("utf-8-sig")
            settings = dict(json.loads(text))
        except (OSError, ValueError, TypeError) as error:
            raise HydraError(f"Cannot read the agent's --settings: {error}.") from None
    return arguments, settings


def _as_plain_text(prompt: str, cwd: str) -> str:
    """Even after `--`, `/exit` runs, `mcp` is a subcommand and `@file` attaches the file."""

    def without_attachment(mention: re.Match[str]) -> str:
        path = re.sub(r"#.*|[^\w/]+$", "", mention[1] or mention[2])
        return (
            f"\\{mention[0]}" if path and os.path.lexists(Path(cwd, os.path.expanduser(path))) else mention[0]
        )

    text = re.sub(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))', without_attachment, prompt)
    return f"Task: {text}" if text.lstrip().startswith("/") or len(text.split()) == 1 else text
