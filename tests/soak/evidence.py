"""What the checker judges by: what the soak did and was told, and what agents and loops wrote down."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Blow:
    """A fault that may end a life. It is aimed at a process, so no guess from timing is needed."""

    pid: int
    cause: str
    at: float


@dataclass(frozen=True)
class Span:
    session: str
    start: float
    end: float

    def covers(self, session, moment):
        return session == self.session and self.start <= moment <= self.end


@dataclass
class Diary:
    faults: Counter = field(default_factory=Counter)
    agent_blows: list[Blow] = field(default_factory=list)
    loop_blows: list[Blow] = field(default_factory=list)
    requests: list[Span] = field(default_factory=list)
    """From the first sending of a kill or respawn to its answer."""
    rests: list[Span] = field(default_factory=list)
    """From a kill's answer to the next respawn."""
    absences: list[Span] = field(default_factory=list)
    """While a session's program could not be run."""
    messages: dict[str, list[str]] = field(default_factory=dict)
    """The acknowledged texts for each session, in order."""
    guests: dict[str, str] = field(default_factory=dict)
    """The run of each session that was spawned for one."""
    task_sessions: dict[str, str] = field(default_factory=dict)
    """Likewise, for the runs of tasks."""
    findings: list[tuple[str, str]] = field(default_factory=list)
    """Breaches that were seen as they happened."""


@dataclass
class TaskFacts:
    status: str
    """The one thing here that is the daemon's word."""
    after: list[str]
    hopeless: bool
    is_on_trunk: bool
    additions: int
    """How many commits of the trunk add its file."""
    work: list[str]
    """The lines of that file: on the trunk if it is done, and else on its own branch."""


@dataclass
class Night:
    slots: int
    tasks: dict[str, TaskFacts]
    tips: dict[str, bool]
    """Each commit that the trunk or main has pointed at, and whether a clone of it passes the check."""
    shared_lines: list[str]
    steps: list[str]
    """Both hold the names of tasks, as the trunk has them."""


@dataclass
class Evidence:
    diary: Diary
    logs: dict[str, list[dict]]
    """By session, as are the next three."""
    ledgers: dict[str, list[dict]]
    exits: dict[str, list[dict]]
    threads: dict[str, list[dict]]
    runs: dict[str, dict]
    night: Night | None = None
    cut_short: bool = False
    """The daemon was gone or stuck, so there is only the diary."""


def read_lines(path):
    """The JSON lines of a file, less any that a kill tore."""
    entries = []
    with suppress(FileNotFoundError):
        for line in filter(None, path.read_bytes().split(b"\n")):
            with suppress(ValueError):
                entries.append(json.loads(line))
    return entries
