"""Brings each session's launch settings from version 1 to 2, and marks the sessions that need a respawn."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.agents.kinds import kind_of
from hydra_daemon.agents.launch import LAUNCH_VERSION, LaunchSettings
from hydra_daemon.store.database import load
from hydra_daemon.store.sessions import SessionRow
from hydra_daemon.store.store import Store
from hydra_shell.files import SessionFiles


def upgrade_sessions(store: Store, sessions: Path) -> None:
    """Rewrites old launch settings, so that they hold the text of each settings file that they name."""
    # An external session has no settings, and NULL matches neither way.
    outdated = "SELECT data, launch FROM sessions WHERE launch NOT LIKE ?"
    for data, stored in store.rows(outdated, f'{{"version":{LAUNCH_VERSION},%'):
        row, launch = load(data, SessionRow), load(stored, LaunchSettings)
        files = SessionFiles(sessions / row.id)
        profile = replace(
            launch.profile, files=_settings_files(launch, launch.profile.args, files) | launch.profile.files
        )
        named = _settings_files(launch, launch.args, files) | launch.files
        store.sessions.save(
            replace(row, needs_respawn=_why_respawn_is_needed(launch, files)),
            replace(launch, version=LAUNCH_VERSION, profile=profile, files=named),
        )


def _why_respawn_is_needed(launch: LaunchSettings, files: SessionFiles) -> str | None:
    """Returns what the session cannot do until it is respawned, or None if it lacks nothing.

    A loop runs from its own copy of the scripts, which only a new launch replaces.
    """
    if kind_of(launch).takes_answers and not (files / "ask.sh").exists():
        return "can neither tell its cost nor take answers from Hydra"
    return None


def _settings_files(launch: LaunchSettings, arguments: Sequence[str], files: SessionFiles) -> dict[str, str]:
    """Returns the text for each `--settings FILE` among the arguments, of which 0.1 stored only the path.

    The file may have been changed since, by the agent too. So the text is taken from what 0.1 handed to the
    agent at its last launch, less Hydra's own hooks. 0.2 moved that file aside before writing its own.
    """
    paths = [path for path, flag in kind_of(launch).files_named(arguments).items() if flag == "--settings"]
    if not paths:
        return {}
    # If the text is missing or damaged, the next launch reads the user's file.
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        settings = json.loads(
            files.read_text("claude-settings-0.1.json") or files.read_text("claude-settings.json")
        )
        session_folder = f"/sessions/{files.root.name}/"
        settings["hooks"] = {
            event: [hook for hook in hooks if session_folder not in json.dumps(hook)]
            for event, hooks in settings["hooks"].items()
        }
        return dict.fromkeys(paths, json.dumps(settings))
    return {}
