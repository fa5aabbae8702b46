"""When an actor enters its step, how long it waits for it, and when it releases the run, and until when."""

import pytest

from perdure.core import timing
from perdure.core.live import Live
from perdure.core.operations import Failure, Request
from perdure.core.state import RunState
from perdure.core.timing import CATCH_UP_SECONDS, DIVERGENCE_SECONDS, LINGER_SECONDS
from support.rules import NOW, UNDECIDED, ended, entry_of, intent, op, reason, run_of, table, write

SOON, DISTANT = NOW + LINGER_SECONDS, NOW + LINGER_SECONDS + 1
PAY, FETCH, SLEEP = write("pay"), intent("fetch"), intent("sleep", "timer")
UPSERT = intent("upsert", effect="idempotent")
TIMER = op(SLEEP, due=DISTANT)
NO_CODE = reason("version_mismatch")


def actor(**fields):
    """What is in the memory of an actor that has a slot."""
    return Live(**{"admitted": True} | fields)


def waiting_for(wait, **fields):
    return run_of(wait, waiting=True, awaited=[wait.id], **fields)


WAITS = {
    "a timer, however near": (op(SLEEP, due=NOW + 0.1), True),
    "an approval": (op(PAY, request=UNDECIDED), True),
    "a distant retry": (op(FETCH, due=DISTANT), True),
    "not a near one, which is waited for in memory": (op(FETCH, due=SOON), False),
    "not a call that is running": (op(PAY, "started"), False),
}


@pytest.mark.parametrize(("operation", "expected"), **table(WAITS))
def test_what_is_waited_for_on_disk(operation, expected):
    assert timing.is_wait(RunState("run"), operation, NOW) is expected


ENTRIES = {
    "a run with nothing in its way": (run_of(), actor(), True),
    "not without a slot": (run_of(), actor(admitted=False), False),
    "not during shutdown": (run_of(), actor(stopping=True), False),
    "not while an entry is open": (run_of(), actor(entry=entry_of()), False),
    "but once an event has closed that": (run_of(fence=12), actor(entry=entry_of()), True),
    "not while an earlier entry's tool runs": (run_of(), actor(running={"fetch"}), False),
    "not while it waits": (waiting_for(TIMER), actor(), False),
    "not while it is paused": (run_of(paused=True), actor(), False),
    "not before its restart": (run_of(crash=Failure("Error", "")), actor(), False),
    "not until an unknown write is settled": (run_of(op(PAY, "unknown")), actor(), False),
    "nor an idempotent one whose tool is known": (
        run_of(op(UPSERT, "unknown")),
        actor(equipped={"upsert": False}),
        False,
    ),
    "but if only the step can make that call again": (run_of(op(UPSERT, "unknown")), actor(), True),
    "to try today's code on a run that lacked it": (run_of(hold=NO_CODE), actor(), True),
    "but only once": (run_of(hold=NO_CODE), actor(refitted=True), False),
    "and not on one parked for another reason": (run_of(hold=reason("diverged")), actor(), False),
}


@pytest.mark.parametrize(("run", "live", "expected"), **table(ENTRIES))
def test_whether_the_step_is_entered(run, live, expected):
    assert timing.may_enter(run, live) is expected


PAID = op(PAY, "succeeded")
PATIENCE = {
    "no limit for a step that runs its own code": (run_of(), entry_of(), {}, None),
    "or whose call is running": (run_of(op(FETCH, "started")), entry_of(FETCH), {}, None),
    "none for one that only waits": (run_of(TIMER), entry_of(SLEEP), {}, 0),
    "a moment to ask for an earlier entry's wait": (
        run_of(TIMER, op(PAY, request=UNDECIDED)),
        entry_of(SLEEP),
        {},
        CATCH_UP_SECONDS,
    ),
    "longer to ask for an earlier write": (
        run_of(TIMER, PAID),
        entry_of(SLEEP, owed={"pay"}),
        {},
        DIVERGENCE_SECONDS,
    ),
    "but not during shutdown": (run_of(TIMER, PAID), entry_of(SLEEP, owed={"pay"}), {"stopping": True}, 0),
    "a paused step has a while to finish": (run_of(paused=True), entry_of(), {}, DIVERGENCE_SECONDS),
    "unless it asks for something": (run_of(paused=True), entry_of(FETCH), {}, 0),
    "at shutdown a step has a moment to finish": (run_of(), entry_of(), {"stopping": True}, CATCH_UP_SECONDS),
}


@pytest.mark.parametrize(("run", "entry", "fields", "seconds"), **table(PATIENCE))
def test_how_long_a_step_may_do_nothing(run, entry, fields, seconds):
    assert timing.patience(run, actor(entry=entry, **fields), entry, NOW) == seconds


REVIVALS = {
    "both go on if nothing else is running": (set(), [FETCH, PAY]),
    "the write waits for a call that may win the race again": ({"rival"}, [FETCH]),
}


@pytest.mark.parametrize(("running", "expected"), **table(REVIVALS))
def test_a_dropped_read_and_write_that_are_asked_for_again(running, expected):
    run, entry = run_of(dropped=["fetch", "pay"]), entry_of(FETCH, PAY)
    assert timing.revivable(run, actor(entry=entry, running=running), entry, NOW) == expected


RESTS = {
    "not while it can enter the step": (run_of(), actor(), False),
    "but with no slot, it leaves that to another": (run_of(), actor(admitted=False), True),
    "when the run waits": (waiting_for(TIMER), actor(), True),
    "when it has ended": (run_of(outcome=ended("completed")), actor(), True),
    "not while a paused run's write is running": (run_of(op(PAY, "started"), paused=True), actor(), False),
    "not while a reconcile is near": (run_of(op(PAY, "unknown", check_at=SOON)), actor(), False),
    "when it is distant": (run_of(op(PAY, "unknown", check_at=DISTANT)), actor(), True),
    "when a write needs a person": (
        run_of(op(PAY, "unknown", stuck=reason("reconcile_failed"))),
        actor(),
        True,
    ),
}


@pytest.mark.parametrize(("run", "live", "expected"), **table(RESTS))
def test_whether_the_actor_releases_the_run(run, live, expected):
    assert timing.may_rest(run, live, NOW) is expected


WAKINGS = {
    "at once, if it only lacked a slot": (run_of(), NOW),
    "at its timer": (waiting_for(TIMER), DISTANT),
    "at its timer even if it is paused": (waiting_for(TIMER, paused=True), DISTANT),
    "at its retry": (waiting_for(op(FETCH, due=DISTANT)), DISTANT),
    "when its approval expires": (waiting_for(op(PAY, request=Request("request", SOON))), SOON),
    "at the first of several": (run_of(TIMER, op(intent("go", "receive"), due=SOON), waiting=True), SOON),
    "to reconcile, even if it has ended": (
        run_of(op(PAY, "unknown", check_at=DISTANT), outcome=ended("cancelled")),
        DISTANT,
    ),
    "to repeat an idempotent call": (run_of(op(UPSERT, "unknown", due=DISTANT)), DISTANT),
    "never, for a wait with no deadline": (waiting_for(op(PAY, request=UNDECIDED)), None),
    "never, if it is paused": (run_of(paused=True), None),
    "at once, if a worker has yet to try its code": (run_of(hold=NO_CODE), NOW),
}


@pytest.mark.parametrize(("run", "when"), **table(WAKINGS))
def test_when_a_released_run_wakes_if_no_command_comes(run, when):
    assert timing.wake_at(run, actor(admitted=False), NOW) == when
