"""What can happen to a run, and what `step` can decide to do about it."""

from dataclasses import dataclass
from typing import Literal

from hydra_daemon.runs.state import RunSetup, Seen

# Events


@dataclass(frozen=True, slots=True)
class Observed:
    """This long has passed since the last observation, and now the participants are like this."""

    seconds: float
    seen: dict[str, Seen]


@dataclass(frozen=True, slots=True)
class Resumed:
    """A new daemon has taken the run up."""


@dataclass(frozen=True, slots=True)
class Advanced:
    role: str
    content: str
    verdict: str | None = None
    turn: int | None = None
    commit_message: str | None = None


@dataclass(frozen=True, slots=True)
class Extended:
    role: str
    minutes: float
    reason: str


@dataclass(frozen=True, slots=True)
class WorkCommitted:
    commit: str | None
    drifted: bool = False
    """The files differ from the commit, in a directory that Hydra may not change."""
    littered: bool = False
    """There, files were added that are not work, and might still sway the check."""
    refusal: str | None = None
    refuses_message: bool = False
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Checked:
    passed: bool
    result: str
    output: str
    flaky: bool = False
    remark: str | None = None


@dataclass(frozen=True, slots=True)
class Amended:
    text: str
    title: str | None = None
    """That of its task, which may have been edited."""


@dataclass(frozen=True, slots=True)
class Continued:
    commit: str | None = None
    hint: str | None = None
    briefing: str | None = None
    rounds: int | None = None
    """How many more."""
    deadline: float | None = None
    plan: RunSetup | None = None
    """The settings that its task has now."""


@dataclass(frozen=True, slots=True)
class Concluded:
    """The last of an ended run's work has been taken."""

    commit: str | None
    trouble: str | None = None


@dataclass(frozen=True, slots=True)
class RunCancelled:
    reason: str


Event = (
    Observed
    | Resumed
    | Advanced
    | Extended
    | WorkCommitted
    | Checked
    | Amended
    | Continued
    | Concluded
    | RunCancelled
)


# Effects. Each is about the state that is returned with it.


@dataclass(frozen=True, slots=True)
class GiveTurn:
    """Supersedes whatever was sent to an actor before."""

    again: bool = False


@dataclass(frozen=True, slots=True)
class RemindActor:
    why: Literal["warning", "reminder"]


@dataclass(frozen=True, slots=True)
class PassOn:
    """An addition to the topic, to the actor. The others get it with their next turn."""

    text: str


@dataclass(frozen=True, slots=True)
class CommitWork:
    pass


@dataclass(frozen=True, slots=True)
class RunCheck:
    pass


@dataclass(frozen=True, slots=True)
class RecordRunEvent:
    kind: str
    text: str


@dataclass(frozen=True, slots=True)
class End:
    pass


Effect = GiveTurn | RemindActor | PassOn | CommitWork | RunCheck | RecordRunEvent | End
