"""A throw-away home for the real Claude Code, and the whole environment that it is given."""

import json
import shutil
from pathlib import Path

MADE_UP_KEY = "sk-ant-made-up-for-the-tests-0123456789abcdef"


class ClaudeHome:
    """Past the first-run dialogs, with one trusted directory, `project`."""

    def __init__(self, root, bin_directory, model_url):
        self.root = root
        self.project, self.config = root / "project", root / "home" / ".claude"
        for directory in (self.project, self.config, root / "run"):
            directory.mkdir(mode=0o700, parents=True)
        tools = (Path(shutil.which(tool)).parent for tool in ("tmux", "node"))
        self.env = {
            "PATH": ":".join(map(str, (bin_directory, *tools, "/usr/bin", "/bin"))),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "HOME": str(root / "home"),
            "TMPDIR": str(root),
            "XDG_RUNTIME_DIR": str(root / "run"),
            "CLAUDE_CONFIG_DIR": str(self.config),
            "CLAUDE_CODE_TMPDIR": str(root),
            "ANTHROPIC_API_KEY": MADE_UP_KEY,
            "ANTHROPIC_BASE_URL": model_url,
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        self.configure(
            hasCompletedOnboarding=True,
            customApiKeyResponses={"approved": [MADE_UP_KEY[-20:]], "rejected": []},
        )
        self.trust(self.project)

    def configuration(self):
        path = self.config / ".claude.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def configure(self, **keys):
        (self.config / ".claude.json").write_text(json.dumps(self.configuration() | keys))

    def trust(self, directory):
        projects = self.configuration().get("projects", {})
        self.configure(projects=projects | {str(directory): {"hasTrustDialogAccepted": True}})

    def transcript(self, conversation):
        """What is on disk of it: a kill loses the rest."""
        return "".join(path.read_text() for path in self.config.glob(f"projects/*/{conversation}.jsonl"))

    def status(self, pid):
        """idle, busy or waiting, by the CLI's own account."""
        try:
            return json.loads((self.config / "sessions" / f"{pid}.json").read_text()).get("status")
        except (OSError, ValueError):
            return None
