"""What a run has spent, and what it may spend."""

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a run has spent."""

    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0
    """How many charges had no known price, and so are not in `cost_usd`."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.steps + other.steps,
            self.tool_calls + other.tool_calls,
            self.tokens + other.tokens,
            round(self.cost_usd + other.cost_usd, 10) if other.cost_usd else self.cost_usd,
            self.unpriced + other.unpriced,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.steps - other.steps,
            self.tool_calls - other.tool_calls,
            self.tokens - other.tokens,
            round(self.cost_usd - other.cost_usd, 10) if other.cost_usd else self.cost_usd,
            self.unpriced - other.unpriced,
        )


class Allowance(Struct, frozen=True, omit_defaults=True):
    """A budget as it is stored, with its deadline fixed."""

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    deadline: float | None = None
    final: bool = False
    """Whether a run that it stops fails. Otherwise it parks, until the budget is changed."""

    def refusal(self, usage: Usage, charge: Usage) -> str | None:
        """The name of the limit that forbids `charge` on top of `usage`.

        Steps and calls are known beforehand and never overshoot. Tokens and cost are known
        only afterwards, so they forbid the next call once they are used up.
        """
        total = usage + charge
        if charge.steps and self.steps is not None and total.steps > self.steps:
            return "steps"
        if not charge.tool_calls:
            return None
        if self.tool_calls is not None and total.tool_calls > self.tool_calls:
            return "tool_calls"
        if self.tokens is not None and total.tokens >= self.tokens:
            return "tokens"
        if self.cost_usd is not None and (total.unpriced or round(total.cost_usd, 10) >= self.cost_usd):
            return "cost_usd"
        return None


class Account(Struct, frozen=True):
    """A run's budget, and what it and its descendants have spent."""

    run_id: str
    budget: Allowance | None
    usage: Usage
