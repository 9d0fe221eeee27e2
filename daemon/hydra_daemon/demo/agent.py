"""A scripted agent, with no model behind it. It is its own bridge, and uses the standard library alone.

    agent.py ABSENCE [SCRIPT]

Given turn N, it waits for the file `cue-N.json` in its directory and passes what that holds to `advance`.
With a SCRIPT it has bash run that instead, with the phase and the turn's message as arguments, and passes on
what that prints, with the first verdict that is offered.

It remembers nothing across a lost connection, so a run goes on only if Hydra gives it its turn again.
SIGUSR1 drops its connection, for ABSENCE seconds.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

_POLL_INTERVAL = 0.05
_LONGEST_ARGUMENT = 30_000

Frame = dict[str, Any]


class _Dropped(Exception):
    """The agent has been told to drop its connection."""


class ScriptedAgent:
    def __init__(self, script: str | None) -> None:
        self.script = script
        self.must_drop = False
        self.process: subprocess.Popen[str] | None = None

    def serve(self, link: socket.socket) -> None:
        """Registers with the daemon and answers each turn, until the connection ends or is dropped."""
        link.connect(os.environ["DAEMON_SOCK"])
        identity = {
            "sessionId": os.environ["HYDRA_SESSION_ID"],
            "sessionToken": os.environ["HYDRA_SESSION_TOKEN"],
        }
        _send(link, type="register", pid=os.getpid(), acks=True, **identity)
        unread, turn = b"", None
        while not self.must_drop:
            if link in select.select([link, *(self.output() if turn else ())], [], [], _POLL_INTERVAL)[0]:
                if not (data := link.recv(1 << 16)):
                    return
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    turn = _receive(link, line) or turn
            if turn and (answer := self.from_script(turn) if self.script else _from_cue(turn)):
                arguments = {"turn": int(turn["meta"]["turn"]), **answer}
                _send(link, type="tool_call", id=str(uuid.uuid4()), name="advance", args=arguments)
                turn = None
        raise _Dropped

    def output(self) -> list[Any]:
        """Returns the running script's stdout in a list, which is empty if no script runs."""
        return [self.process.stdout] if self.process else []

    def from_script(self, turn: Frame) -> Frame | None:
        """Starts the script if it is not running.

        Returns the turn's answer once the script has printed it.
        """
        command = ["bash", str(self.script), turn["meta"]["phase"], turn["content"][:_LONGEST_ARGUMENT]]
        self.process = self.process or subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        if not select.select(self.output(), [], [], 0)[0]:
            return None
        content, self.process = self.process.communicate()[0], None
        verdict = turn["meta"].get("verdicts", "").partition(",")[0]
        return {"content": content or "Done.", "verdict": verdict or None}

    def run(self, absence: float) -> None:
        """Keeps connecting to the daemon, and stays away for `absence` seconds after each SIGUSR1."""
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "must_drop", True))
        print(f"A scripted agent, not a model. Life {os.environ['HYDRA_LIFE']}.", flush=True)
        while True:
            try:
                with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
                    self.serve(link)
            except _Dropped:
                self.must_drop = False
                time.sleep(absence)
            time.sleep(_POLL_INTERVAL)


def _from_cue(turn: Frame) -> Frame | None:
    """Returns the answer in the turn's cue file, or None while there is no such file."""
    cue = Path(f"cue-{turn['meta']['turn']}.json")
    return json.loads(cue.read_text()) if cue.exists() else None


def _receive(link: socket.socket, line: bytes) -> Frame | None:
    """Prints and acknowledges a notification. Returns its frame if it gives the agent a turn."""
    frame: Frame = json.loads(line)
    if frame["type"] != "notification":
        return None
    print(frame["content"].partition("\n")[0], flush=True)
    if "message_id" in frame["meta"]:
        _send(link, type="ack", messageId=frame["meta"]["message_id"])
    return frame if "turn" in frame["meta"] else None


def _send(link: socket.socket, **frame: object) -> None:
    link.sendall(json.dumps(frame).encode() + b"\n")


if __name__ == "__main__":
    ScriptedAgent(script=next(iter(sys.argv[2:]), None)).run(absence=float(sys.argv[1]))
