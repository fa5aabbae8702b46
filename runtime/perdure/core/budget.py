"""Whether a run may take another step or make another call."""

from perdure.core.live import Live
from perdure.core.operations import Reason
from perdure.core.state import RunState
from perdure_storage.records import Account, Allowance, Usage

CODE = "budget_exceeded"
_ADVICE = " Change it with set_budget()."


def budgets(run: RunState, live: Live) -> list[tuple[Account, Allowance]]:
    """The budgets that bind the run: its own and its ancestors'."""
    pairs = [
        (account, run.budget if account.run_id == run.id else account.budget) for account in live.accounts
    ]
    return [(account, budget) for account, budget in pairs if budget]


def refusal(run: RunState, live: Live, charge: Usage, now: float | None) -> Reason | None:
    """Why a budget forbids this charge, if one does.

    Pass no `now` to ignore deadlines, so that work which is already done is not refused for being late.
    """
    if run.budget is None and len(live.accounts) < 2:
        return None
    for account, budget in budgets(run, live):
        usage = account.usage + run.usage
        if budget.deadline is not None and now is not None and now >= budget.deadline:
            problem = "has passed its deadline"
        elif not (limit := budget.refusal(usage, charge)):
            continue
        elif limit == "cost_usd" and usage.unpriced:
            problem = f"limits cost_usd, but {usage.unpriced} of its charges have no known price"
        else:
            problem = f"has {limit}={getattr(budget, limit)}, and {getattr(usage, limit)} spent"
        return Reason(CODE, f"{_whose(account)} {problem}.{'' if budget.final else _ADVICE}")
    return None


def is_spent_for_good(run: RunState, live: Live) -> bool:
    """Whether the run is parked by a budget that ends its runs, as a sub-agent's does."""
    if run.hold is None or run.hold.code != CODE:
        return False
    return any(
        each.final and run.hold.message.startswith(_whose(account)) for account, each in budgets(run, live)
    )


def _whose(account: Account) -> str:
    return f"The budget of run {account.run_id!r}"


def deadline(run: RunState, live: Live) -> float | None:
    return min((budget.deadline for _, budget in budgets(run, live) if budget.deadline), default=None)
