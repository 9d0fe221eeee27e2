"""What the scheduler is told. A task is named by its id."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hydra_daemon.run_model import Landed
from hydra_daemon.tasks.stored_task import NO_USAGE, Usage


@dataclass(frozen=True, slots=True)
class AgentWait:
    """Of a task's agents, for a person or for an API error to pass."""

    text: str
    command: str | None
    """For the person, if it is one that is needed."""
    is_overdue: bool
    before_any_turn: bool


@dataclass(frozen=True, slots=True)
class Conditions:
    """How things stand outside the graph."""

    now: float
    slots: int
    paused: Mapping[str, str] = field(default_factory=dict)
    """For each profile whose kind of agent is at a usage limit or logged out, how that is known."""
    usage: Mapping[str, Usage] = field(default_factory=dict)
    """Of the runs under way, by their tasks. So is the next."""
    waits: Mapping[str, AgentWait] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ConditionsChanged:
    """Nothing has happened but, perhaps, to the conditions."""


# From a person


@dataclass(frozen=True, slots=True)
class Started:
    task: str
    environment: str
    keeps_environment: bool = False
    """`environment` is only for those that have none."""
    is_retry: bool = False
    hint: str | None = None
    restarts: bool = False
    """Also those that are running with the settings that they have."""
    afresh: bool = False
    """Their agents' conversations are dropped."""


@dataclass(frozen=True, slots=True)
class Stopped:
    task: str | None
    """None for all."""
    reason: str = "stopped on request"


@dataclass(frozen=True, slots=True)
class TaskCancelled:
    task: str


@dataclass(frozen=True, slots=True)
class DeclaredDone:
    task: str


@dataclass(frozen=True, slots=True)
class Merged:
    """By `hydra land`."""

    tasks: frozenset[str]
    landed: Landed


@dataclass(frozen=True, slots=True)
class NotMerged:
    """By `hydra land`, for a conflict or a failed check."""

    task: str
    why: str


# From the driver


@dataclass(frozen=True, slots=True)
class RunLaunched:
    task: str
    run: str
    told: int = 0
    """How much of its news went with the launch."""
    signature: str | None = None
    plan_branch: str | None = None
    branch: str | None = None
    target: str | None = None


@dataclass(frozen=True, slots=True)
class Told:
    task: str
    count: int


@dataclass(frozen=True, slots=True)
class Trouble:
    text: str
    is_suspect: bool = False
    """Its settings may be the cause."""
    before_any_turn: bool = False


@dataclass(frozen=True, slots=True)
class RunEnded:
    task: str
    trouble: Trouble | None = None
    """None if it is complete."""
    has_begun: bool = True
    must_land: bool = True
    remark: str | None = None
    summary: str | None = None
    usage: Usage = NO_USAGE
    denials: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class HasLanded:
    task: str
    landed: Landed
    remark: str | None = None
    before: str | None = None
    """Where the branch stood before."""


@dataclass(frozen=True, slots=True)
class Returned:
    """By the landing, for a conflict or a failed check."""

    task: str
    why: str


@dataclass(frozen=True, slots=True)
class Failed:
    """The launch or the landing."""

    task: str
    trouble: Trouble


@dataclass(frozen=True, slots=True)
class Faulted:
    """Its duty met an error that Hydra does not expect."""

    task: str
    why: str


@dataclass(frozen=True, slots=True)
class Released:
    """Its duty was carried out to the end, or dropped since the task is no longer under way."""

    task: str


Wish = Started | Stopped | TaskCancelled | DeclaredDone | Merged | NotMerged
Progress = RunLaunched | Told | RunEnded | HasLanded | Returned | Failed | Faulted | Released
Event = ConditionsChanged | Wish | Progress
