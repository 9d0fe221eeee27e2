"""A scripted agent, with no model behind it. It is its own bridge, and uses the standard library alone.

Given turn N, it waits for the file `cue-N.json` in its directory and passes what that holds to `advance`.
It remembers nothing across a lost connection, so a run goes on only if Hydra gives it its turn again.
SIGUSR1 drops its connection, for as many seconds as its argument says.
"""

import json
import os
import select
import signal
import socket
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

_PACE = 0.05


class _Dropped(Exception):
    pass


class Agent:
    def __init__(self) -> None:
        self.must_drop = False

    def converse(self, link: socket.socket) -> None:
        link.connect(os.environ["DAEMON_SOCK"])
        identity = {
            "sessionId": os.environ["HYDRA_SESSION_ID"],
            "sessionToken": os.environ["HYDRA_SESSION_TOKEN"],
        }
        _send(link, type="register", pid=os.getpid(), acks=True, **identity)
        unread, turn = b"", None
        while not self.must_drop:
            if select.select([link], [], [], _PACE)[0]:
                if not (data := link.recv(1 << 16)):
                    return
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    turn = _take(link, line) or turn
            if turn and (cue := Path(f"cue-{turn}.json")).exists():
                arguments = {"turn": int(turn), **json.loads(cue.read_text())}
                _send(link, type="tool_call", id=str(uuid.uuid4()), name="advance", args=arguments)
                turn = None
        raise _Dropped

    def live(self, absence: float) -> None:
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "must_drop", True))
        print(f"A scripted agent, not a model. Life {os.environ['HYDRA_LIFE']}.", flush=True)
        while True:
            try:
                with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
                    self.converse(link)
            except _Dropped:
                self.must_drop = False
                time.sleep(absence)
            time.sleep(_PACE)


def _take(link: socket.socket, line: bytes) -> str | None:
    """The number of the turn that this frame gives, if it gives one."""
    frame = json.loads(line)
    if frame["type"] != "notification":
        return None
    print(frame["content"].partition("\n")[0], flush=True)
    meta: dict[str, str] = frame["meta"]
    if "message_id" in meta:
        _send(link, type="ack", messageId=meta["message_id"])
    return meta.get("turn")


def _send(link: socket.socket, **frame: object) -> None:
    link.sendall(json.dumps(frame).encode() + b"\n")


if __name__ == "__main__":
    Agent().live(absence=float(sys.argv[1]))
