"""Errors that are shown to people as they are."""


class HydraError(Exception):
    """Names a cause and its remedy, in a line or two."""

    exit_code = 1


class UsageError(HydraError):
    exit_code = 2


class LandingRefused(HydraError):
    """For a conflict, or a check that failed on the merge."""

    exit_code = 3


class NeedsPerson(HydraError):
    """The agent whose answer was awaited has stopped to ask something."""

    exit_code = 5

    def __init__(self, message: str, question: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.question = question


class EditConflict(HydraError):
    """Somebody else changed a field first. Each conflict has `task`, `field`, `mine` and `theirs`."""

    def __init__(self, message: str, conflicts: list[dict[str, object]]) -> None:
        super().__init__(message)
        self.conflicts = conflicts


class TimedOut(HydraError):
    exit_code = 124


class DaemonUnavailable(HydraError):
    """No daemon answered, or it went away before it did."""


def error_for(message: str, exit_code: int) -> HydraError:
    kinds = {kind.exit_code: kind for kind in (UsageError, LandingRefused, NeedsPerson, TimedOut)}
    return kinds.get(exit_code, HydraError)(message)
