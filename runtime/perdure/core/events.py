"""Every change to a run. These classes are the storage format: add to them, but never rename."""

from typing import ClassVar, Literal

import msgspec
from msgspec import Raw, Struct

from perdure.core.operations import ABSENT, ClockMark, Decision, Failure, Inherited, Intent, Reason
from perdure.core.state import ChildGroup, KeyState, Origin
from perdure_storage.records import Allowance, Usage


class Event(Struct, omit_defaults=True, gc=False):
    kind: ClassVar[str]
    guarded: ClassVar[bool] = False
    """Whether its commit is rejected if an unread command, such as a cancel, has arrived."""


class Checkpoint(Event, kw_only=True):
    """The draft is stored whole, or as a delta on the checkpoint before, back to `base`."""

    draft: Raw = ABSENT
    delta: Raw = ABSENT
    base: int = 0
    logs: dict[str, int] = {}
    """The new lengths of the logs that grew."""


# The run


class RunCreated(Checkpoint):
    kind = "run.created"
    uid: str
    agent: str
    version: int = 0
    step: str = ""
    """No version and no step: started by name, for a worker to fill in."""
    budget: Allowance | None = None
    parent: tuple[str, str] | None = None
    root: str | None = None
    """The `uid` of its topmost ancestor."""
    queued: bool = False
    origin: Origin | None = None
    by: str | None = None


class RunDequeued(Event):
    kind = "run.dequeued"


class RunStarted(Event):
    kind = "run.started"
    version: int
    step: str
    versions: dict[str, str] = {}


class RunMigrated(Checkpoint):
    kind = "run.migrated"
    version: int
    step: str
    renamed: dict[str, str] = {}
    versions: dict[str, str] = {}


class RunSuspended(Event):
    kind = "run.suspended"
    awaited: list[str] = []
    """The waits that block the step. If empty, the step is entered again as soon as the run may go on."""
    churn: int = 0
    fresh_after: int = 0


class RunWoken(Event):
    kind = "run.woken"


class RunPaused(Event):
    kind = "run.paused"
    by: str | None = None


class RunResumed(Event):
    kind = "run.resumed"
    by: str | None = None


class RunParked(Event):
    kind = "run.parked"
    reason: Reason
    escaped: list[str] = []


class RunUnparked(Event):
    kind = "run.unparked"


class RunInterrupted(Event):
    kind = "run.interrupted"
    payload: Raw
    by: str | None = None


class RunRedriven(Event):
    kind = "run.redriven"
    accept_divergence: bool = False
    by: str | None = None


class RunRecovered(Event):
    """Its owner died."""

    kind = "run.recovered"
    deaths: int


class RunWatched(Event):
    kind = "run.watched"
    by: str


class RunInherited(Event):
    kind = "run.inherited"
    writes: list[Inherited]
    seq: int
    unsettled: bool


class RunCancelling(Event):
    kind = "run.cancelling"
    reason: Reason
    by: str | None = None


class RunEnd(Event, kw_only=True):
    guarded = True
    unreceived: int = 0
    """How many signals the run had not received when it ended."""


class RunCompleted(RunEnd):
    kind = "run.completed"
    result: Raw = ABSENT


class RunFailed(RunEnd):
    kind = "run.failed"
    reason: Reason
    error: Failure | None = None
    escaped: list[str] = []


class RunCancelled(RunEnd):
    kind = "run.cancelled"
    reason: Reason


class BudgetSet(Event):
    kind = "budget.set"
    budget: Allowance | None = None
    by: str | None = None


class ActorCrashed(Event):
    kind = "actor.crashed"
    error: Failure
    escaped: list[str] = []


class ActorRestarted(Event):
    kind = "actor.restarted"
    restarts: int


# Visits


class VisitEnd(Checkpoint):
    step: str
    next: str | None = None
    consumed: list[str] = []
    """The receives whose signals the step has used. Signals that other receives took are put back."""
    carried: list[Inherited] = []


class StepCompleted(VisitEnd):
    kind = "step.completed"


class StepAbandoned(VisitEnd):
    kind = "step.abandoned"
    cause: Literal["replan", "interrupt"] | None = None


class RollbackStarted(Event):
    kind = "rollback.started"
    to: int
    by: str | None = None


class RollbackCompleted(VisitEnd):
    kind = "rollback.completed"
    to: int = 0
    version: int = 0


# Signals and children


class SignalReceived(Event):
    kind = "signal.received"
    name: str
    payload: Raw
    sent: float
    message_id: str | None = None
    wants_reply: bool = False
    by: str | None = None


class SignalReplied(Event):
    kind = "signal.replied"
    signal: int
    message_id: str | None = None
    value: Raw = ABSENT
    error: str | None = None


class SignalRejected(SignalReplied):
    kind = "signal.rejected"


class SignalConflicted(Event):
    """A signal was dropped as a duplicate of an earlier one's message id, though its content differs."""

    kind = "signal.conflicted"
    name: str
    message_id: str
    by: str | None = None


class ChildEnded(Event):
    kind = "child.ended"
    spawn: str
    run_id: str
    status: str


# Operations. A kind that starts with a dot follows the operation's own, as in `effect.started`.


class OperationEvent(Event):
    id: str
    name: str


class Opened(OperationEvent):
    kind = ".opened"
    intent: Intent
    due: float | None = None


class Recorded(OperationEvent):
    """Opened and succeeded at once."""

    kind = ".recorded"
    intent: Intent
    result: Raw = ABSENT
    error: Failure | None = None
    source: str | None = None


class Reused(Recorded):
    kind = ".reused"


class Emitted(Recorded):
    """A chunk that the step itself has streamed."""

    kind = "step.emitted"


class Spawned(Recorded, kw_only=True):
    kind = "child.spawned"
    guarded = True
    brood: ChildGroup


class Requested(OperationEvent):
    kind = "request.opened"
    request: str
    expires_at: float | None = None
    schema: Raw = ABSENT
    approvers: str | None = None


class Decided(OperationEvent):
    kind = "request.closed"
    guarded = True
    request: str
    decision: Decision


class Started(OperationEvent):
    kind = ".started"
    guarded = True
    attempt: int


class Streamed(OperationEvent):
    kind = ".streamed"
    attempt: int
    chunks: list[Raw]
    label: str | None = None


class Amended(OperationEvent):
    """The same arguments, with the zones and unset fields that the first release did not store."""

    kind = ".amended"
    arguments: Raw


class Superseded(OperationEvent):
    kind = ".superseded"
    attempt: int


class Noted(OperationEvent):
    kind = ".noted"
    charge: Usage | None = None
    external_id: str | None = None
    versions: dict[str, Raw] = {}


class Succeeded(OperationEvent):
    kind = ".succeeded"
    result: Raw = ABSENT
    error: Failure | None = None
    signals: list[tuple[str, int]] = []


class Reconciled(Succeeded):
    kind = ".reconciled"


class Resolved(Succeeded):
    kind = ".resolved"
    by: str | None = None


class Deduplicated(Succeeded, kw_only=True):
    """Another call has made the write for its business key, and it gets that one's result."""

    kind = ".deduplicated"
    source: str


class Rekeyed(OperationEvent):
    """The business key, and the digest, of the arguments as an approver has edited them."""

    kind = ".rekeyed"
    hash: str
    digest: str


class Failed(OperationEvent):
    kind = ".failed"
    guarded = True
    error: Failure


class Deferred(OperationEvent):
    """The attempt is known to have changed nothing, and another may follow."""

    kind = ".deferred"
    error: Failure | None = None
    due: float | None = None
    excused: bool = False
    clock: ClockMark | None = None


class Unknown(OperationEvent):
    kind = ".unknown"
    error: Failure
    due: float | None = None
    believe_at: float | None = None
    excused: bool = False
    overdue: bool = False
    clock: ClockMark | None = None


class Checked(OperationEvent):
    """A reconcile settled nothing."""

    kind = ".checked"
    check_at: float
    error: Failure | None = None


class Rescheduled(OperationEvent):
    """Moves a call's retry and reconcile times by `seconds`.

    The system clock has jumped since they were set, or they were set by a clock that we cannot trust.
    """

    kind = ".rescheduled"
    seconds: float
    clock: ClockMark | None = None
    settling_again: bool = False


class Stuck(OperationEvent):
    kind = ".stuck"
    reason: Reason


class Reopened(OperationEvent):
    """The call gets a new set of attempts. With `doubt`, its outcome stays unknown."""

    kind = ".reopened"
    doubt: bool = False
    by: str | None = None


class Dropped(OperationEvent):
    """The step cancelled its wait for the operation, as it does for the loser of a race.

    A re-entered step that asks for it gets no answer at first, so that the race has the same winner.
    """

    kind = "operation.dropped"


class Revived(OperationEvent):
    """A dropped operation may go on, because the re-entered step cannot get further without it."""

    kind = "operation.revived"


class Withdrawn(OperationEvent):
    kind = ".withdrawn"


# What the whole database shares. A permit's `purpose` is a call's id, or "" for the run's place in a queue.


class PermitAsked(Event):
    kind = "permit.asked"
    purpose: str
    limit: str


class PermitGranted(Event):
    kind = "permit.granted"
    purpose: str


class PermitRevoked(Event):
    """It was granted while no worker had the run's agent. The run keeps its place in line."""

    kind = "permit.revoked"
    purpose: str


class PermitUsed(Event):
    kind = "permit.used"
    guarded = True
    purpose: str
    attempt: int = 0


class PermitReleased(Event):
    kind = "permit.released"
    guarded = True
    purpose: str


class KeyChanged(Event):
    """With no `state`, the call has no more to do with its business key."""

    kind = "key.changed"
    guarded = True
    id: str
    hash: str
    state: KeyState | None = None


def _concrete(base: type[Event]) -> list[type[Event]]:
    found = [type_ for subclass in base.__subclasses__() for type_ in _concrete(subclass)]
    return [base, *found] if "kind" in vars(base) else found


_TYPES = {type_.kind: type_ for type_ in _concrete(Event)}
CHECKPOINT_KINDS = tuple(type_.kind for type_ in _concrete(Checkpoint))

encode = msgspec.json.Encoder().encode


def decode(kind: str, body: bytes) -> Event:
    event: Event = msgspec.json.decode(body, type=_TYPES.get(kind) or _TYPES[kind[kind.index(".") :]])
    return event
