"""Limits on what a session, a run or a task may spend, and the words for reaching one. It is pure."""

from dataclasses import dataclass

from hydra_daemon.base.text import dollars
from hydra_daemon.base.times import format_duration

WARN_AT = 0.8
"""The share of a limit at which the agent is warned."""


@dataclass(frozen=True, slots=True)
class Budget:
    """One limit, in dollars, tokens or seconds, and how much of it has been used."""

    flag: str
    """The command-line flag that sets the limit. It also decides the unit."""
    used: float
    limit: float

    @property
    def is_spent(self) -> bool:
        return self.used >= self.limit

    @property
    def is_nearly_spent(self) -> bool:
        return self.used >= self.limit * WARN_AT

    @property
    def reason(self) -> str:
        return f"it used {self._amount(self.used)}, and its limit is {self._amount(self.limit)} ({self.flag})"

    @property
    def warning(self) -> str:
        return (
            f"The work has used {self._amount(self.used)} of its limit of {self._amount(self.limit)}, and"
            " will be stopped there. Get it ready to hand over, and say what is left to do."
        )

    def _amount(self, value: float) -> str:
        if self.flag == "--max-cost":
            return dollars(value)
        if self.flag == "--max-tokens":
            return f"{value:,.0f} tokens"
        return format_duration(value)


def budgets(cost: float, tokens: int, max_cost: float | None, max_tokens: int | None) -> list[Budget]:
    """Returns a budget for each of the two limits that is set."""
    limits = (("--max-cost", cost, max_cost), ("--max-tokens", tokens, max_tokens))
    return [Budget(flag, used, limit) for flag, used, limit in limits if limit]
