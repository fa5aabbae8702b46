"""A run's status is derived from its outcome, its holds and its open waits, in that order."""

import pytest

from perdure.core.state import Rollback
from perdure.core.status import held, redrivable, status, status_row
from support.rules import APPROVED, UNDECIDED, ended, intent, op, reason, run_of, table, write

TIMER = op(intent("sleep", "timer"))
APPROVAL = op(write("pay"), request=UNDECIDED)
STUCK = op(write("pay"), "unknown", stuck=reason("unknown_outcome"))
FAILED = ended("failed", "crashed")
HUMAN, EVENT = "waiting_for_human", "waiting_for_external_event"


def waiting_for(*ops, **fields):
    return run_of(*ops, waiting=True, awaited=[each.id for each in ops], **fields)


STATUSES = {
    "no worker has started it": (run_of(started=False), "created", "queued"),
    "an open wait alone does not make it wait": (run_of(TIMER), "running", None),
    "an approval": (waiting_for(APPROVAL), HUMAN, "approval"),
    "a question": (waiting_for(op(intent("ask", "question"), request=UNDECIDED)), HUMAN, "question"),
    "a timer": (waiting_for(TIMER), EVENT, "timer"),
    "a signal": (waiting_for(op(intent("go", "receive", accepts=("go",)))), EVENT, "signal"),
    "one child": (waiting_for(op(intent("child", "join"))), EVENT, "child"),
    "many children": (waiting_for(op(intent("all", "gather"))), EVENT, "child"),
    "the retry of an approved call": (waiting_for(op(write("pay"), request=APPROVED)), EVENT, "retry"),
    "a person is named before any other wait": (waiting_for(TIMER, APPROVAL), HUMAN, "approval"),
    "a request that the step does not wait for is not named": (
        run_of(APPROVAL, TIMER, waiting=True, awaited=["sleep"]),
        EVENT,
        "timer",
    ),
    "a pause comes before a wait": (waiting_for(TIMER, paused=True), "paused", "paused"),
    "a hold comes before a pause": (
        run_of(paused=True, hold=reason("diverged")),
        "needs_attention",
        "diverged",
    ),
    "one stuck call parks the run": (run_of(STUCK), "needs_attention", "unknown_outcome"),
    "an outcome comes before a stuck call": (run_of(STUCK, outcome=FAILED), "failed", "crashed"),
    "a cancel runs until its writes finish": (run_of(STUCK, cancelling=reason("cancelled")), "running", None),
    "an ended run runs while it rolls back": (run_of(outcome=FAILED, rollback=Rollback(1)), "running", None),
    "so does a paused one": (run_of(paused=True, rollback=Rollback(1)), "running", None),
}


@pytest.mark.parametrize(("run", "expected", "code"), **table(STATUSES))
def test_status_and_reason(run, expected, code):
    found, why = status(run)
    assert (found, why and why.code) == (expected, code)
    assert (status_row(run).status, status_row(run).reason) == (expected, code)


HELD = {
    "running": (run_of(), False),
    "waiting": (waiting_for(TIMER), False),
    "paused": (run_of(paused=True), True),
    "parked": (run_of(hold=reason("diverged")), True),
    "with a stuck call": (run_of(STUCK), True),
    "being cancelled": (run_of(cancelling=reason("cancelled")), True),
    "ended": (run_of(outcome=FAILED), True),
    "ended, but rolling back": (run_of(outcome=FAILED, rollback=Rollback(1)), False),
    "parked in its rollback": (run_of(rollback=Rollback(1), hold=reason("rollback_failed")), True),
}


@pytest.mark.parametrize(("run", "expected"), **table(HELD))
def test_whether_nothing_may_start(run, expected):
    assert held(run) is expected


REDRIVABLE = {
    "failed": (run_of(outcome=FAILED), True),
    "parked": (run_of(STUCK), True),
    "cancelled with its parent": (run_of(outcome=ended("cancelled", "parent_ended")), True),
    "cancelled because a sibling failed": (run_of(outcome=ended("cancelled", "sibling_failed")), True),
    "cancelled on purpose": (run_of(outcome=ended("cancelled", "cancelled")), False),
    "completed": (run_of(outcome=ended("completed")), False),
    "paused": (run_of(paused=True), False),
}


@pytest.mark.parametrize(("run", "expected"), **table(REDRIVABLE))
def test_whether_it_can_be_redriven(run, expected):
    assert redrivable(run) is expected
