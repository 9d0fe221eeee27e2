"""The bridge inside a supervised Codex. Its arguments are the command that runs Codex.

Messages go in through `codex queue`, and each is acknowledged once its id is in the conversation's file.
"""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from hydra_daemon.base.connection import UnixTransport
from hydra_daemon.base.text import well_formed
from hydra_daemon.base.wire import LONGEST_INLINE, Frame
from hydra_daemon.bridge.identity import life_file, registration
from hydra_daemon.bridge.main import in_background
from hydra_daemon.bridge.stdio import McpServer
from hydra_daemon.bridge.uplink import Uplink, complain

_HOLD = 30.0
_LOOK_EVERY = 0.5
_PATIENCE = 60.0
"""Codex looks at its queue every few seconds. Idle for this long without a message, it has lost it."""
_FIND_ROLLOUT = '. ./settings.sh && . ./agent.sh && find_rollout && printf %s "$rollout"'
_HEADER = re.compile(rb"\[Hydra message ([\w-]+)")
_TURN_EVENT = re.compile(rb'"payload":\{"type":"(task_started|task_complete|turn_aborted)"')


class Rollout:
    """The file of a conversation, read as it grows."""

    def __init__(self, path: Path) -> None:
        self.conversation = path.stem[-36:]
        self.message_ids: set[str] = set()
        self.working = False
        self._path = path
        self._size = 0

    def read_on(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._size)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._size += len(line)
                self.message_ids.update(found.decode() for found in _HEADER.findall(line))
                if event := _TURN_EVENT.search(line):
                    self.working = event[1] == b"task_started"


class Courier:
    def __init__(self, codex: list[str], folder: Path, acknowledge: Callable[[str], None]) -> None:
        self._codex = codex
        self._folder = folder
        self._acknowledge = acknowledge
        self._waiting: dict[str, Frame] = {}
        self._arrived = threading.Event()
        # Codex's queue outlives both its process and this one, so what is in it is noted on disk.
        self._queued = folder / "queued"

    def take(self, notification: Frame) -> None:
        if message_id := notification.get("meta", {}).get("message_id"):
            self._waiting[message_id] = notification
            self._arrived.set()

    def run(self) -> NoReturn:
        rollout = self._await_rollout()
        while True:
            self._arrived.wait()
            self._arrived.clear()
            idle_since = time.monotonic()
            while self._waiting:
                time.sleep(_LOOK_EVERY)
                rollout.read_on()
                for message_id in [each for each in list(self._waiting) if each in rollout.message_ids]:
                    del self._waiting[message_id]
                    self._acknowledge(message_id)
                if rollout.working:
                    idle_since = time.monotonic()
                elif time.monotonic() - idle_since > _PATIENCE:
                    self._queued.unlink(missing_ok=True)
                    idle_since = time.monotonic()
                self._queue_the_new(rollout.conversation)

    def _await_rollout(self) -> Rollout:
        pause = _LOOK_EVERY
        while not (found := _run("bash", "-c", _FIND_ROLLOUT, cwd=self._folder).stdout):
            time.sleep(pause := min(pause * 1.2, 5))
        return Rollout(Path(os.fsdecode(found)))

    def _queue_the_new(self, conversation: str) -> None:
        queued = self._queued.read_text().split() if self._queued.exists() else []
        batch: dict[str, str] = {}
        for message_id in [each for each in list(self._waiting) if each not in queued]:
            if sum(len(text.encode()) for text in batch.values()) < LONGEST_INLINE:
                batch[message_id] = self._worded(self._waiting[message_id])
        if not batch:
            return
        text = "\n\n".join((*batch.values(), "Answer a person with the hydra tool `reply`."))
        done = _run(*self._codex, "queue", f"--thread={conversation}", f"--message={text}")
        if done.returncode:
            complain(f"`codex queue` failed: {done.stderr.decode(errors='replace').strip()}")
            time.sleep(5)
        else:
            self._queued.write_text(" ".join(each for each in (*queued, *batch) if each in self._waiting))

    def _worded(self, notification: Frame) -> str:
        meta, text = notification["meta"], well_formed(notification["content"])
        if len(text.encode()) > LONGEST_INLINE or "\0" in text:  # no argument could hold it
            path = self._folder / f"{meta['message_id']}.txt"
            path.touch(0o600)
            path.write_text(text, "utf-8")
            text = f"This message is in the file {path} . Read all of it."
        sender = well_formed(meta["user"]).replace("\0", "")
        return f"[Hydra message {meta['message_id']} from {sender}, chat_id {meta['chat_id']}]\n{text}"


def _run(*command: str, cwd: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    """Away from this process's standard streams, which carry MCP."""
    return subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE)


def main() -> NoReturn:
    identity = {**registration(os.environ, None, inbox=False), "acks": True}
    uplink = Uplink(partial(UnixTransport, os.environ["DAEMON_SOCK"]), identity, _HOLD)
    server = McpServer(uplink, None, life_file(os.environ, "tools"))
    courier = Courier(sys.argv[1:], Path(os.environ["HYDRA_SESSION_DIR"]), uplink.acknowledge)

    def take(frame: Frame) -> None:
        (courier.take if frame.get("type") == "notification" else server.take)(frame)

    in_background(partial(uplink.run, take))
    in_background(courier.run)
    server.serve()
    os._exit(0)


if __name__ == "__main__":
    main()
