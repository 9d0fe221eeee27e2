"""Checks and prepares a launch of Codex. The bridge is attached by flags, and no file of the user's changes.

The values that `prepare` returns are read by hydra_shell/agents/codex.sh, which builds each life's command.
"""

import json
from pathlib import Path

from hydra_daemon.agents.codex.arguments import never_asks, without_collisions
from hydra_daemon.agents.codex.rollout import find_rollout, label_of
from hydra_daemon.agents.launch import (
    BUNDLED_BRIDGE,
    LaunchSettings,
    agent_folder,
    full_environment,
    require_agent,
)
from hydra_daemon.agents.plain import Plain
from hydra_daemon.agents.prompts import CARRY_ON, prompt_argument
from hydra_daemon.errors import HydraError
from hydra_daemon.host.commands import bash
from hydra_shell.files import SessionFiles
from hydra_shell.script import MARK_VARIABLE, Value

_OPENING = "There is no task yet. Answer in one word, and wait for a message."
"""A session with no prompt gets this one, because a conversation has no id until its first turn."""
# Codex gives an MCP server only the variables that are named for it.
_FOR_THE_BRIDGE = (
    *("DAEMON_SOCK", "HYDRA_SESSION_ID", "HYDRA_SESSION_TOKEN", "HYDRA_SESSION_DIR", "HYDRA_LIFE"),
    MARK_VARIABLE,
)


def check(launch: LaunchSettings) -> None:
    require_agent(launch, "npm install -g @openai/codex")
    Plain().check(launch)
    if launch.resumed:
        home, wanted = codex_home(launch), launch.conversation
        if not find_rollout(home, wanted):
            raise HydraError(f"There is no conversation {wanted!r} in {home}. Give its id, which is a UUID.")


def prepare(launch: LaunchSettings, files: SessionFiles) -> dict[str, Value]:
    # The loop searches only the rollouts that are newer than this file.
    if not (files / "first-launch").exists():
        files.write("first-launch", b"")
    prompt = prompt_argument(launch.prompt, files)
    if launch.instructions:  # Given as a setting, they would replace the user's own instructions.
        prompt = f"{launch.instructions}\n\n{prompt or _OPENING}"
    program, *start_args = launch.profile.start
    # If the program is a wrapper, Hydra cannot tell its arguments in `start` from those for Codex.
    is_codex = Path(program).name == "codex"
    words = [*(start_args if is_codex else ()), *launch.profile.args, *launch.args, *_flags(launch, files)]
    if launch.unattended and not never_asks(words):
        words.append("--ask-for-approval=never")
    return {
        "program": [program] if is_codex else launch.profile.start,
        "flags": without_collisions(words),
        "codex_home": str(codex_home(launch)),
        "label": f"{label_of(launch.conversation)}{launch.request[:8]}]",
        "prompt": prompt,
        "opening_prompt": _OPENING,
        "carry_on_prompt": CARRY_ON,
    }


def codex_home(launch: LaunchSettings) -> Path:
    return agent_folder(full_environment(launch), launch.cwd, "CODEX_HOME", ".codex")


def _flags(launch: LaunchSettings, files: SessionFiles) -> list[str]:
    settings = {
        "mcp_servers.hydra.command": bash(),
        "mcp_servers.hydra.args": (str(files / "keep-bridge.sh"), *BUNDLED_BRIDGE),
        "mcp_servers.hydra.env_vars": _FOR_THE_BRIDGE,
        "mcp_servers.hydra.required": True,  # The first turn then waits for the bridge.
        "mcp_servers.hydra.default_tools_approval_mode": "approve",
        "mcp_servers.hydra.tool_timeout_sec": 90,
        "model_reasoning_effort": launch.effort,
        # A resume would stop at a menu for each of these.
        "check_for_update_on_startup": False,
        "tui.resume_cwd": "current",
    }
    return [
        "--no-daemon",  # Otherwise a shared server would do the work, outside the pane.
        # For these values JSON is also TOML.
        *(
            f"--config={key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in settings.items()
            if value is not None
        ),
        *([f"--model={launch.model}"] if launch.model else ()),
        *(["--sandbox=read-only"] if launch.read_only else ()),
    ]
