"""Reads the user's own settings for Claude Code, as far as Hydra must know them."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra_daemon.agents.claude.state import claude_home
from hydra_daemon.agents.launch import LaunchSettings, agent_folder, full_environment
from hydra_daemon.base.documents import read_text
from hydra_daemon.errors import HydraError

_MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code",
    "managed-settings.json",
)


def settings_paths(environment: Mapping[str, str], cwd: str) -> list[Path]:
    """Returns the settings files by rank: the first with a key decides it. --settings would rank second."""
    project = Path(cwd, ".claude")
    return [
        _MANAGED,
        project / "settings.local.json",
        project / "settings.json",
        claude_home(environment, cwd) / "settings.json",
    ]


class UsersSettings:
    """All the layers of settings that apply to a launch. `by_flag` is what the user gave with --settings."""

    def __init__(self, launch: LaunchSettings, by_flag: dict[str, Any]) -> None:
        self._launch = launch
        self.by_flag = by_flag
        self.managed, *others = map(_read, settings_paths(full_environment(launch), launch.cwd))
        self._layers = [self.managed, by_flag, *others]

    def get(self, key: str) -> Any:
        return next((layer[key] for layer in self._layers if key in layer), None)

    def undecided_servers(self) -> list[str]:
        """Returns the project's MCP servers that Claude Code would stop to ask about."""
        cwd, layers = Path(self._launch.cwd), [*self._layers, *self._project_entries()]
        if any(layer.get("enableAllProjectMcpServers") for layer in layers):
            return []
        lists = (
            layer.get(f"{verdict}McpjsonServers") for layer in layers for verdict in ("enabled", "disabled")
        )
        decided = [name for names in lists if isinstance(names, list) for name in names]
        offered = (_table(_read(folder / ".mcp.json"), "mcpServers") for folder in (cwd, *cwd.parents))
        return sorted({name for servers in offered for name in servers if name not in decided})

    def _project_entries(self) -> Iterator[dict[str, Any]]:
        """Yields what .claude.json holds for the launch's directory and for its parents."""
        launch = self._launch
        folder = agent_folder(full_environment(launch), launch.cwd, "CLAUDE_CONFIG_DIR", "")
        projects = _table(_read(folder / ".claude.json"), "projects")
        return (_table(projects, path) for path in projects if Path(launch.cwd).is_relative_to(path))


def _read(path: Path) -> dict[str, Any]:
    """Returns the file's JSON object, or an empty one. Claude Code itself complains of a bad file."""
    with suppress(HydraError, ValueError):
        content = json.loads(read_text(path))
        if isinstance(content, dict):
            return content
    return {}


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := parent.get(key), dict) else {}
