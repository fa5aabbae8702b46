"""How much a run may spend."""

from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from perdure.core.budget import budgets, deadline
from perdure.views import maybe_moment
from perdure.working.step_io import StepIO
from perdure_actors import seconds
from perdure_storage.records import Allowance, Usage

_AMOUNTS: dict[str, Any] = {"steps": int, "tool_calls": int, "tokens": int, "cost_usd": (int, float)}


class Budget(Struct, frozen=True, kw_only=True):
    """Limits on what a run and its descendants may spend together. None sets no limit.

    A run that reaches a limit parks until `run.set_budget()` raises it. Tokens and cost are known only after
    a call, so calls can overshoot them.
    """

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    deadline: datetime | timedelta | float | None = None
    """A time with a zone, or a duration from when the budget is set."""

    def __post_init__(self) -> None:
        for name, kind in _AMOUNTS.items():
            limit = getattr(self, name)
            is_number = isinstance(limit, kind) and not isinstance(limit, bool)
            if limit is not None and not (is_number and 0 <= limit < 2**63):
                what = "a whole number" if kind is int else "an amount"
                raise ValueError(f"A budget's {name} must be {what} of 0 or more, not {limit!r}.")
        if not isinstance(self.deadline, datetime):
            seconds(self.deadline or 0, "deadline")
        elif self.deadline.utcoffset() is None:
            raise ValueError(f"A budget's deadline needs a time zone, and {self.deadline!r} has none.")


class Spending(Struct):
    """A run's own usage, the nearest budget that binds it, and the least that is `left` of any that does."""

    usage: Usage
    allowance: Allowance | None = None
    left: dict[str, float] = {}
    deadline: float | None = None

    @property
    def budget(self) -> Budget | None:
        return budget_of(self.allowance)


def allowance(budget: Budget | None, now: float) -> Allowance | None:
    if budget is None:
        return None
    if not isinstance(budget, Budget):
        raise TypeError(f"budget= takes a Budget, such as Budget(steps=50), not {budget!r}.")
    when = budget.deadline
    until = when.timestamp() if isinstance(when, datetime) else None if when is None else now + seconds(when)
    return Allowance(budget.steps, budget.tool_calls, budget.tokens, budget.cost_usd, until)


def budget_of(stored: Allowance | None) -> Budget | None:
    if stored is None:
        return None
    return Budget(
        steps=stored.steps,
        tool_calls=stored.tool_calls,
        tokens=stored.tokens,
        cost_usd=stored.cost_usd,
        deadline=maybe_moment(stored.deadline),
    )


def spending(port: StepIO) -> Spending:
    """What has been spent and what is left. It is recorded, so a re-entered step sees the same figures."""

    def measure() -> bytes:
        run, live = port.run, port.live
        found = Spending(live.accounts[0].usage + run.usage if live.accounts else run.usage)
        found.deadline = deadline(run, live)
        for account, limits in budgets(run, live):
            found.allowance, spent = found.allowance or limits, account.usage + run.usage
            for name in _AMOUNTS:
                if (limit := getattr(limits, name)) is not None:
                    found.left[name] = min(max(limit - getattr(spent, name), 0), found.left.get(name, limit))
        return msgspec.json.encode(found)

    return msgspec.json.decode(port.value("spending", measure, live=port.scope == "on_resume"), type=Spending)
