"""Whether a life is followed by another. The loop's copy of these rules is `choose_next` in loop.sh."""

from dataclasses import dataclass

from hydra_daemon.model import RestartPolicy, State
from hydra_shell.records import ExitRecord

LONGEST_DELAY = 30.0


@dataclass(frozen=True, slots=True)
class Policy:
    restart: RestartPolicy
    max_restarts: int
    restart_delay: float
    disconnect_wait: float


def wants_restart(policy: RestartPolicy, exit: ExitRecord) -> bool:
    """Returns whether the policy calls for a restart after this exit, whatever is left of the budget."""
    if policy == "never" or exit.cause == "stopped" or (exit.cause == "launch_failed" and not exit.has_run):
        return False
    return policy == "always" or exit.cause not in ("finished", "quit")


def final_state(policy: Policy, exit: ExitRecord) -> State | None:
    """Returns the state in which the session ends after this exit, or None if it is restarted."""
    if wants_restart(policy.restart, exit):
        return None if exit.spent < policy.max_restarts else "failed"
    if exit.cause == "stopped":
        return "stopped"
    return "finished" if exit.cause in ("finished", "quit") else "failed"


def delay_after(policy: Policy, spent: int) -> float:
    """Returns the delay after `spent` restarts: none for the first, and then twice as long each time."""
    return doubled(policy.restart_delay, spent - 1) if spent else 0


def doubled(first: float, times: int, most: float = LONGEST_DELAY) -> float:
    """Returns `first` doubled so many `times`, but no more than `most`."""
    return min(first * 2.0 ** min(times, 32), most)
