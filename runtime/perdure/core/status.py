"""Status is never stored as a fact of its own: it follows from the outcome, the holds and the open waits."""

from enum import StrEnum

from perdure.core.operations import Operation, Reason
from perdure.core.state import PLACE, RunState
from perdure_storage.records import StatusRow

CODE_REASONS = frozenset(
    {
        "version_mismatch",
        "state_mismatch",
        "step_missing",
        "tool_missing",
        "tool_mismatch",
        "tool_ambiguous",
        "unknown_outcome",
    }
)
"""The reasons for parking that a deploy could remove. Each runtime that starts tries such runs again."""


class Status(StrEnum):
    """Where a run stands. A snapshot's `reason` says why."""

    CREATED = "created"
    """It is stored, and has not started yet."""
    RUNNING = "running"
    """A worker is executing it, or will as soon as one can."""
    WAITING_FOR_HUMAN = "waiting_for_human"
    """It waits for an approval or an answer."""
    WAITING_FOR_EXTERNAL_EVENT = "waiting_for_external_event"
    """It waits for a signal, a time, another run, a retry or its turn at a limit."""
    PAUSED = "paused"
    """It does nothing until `resume()`."""
    NEEDS_ATTENTION = "needs_attention"
    """It is parked, since it cannot safely go on by itself. `explain()` says what to do."""
    COMPLETED = "completed"
    """It has ended with a result."""
    FAILED = "failed"
    """It has ended with an error. `redrive()` takes it up again."""
    CANCELLED = "cancelled"
    """It was stopped by `cancel()`, or along with its parent or a sibling."""

    @property
    def ended(self) -> bool:
        """Whether it is completed, failed or cancelled."""
        return self in (Status.COMPLETED, Status.FAILED, Status.CANCELLED)


_RUNNING = Status.RUNNING, None
_PAUSED = Status.PAUSED, Reason("paused", "The run is paused. Resume it to go on.")
_CREATED = Status.CREATED, Reason("queued", "The run is waiting for a worker with room for it.")


def parked(run: RunState) -> Reason | None:
    """Why the run needs a person's attention, if it does."""
    if run.hold or not run.open:
        return run.hold
    for id_ in run.open:  # A plain loop, since every turn comes here several times.
        if stuck := run.journal[id_].stuck:
            return stuck
    return None


def held(run: RunState) -> bool:
    """Whether nothing may start, because the run has ended, or is paused, parked or being cancelled."""
    stopped = (run.outcome or run.paused) and not run.rollback
    return bool(stopped or run.cancelling or run.hold or (run.open and parked(run)))


def status(run: RunState) -> tuple[Status, Reason | None]:
    if run.cancelling:
        return _RUNNING
    if run.outcome and not run.rollback:
        return Status(run.outcome.status), run.outcome.reason
    if reason := parked(run):
        return Status.NEEDS_ATTENTION, reason
    if run.paused and not run.rollback:
        return _PAUSED
    if run.permits and run.waits_for_limit(PLACE):
        why = Reason("limit", f"Waiting for a place in the queue {run.permits[PLACE].limit}.")
        return Status.WAITING_FOR_EXTERNAL_EVENT if run.started else Status.CREATED, why
    if run.waiting:
        awaited = set(run.awaited)
        waits = [op for op in run.unfinished() if op.id in awaited]
        if asked := next((op for op in waits if op.undecided), None):
            return Status.WAITING_FOR_HUMAN, _waiting_for(run, asked)
        return Status.WAITING_FOR_EXTERNAL_EVENT, _waiting_for(run, waits[0])
    return _RUNNING if run.started or run.rollback else _CREATED


def redrivable(run: RunState) -> bool:
    """Whether it has failed, is parked, or was cancelled only for another run's sake."""
    now, why = status(run)
    collateral = why is not None and why.code in ("parent_ended", "sibling_failed")
    return collateral or now in (Status.FAILED, Status.NEEDS_ATTENTION)


def status_row(run: RunState) -> StatusRow:
    """The run's status as it is copied to its row, so that listing runs reads no events."""
    now, reason = status(run)
    code, message = (reason.code, reason.message) if reason else (None, None)
    return StatusRow(now, code, message, run.version, run.deaths, run.ended, run.budget, _in_doubt(run))


def _in_doubt(run: RunState) -> bool:
    for id_ in run.open:  # noqa: SIM110 - a plain loop, since every turn comes here.
        if (op := run.journal[id_]).status == "unknown" and op.possibly_applied:
            return True
    return False


def _waiting_for(run: RunState, op: Operation) -> Reason:
    name = op.intent.name
    match op.intent.kind:
        case "effect" if op.undecided:
            return Reason("approval", f"Waiting for a person to approve {name}.")
        case "effect" if run.waits_for_limit(op.id):
            return Reason("limit", f"Waiting for the limit {run.permits[op.id].limit} to let {name} through.")
        case "effect" if run.waits_for_key(op.id):
            return Reason("once", f"Waiting for another call of {name}, with the same key, to be settled.")
        case "effect":
            return Reason("retry", f"Waiting to try {name} again.")
        case "question":
            return Reason("question", "Waiting for a person to answer a question.")
        case "receive":
            return Reason("signal", f"Waiting for the signal {' or '.join(op.intent.accepts)}.")
        case "timer":
            return Reason("timer", "Waiting for a timer.")
        case "join":
            return Reason("child", f"Waiting for the run {name}.")
        case _:
            return Reason("child", "Waiting for child runs.")
