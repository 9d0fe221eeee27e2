"""The rollout: the file in which Codex keeps a conversation."""

import re
from pathlib import Path

from hydra_daemon.agents.transcript import Transcript

_HEADER = re.compile(rb"\[Hydra message ([\w-]+)")
_TURN_EVENT = re.compile(rb'"payload":\{"type":"(task_started|task_complete|turn_aborted)"')


def find_rollout(home: Path, conversation: str) -> Path | None:
    if not re.fullmatch(r"[0-9a-f-]{36}", conversation):
        return None
    return next(home.glob(f"sessions/*/*/*/*-{conversation}.jsonl"), None)


class Rollout(Transcript):
    turn_is_open = False

    def take(self, line: bytes) -> None:
        self.receipts.update(found.decode() for found in _HEADER.findall(line))
        if event := _TURN_EVENT.search(line):
            self.turn_is_open = event[1] == b"task_started"
