"""A protocol: roles, and phases that lead to each other."""

from collections.abc import Iterable, Iterator

import msgspec

ENDINGS = ("complete", "unresolved")
CHECK = "check"
WINDING_UP = "ending"
SETTING_UP = "setting_up"
COMMITTING = "committing"
"""These four are reported as the phase while it is nobody's turn."""


class Edge(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """With `last_round`, it begins a new round, or leads there if none is left."""

    to: str
    last_round: str | None = None


class Role(msgspec.Struct, frozen=True):
    prompt: str
    grace: float
    read_only: bool


class Phase(msgspec.Struct, frozen=True):
    actor: str
    window: float
    prompt: str
    verdicts: dict[str, Edge]
    next: Edge | None
    """For a phase without verdicts."""
    timeout: Edge | None
    """Without one, a timeout cancels the run."""
    summary: bool
    findings: str | None
    """The verdict whose content is a list of open findings."""

    def targets(self) -> Iterator[tuple[str, str]]:
        """Everywhere that it can lead, each with the key that says so."""
        edges = {f"verdicts.{verdict}": edge for verdict, edge in self.verdicts.items()}
        for key, edge in (edges | {"next": self.next, "timeout": self.timeout}).items():
            if edge:
                yield key, edge.to
                if edge.last_round is not None:
                    yield f"{key}.last_round", edge.last_round


class CheckRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where `--check` runs. It also stands before `complete`, always."""

    on_failure: str
    after: tuple[str, ...] = ()
    before: tuple[str, ...] = ()


class Protocol(msgspec.Struct, frozen=True):
    name: str
    description: str
    owner: str | None
    start: str
    rounds: int
    roles: dict[str, Role]
    phases: dict[str, Phase]
    check: CheckRule | None

    def is_closing(self, phase: str) -> bool:
        """It comes after the check, and whatever is changed in it would go unchecked."""
        return self.check is not None and phase in self.check.before and phase not in self.check.after

    def edits(self, phase: str) -> bool:
        return not (self.roles[self.phases[phase].actor].read_only or self.is_closing(phase))

    @property
    def working_phase(self) -> str | None:
        """Where the work is taken up again."""
        return self.check.on_failure if self.check else next(filter(self.edits, self.phases), None)

    def reachable(self, origins: Iterable[str]) -> set[str]:
        """Phases and endings, the origins among them."""
        found: set[str] = set()
        waiting = list(origins)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                if name in self.phases:
                    waiting.extend(target for _, target in self.phases[name].targets())
        return found
