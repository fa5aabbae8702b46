"""Runs, operations and entries made by hand, for testing the core's rules with no actor and no store.

An operation's id is its name, followed by its arguments if it has any: `pay` or `pay:5`.
"""

from msgspec import Raw

from perdure.core.live import Ask, Entry
from perdure.core.operations import Decision, Intent, Operation, Reason, Request
from perdure.core.state import Outcome, RunState

NOW = 1000.0
EARLIER, ENTERED, LATER = 5, 10, 15
"""Three seqs: in an earlier entry, at the start of the current one, and within it."""

UNDECIDED = Request("request")
APPROVED = Request("request", decision=Decision("approved"))


def intent(id_, kind="effect", **fields):
    name, _, arguments = id_.partition(":")
    return Intent(id_, kind, name, **{"digest": arguments, "arguments": Raw(arguments.encode())} | fields)


def write(id_, **fields):
    return intent(id_, effect="write", **fields)


def op(intent, status="pending", *, at=EARLIER, **fields):
    """An operation that was opened, and last changed, at the seq `at`."""
    attempts = int(intent.kind == "effect" and status != "pending")
    return Operation(intent, at, at, status, **{"attempts": attempts} | fields)


def run_of(*ops, **fields):
    """A started run whose visit has these operations."""
    journal = {each.id: each for each in ops}
    unfinished = {each.id: None for each in ops if not each.final}
    usual = {"seq": LATER, "step": "work", "started": True}
    return RunState("run", journal=journal, open=unfinished, **usual | fields)


def entry_of(*intents, **fields):
    """An entry that has reached its step, and waits for these."""
    asks = {each.id: Ask(each) for each in intents}
    return Entry(ENTERED, asks, **{"claimed": set(asks), "in_step": True} | fields)


def reason(code):
    return Reason(code, "")


def ended(status, code="done"):
    return Outcome(status, reason(code), ("agent", 1))


def table(rows):
    """Arguments for `parametrize`, from `{the rule in words: its values}`."""
    return {"argvalues": list(rows.values()), "ids": list(rows)}
