"""Checks Claude Code's own configuration: its hooks for `hydra doctor`, and trust for `hydra task start`."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hydra_daemon.agents.claude.settings_files import settings_paths
from hydra_daemon.agents.launch import LaunchSettings, agent_folder, full_environment
from hydra_daemon.agents.reports import Finding
from hydra_shell.files import open_regular


def check_hooks() -> Iterator[Finding]:
    """Yields findings on whether the settings that apply in the current directory allow hooks."""
    for path in settings_paths(os.environ, os.getcwd()):
        try:
            with open_regular(path) as file:
                disabled = json.load(file).get("disableAllHooks")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            remedy = "Check its owner and permissions."
            yield Finding("hooks", "problem", f"cannot read {path}: {error.strerror}", remedy)
            return
        except (ValueError, AttributeError):
            yield Finding("hooks", "warning", f"{path} is not a JSON object", "Mend it.")
            continue
        if disabled is True:
            remedy = (
                "Remove it. Without its hooks Hydra cannot tell a cut-off turn or a quit, or follow /clear."
            )
            yield Finding("hooks", "problem", f"disableAllHooks is set in {path}", remedy)
            return
        if disabled is False:
            break
    yield Finding("hooks", "ok", "Claude Code's settings allow them")


def check_trust(launch: LaunchSettings, repository: str | None) -> str | None:
    """Returns a warning if Claude Code will stop to ask whether it may trust the folder.

    A worktree is trusted only by its repository's own path. Any other folder is trusted by a parent's too.
    """
    path = agent_folder(full_environment(launch), launch.cwd, "CLAUDE_CONFIG_DIR", "") / ".claude.json"
    cwd = Path(os.path.realpath(launch.cwd))
    with suppress(OSError, ValueError, AttributeError), open_regular(path) as file:
        projects = json.load(file).get("projects", {})
        folders = [repository] if repository else map(str, (cwd, *cwd.parents))
        if any(projects.get(folder, {}).get("hasTrustDialogAccepted") for folder in folders):
            return None
    return (
        f"Claude Code does not trust {repository or cwd} yet, so it will wait at a dialog. See `hydra tasks`,"
        " and answer it once with `hydra attach`."
    )
