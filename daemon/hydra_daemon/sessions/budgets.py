"""Limits on what a session or a run may spend, and what follows from them. No clock, no I/O."""

from dataclasses import dataclass

from hydra_daemon.base.text import dollars
from hydra_daemon.base.times import spoken

WARN_AT = 0.8


@dataclass(frozen=True, slots=True)
class Budget:
    flag: str
    """What a person sets it with."""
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
        return {"--max-cost": dollars(value), "--max-tokens": f"{value:,.0f} tokens"}.get(
            self.flag
        ) or spoken(value)


def budgets(cost: float, tokens: int, max_cost: float | None, max_tokens: int | None) -> list[Budget]:
    limits = (("--max-cost", cost, max_cost), ("--max-tokens", tokens, max_tokens))
    return [Budget(flag, used, limit) for flag, used, limit in limits if limit]
