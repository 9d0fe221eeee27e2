"""Puts the open database and the stores of all of its tables in one object, for the daemon to pass around."""

from pathlib import Path

from hydra_daemon.store.changes import ChangeStore, GateStore
from hydra_daemon.store.database import Database
from hydra_daemon.store.idempotency import IdempotencyStore
from hydra_daemon.store.journal import Journal
from hydra_daemon.store.messages import MessageStore
from hydra_daemon.store.questions import QuestionStore
from hydra_daemon.store.runs import RunStore
from hydra_daemon.store.sessions import SessionStore
from hydra_daemon.store.tasks import TaskStore


class Store(Database):
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        super().__init__(path, read_only=read_only)
        self.journal = Journal(self)
        self.sessions = SessionStore(self)
        self.messages = MessageStore(self)
        self.idempotency = IdempotencyStore(self)
        self.runs = RunStore(self)
        self.changes = ChangeStore(self)
        self.gate = GateStore(self)
        self.questions = QuestionStore(self)
        self.tasks = TaskStore(self)

    def holds_name(self, name: str) -> bool:
        """Returns whether a run or a task has the name."""
        return bool(self.runs.named(name)) or self.tasks.has_name(name)
