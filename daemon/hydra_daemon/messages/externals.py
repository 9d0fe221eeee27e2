"""Sessions that somebody else started. All that is known of them comes from their bridges."""

import json
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from hydra_daemon.base.text import well_formed
from hydra_daemon.host.processes import Process
from hydra_daemon.messages.connections import Registration
from hydra_daemon.sessions.session import Outsider, TrackedSession

_FILE = "outsider.json"


def learn(session: TrackedSession, said: Registration) -> None:
    process = Process.find(said.agent_pid) if said.agent_pid else None
    home = well_formed(said.claude_home or "").replace("\0", "")
    session.outsider = Outsider(process, Path(home) if home else None)
    # After /clear the bridge still names the conversation that it was started in.
    status = session.claude_status()
    conversation = (status and status.conversation) or said.claude_session_id or session.row.conversation
    session.row.conversation, session.row.cwd = conversation, said.cwd or session.row.cwd
    with suppress(OSError):
        if process:
            session.files.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            known = {"v": 1, "process": astuple(process), "claudeHome": home}
            session.files.replace(_FILE, json.dumps(known).encode())
        else:
            session.files.remove(_FILE)


def recall(session: TrackedSession) -> None:
    """So that an agent which went away while the daemon was down is seen to have ended."""
    with suppress(ValueError, KeyError, TypeError):
        known = json.loads(session.files.word(_FILE))
        home = known["claudeHome"]
        session.outsider = Outsider(Process(*known["process"]), Path(home) if home else None)
