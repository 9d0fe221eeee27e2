"""What `hydra doctor` looks at for Claude Code."""

import json
import os
from collections.abc import Iterator

from hydra_daemon.agents.claude.settings_files import settings_paths
from hydra_daemon.agents.reports import Finding
from hydra_shell.files import open_regular


def check_hooks() -> Iterator[Finding]:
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
