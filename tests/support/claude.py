"""The real Claude Code: a throw-away home for it, and a person at its pane."""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from hydra_shell.files import SessionFiles
from hydra_shell.records import Ledger
from support.hydra import alive, eventually

MADE_UP_KEY = "sk-ant-made-up-for-the-tests-0123456789abcdef"
POINTER = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
INPUT_LINE = POINTER + "\N{NO-BREAK SPACE}"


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

    def set_hook(self, event, command):
        """The user's own, and their only setting."""
        self.set_settings(hooks={event: [{"hooks": [{"type": "command", "command": command}]}]})

    def set_settings(self, **settings):
        (self.config / "settings.json").write_text(json.dumps(settings))

    def transcript(self, conversation):
        """What is on disk of it: a kill loses the rest."""
        return "".join(path.read_text() for path in self.config.glob(f"projects/*/{conversation}.jsonl"))

    def status(self, pid):
        """idle, busy or waiting, by the CLI's own account."""
        try:
            return json.loads((self.config / "sessions" / f"{pid}.json").read_text()).get("status")
        except (OSError, ValueError):
            return None


class Claude:
    """One supervised session. `pid` and `conversation` come from its files, so they need no daemon."""

    def __init__(self, hydra, home, name):
        self.hydra, self.home, self.name = hydra, home, name
        self.files = SessionFiles(hydra.files(name))

    @property
    def session(self):
        return self.hydra.session(self.name)

    @property
    def ledger(self):
        ledger = Ledger(self.files / "ledger")
        ledger.refresh()
        return ledger

    @property
    def pid(self):
        ledger = self.ledger
        return ledger.starts[ledger.latest_life].pid

    @property
    def conversation(self):
        return self.files.conversation()

    def descendants(self, word):
        """Those with an argument that ends in `word`."""
        found = []
        for process in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(argument.endswith(word) for argument in process.cmdline()):
                    found.append(process)
        return found

    def screen(self):
        return self.hydra.tmux("capture-pane", "-p", "-J", "-t", f"={self.files.root.name}:")

    def press(self, *keys):
        self.hydra.tmux("send-keys", "-t", f"={self.files.root.name}:", *keys)

    def draft(self, text):
        self.press("-l", text)
        self.wait_for_screen(f"{INPUT_LINE}{text}")

    def enter(self, line):
        """Types a line into an idle agent, and submits it."""
        self.wait_until("idle")
        self.draft(line)
        self.press("Enter")

    def choose(self, option):
        """In its first moments a dialog may ignore a key, or put its pointer back on the default."""

        def selected():
            return any(POINTER in line and option in line for line in self.screen().splitlines())

        def soon(check, patience):
            with suppress(AssertionError):
                return eventually(check, patience=patience)
            return False

        def closed():
            return option not in self.screen()

        def answered():
            if closed():
                return True
            if not selected():
                self.press("Down")
            if soon(selected, 3) and not soon(lambda: not selected(), 1):
                self.press("Enter")
                return soon(closed, 5)
            return False

        self.wait_for_screen(option)
        eventually(answered, self.screen)

    def wait_for_screen(self, text):
        eventually(lambda: text in self.screen(), lambda: f"{text!r} on the screen:\n{self.screen()}")

    def wait_until(self, status):
        def reached():
            ready = self.files.of_life(self.ledger.latest_life, "ready").exists()
            return ready and self.home.status(self.pid) == status

        eventually(reached, lambda: f"{status}:\n{self.screen()}")

    def wait_until_saved(self, text):
        """The transcript is written a moment after the model is asked.

        A `call-started` entry can name a command before any message has been written, so it does not count.
        """

        def is_saved():
            entries = self.home.transcript(self.conversation).split("\n")
            return any(text in each and '"type":"call-started"' not in each for each in entries)

        eventually(is_saved, f"{text!r} in the transcript")

    def kill(self, how=signal.SIGKILL):
        """Returns the life's exit record, once the next life has begun."""
        life, pid = self.ledger.latest_life, self.pid
        os.kill(pid, how)
        eventually(lambda: not alive(pid) and self.ledger.latest_life > life, "another life")
        return self.ledger.exits[life]
