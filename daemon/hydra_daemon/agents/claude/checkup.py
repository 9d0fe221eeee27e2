"""What `hydra doctor` looks at for Claude Code."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from hydra_daemon.agents.claude.state import claude_home
from hydra_daemon.agents.reports import Finding
from hydra_shell.files import open_regular

_MANAGED_SETTINGS = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)


def check_hooks() -> Iterator[Finding]:
    """Of Claude Code's settings files, the first that has the key decides."""
    here = Path.cwd()
    for path in (
        Path(_MANAGED_SETTINGS, "managed-settings.json"),
        here / ".claude/settings.local.json",
        here / ".claude/settings.json",
        claude_home(os.environ, str(here)) / "settings.json",
    ):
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
