"""`(run, event) -> run`, in place. Live runs and recovered ones are built by this same code."""

import bisect
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from perdure.core import events as e
from perdure.core.operations import ABSENT, Operation, Progress, Reason, Request
from perdure.core.state import PLACE, BusinessKey, Outcome, Permit, Rollback, RunState
from perdure_storage.records import Stored, Usage

ONE_STEP = Usage(steps=1)
ONE_CALL = Usage(tool_calls=1)
_DONE = Reason("done", "The run has completed.")

_Rule = TypeVar("_Rule", bound=Callable[[RunState, Any, float], None])
_RULES: dict[type[e.Event], Callable[[RunState, Any, float], None]] = {}
_decode_head = msgspec.json.Decoder(RunState).decode


def apply(run: RunState, event: e.Event, at: float) -> None:
    run.seq += 1
    _RULES[type(event)](run, event, at)


def restore(stored: Stored) -> RunState:
    run = _decode_head(stored.head) if stored.head else RunState(stored.row.id)
    for row in stored.events:
        apply(run, e.decode(row.kind, row.body), row.at)
    if run.seq != stored.row.seq:
        raise ValueError(f"{stored.row.seq - run.seq} of its events are missing")
    return run


def _rule(function: _Rule) -> _Rule:
    """Use the function for its annotated event, and for that event's subclasses unless they get their own."""
    types = [function.__annotations__["event"]]
    for type_ in types:
        _RULES[type_] = function
        types += type_.__subclasses__()
    return function


# The run


@_rule
def _created(run: RunState, event: e.RunCreated, at: float) -> None:
    run.uid, run.agent, run.version, run.step = event.uid, event.agent, event.version, event.step
    run.budget, run.parent, run.queued, run.origin = event.budget, event.parent, event.queued, event.origin
    run.root, run.resuming = event.root, event.origin is not None
    _checkpoint(run, event)


@_rule
def _dequeued(run: RunState, event: e.RunDequeued, at: float) -> None:
    run.queued = False


@_rule
def _started(run: RunState, event: e.RunStarted, at: float) -> None:
    run.started, run.version, run.step = True, event.version, event.step


@_rule
def _migrated(run: RunState, event: e.RunMigrated, at: float) -> None:
    run.version, run.step = event.version, event.step
    run.inherited = [
        msgspec.structs.replace(write, step=write.step and event.renamed.get(write.step, write.step))
        for write in run.inherited
    ]
    _checkpoint(run, event)


@_rule
def _suspended(run: RunState, event: e.RunSuspended, at: float) -> None:
    _close_entry(run)
    if event.awaited:
        run.waiting, run.awaited, run.churn = True, event.awaited, event.churn
        run.fresh_after = event.fresh_after


@_rule
def _woken(run: RunState, event: e.RunWoken, at: float) -> None:
    run.waiting = False


@_rule
def _paused(run: RunState, event: e.RunPaused, at: float) -> None:
    run.paused = True


@_rule
def _resumed(run: RunState, event: e.RunResumed, at: float) -> None:
    run.paused, run.waiting, run.resumed, run.fresh_after = False, False, bool(run.interrupts), 0
    run.resuming = run.resuming or run.started


@_rule
def _parked(run: RunState, event: e.RunParked, at: float) -> None:
    run.hold, run.escaped, run.crash = event.reason, event.escaped, None


@_rule
def _unparked(run: RunState, event: e.RunUnparked, at: float) -> None:
    run.hold = None


@_rule
def _interrupted(run: RunState, event: e.RunInterrupted, at: float) -> None:
    if not run.interrupts:
        _close_entry(run)
    run.interrupts.append(event.payload)
    run.resumed = False


@_rule
def _redriven(run: RunState, event: e.RunRedriven, at: float) -> None:
    _close_entry(run)
    run.hold, run.escaped, run.crashes, run.deaths, run.churn = None, [], 0, 0, 0
    if not run.rollback:
        run.outcome = None
    if event.accept_divergence:
        run.waived = list(run.journal)
        run.inherited = [
            msgspec.structs.replace(write, strict=False, accepted=True)
            for write in run.inherited
            if not write.partial
        ]
        if run.origin:
            run.origin.accepted = True


@_rule
def _recovered(run: RunState, event: e.RunRecovered, at: float) -> None:
    run.deaths, run.resuming, run.fresh_after = event.deaths, run.resuming or run.started, 0


@_rule
def _watched(run: RunState, event: e.RunWatched, at: float) -> None:
    run.watchers.append(event.by)


@_rule
def _inherited(run: RunState, event: e.RunInherited, at: float) -> None:
    assert run.origin
    run.origin.seq, run.origin.unsettled = event.seq, event.unsettled
    run.inherited = [write for write in run.inherited if not write.foreign] + event.writes


@_rule
def _cancelling(run: RunState, event: e.RunCancelling, at: float) -> None:
    _close_entry(run)
    run.cancelling = event.reason


@_rule
def _completed(run: RunState, event: e.RunCompleted, at: float) -> None:
    _end(run, Outcome("completed", _DONE, (run.agent, run.version), event.result))


@_rule
def _failed(run: RunState, event: e.RunFailed, at: float) -> None:
    _end(run, Outcome("failed", event.reason, (run.agent, run.version), error=event.error))
    run.escaped = event.escaped


@_rule
def _cancelled(run: RunState, event: e.RunCancelled, at: float) -> None:
    _end(run, Outcome("cancelled", event.reason, (run.agent, run.version)))


@_rule
def _budget_set(run: RunState, event: e.BudgetSet, at: float) -> None:
    run.budget = event.budget


@_rule
def _crashed(run: RunState, event: e.ActorCrashed, at: float) -> None:
    _close_entry(run)
    run.crash, run.crashes, run.escaped = event.error, run.crashes + 1, event.escaped


@_rule
def _restarted(run: RunState, event: e.ActorRestarted, at: float) -> None:
    run.crash, run.restarts, run.escaped = None, event.restarts, []


def _close_entry(run: RunState) -> None:
    run.fence, run.resuming, run.waiting, run.fresh_after = run.seq, True, False, 0


def _end(run: RunState, outcome: Outcome) -> None:
    run.outcome, run.fence, run.watchers, run.deaths = outcome, run.seq, [], 0
    run.hold = run.cancelling = run.crash = run.rollback = run.parent = None
    run.waiting = run.paused = run.queued = False


def _checkpoint(run: RunState, event: e.Checkpoint) -> None:
    run.checkpoint, run.base = run.seq, event.base or run.seq
    run.logs.update(event.logs)


# Visits


@_rule
def _step_completed(run: RunState, event: e.StepCompleted, at: float) -> None:
    run.usage += ONE_STEP
    if run.inherited:
        run.inherited = [write for write in run.inherited if write.step != event.step]
    _end_visit(run, event)


@_rule
def _step_abandoned(run: RunState, event: e.StepAbandoned, at: float) -> None:
    if event.cause == "interrupt":
        del run.interrupts[0]
    _end_visit(run, event)


@_rule
def _rollback_started(run: RunState, event: e.RollbackStarted, at: float) -> None:
    _close_entry(run)
    run.rollback, run.hold, run.resumed = Rollback(event.to), None, False


@_rule
def _rollback_completed(run: RunState, event: e.RollbackCompleted, at: float) -> None:
    run.inherited = [write for write in run.inherited if write.foreign]
    run.rollback, run.escaped, run.version, run.started = None, [], event.version, bool(event.version)
    _end_visit(run, event)
    run.step = event.next or ""
    if origin := run.origin:  # A fork gives the writes that it reused back to its original.
        back = {write.source for write in event.carried}.intersection(origin.reused)
        origin.reused = [source for source in origin.reused if source not in back]
        run.inherited = [
            msgspec.structs.replace(write, foreign=True) if write.source in back else write
            for write in run.inherited
        ]


def _end_visit(run: RunState, event: e.VisitEnd) -> None:
    if run.journal:
        consumed = set(event.consumed)
        for op in run.journal.values():
            if op.id in consumed:
                for _, seq in op.signals:
                    run.wants_reply.pop(seq, None)
            elif op.signals:
                _release(run, op)
            if (group := run.broods.get(op.id)) and group.ended == group.count:
                del run.broods[op.id]
        run.journal, run.open, run.awaited, run.waived = {}, {}, [], []
        run.last_write = run.churn = run.fresh_after = 0
    if run.dropped:
        run.dropped = []
    if run.keys:
        run.keys = {id_: key for id_, key in run.keys.items() if key.state != "done"}
    run.inherited += event.carried
    run.step = event.next or run.step
    run.visit += 1
    run.fence, run.resuming, run.crashes, run.deaths = run.seq, False, 0, 0
    _checkpoint(run, event)


# Signals and children


@_rule
def _signal_received(run: RunState, event: e.SignalReceived, at: float) -> None:
    run.signals.setdefault(event.name, []).append(run.seq)
    if event.wants_reply and event.message_id:
        run.wants_reply[run.seq] = event.message_id


@_rule
def _signal_conflicted(run: RunState, event: e.SignalConflicted, at: float) -> None:
    """The event is kept in the history, and changes nothing."""


@_rule
def _signal_replied(run: RunState, event: e.SignalReplied, at: float) -> None:
    run.unanswered = [waiting for waiting in run.unanswered if waiting[0] != event.signal]


@_rule
def _child_ended(run: RunState, event: e.ChildEnded, at: float) -> None:
    group = run.broods[event.spawn]
    group.ended += 1
    group.released = min(group.released + 1, group.count)
    if event.status != "completed":
        group.failed = group.failed or event.run_id
    if group.ended == group.count and event.spawn not in run.journal:
        del run.broods[event.spawn]


def _reserve(run: RunState, op: Operation, signals: list[tuple[str, int]]) -> None:
    op.signals = signals
    for name in {name for name, _ in signals}:
        del run.signals[name][: sum(taken == name for taken, _ in signals)]
        if not run.signals[name]:
            del run.signals[name]
    asking = [(seq, run.wants_reply[seq]) for _, seq in signals if seq in run.wants_reply]
    run.unanswered = asking + run.unanswered


def _release(run: RunState, op: Operation) -> None:
    for name, seq in op.signals:
        bisect.insort(run.signals.setdefault(name, []), seq)
    released = {seq for _, seq in op.signals}
    run.unanswered = [waiting for waiting in run.unanswered if waiting[0] not in released]


# Operations


@_rule
def _opened(run: RunState, event: e.Opened, at: float) -> None:
    run.journal[event.id] = Operation(event.intent, run.seq, run.seq, due=event.due)
    run.open[event.id] = None


@_rule
def _amended(run: RunState, event: e.Amended, at: float) -> None:
    op = run.journal[event.id]
    op.intent = msgspec.structs.replace(op.intent, arguments=event.arguments)


@_rule
def _recorded(run: RunState, event: e.Recorded, at: float) -> None:
    op = run.journal[event.id] = Operation(event.intent, run.seq, run.seq, source=event.source)
    _succeed(run, op, event, at)
    _note_write(run, op)
    if isinstance(event, e.Spawned):
        run.broods[op.id] = msgspec.structs.replace(event.brood, spawned=run.seq)
    if event.source:
        write = next(write for write in run.inherited if write.source == event.source)
        run.inherited.remove(write)
        if write.foreign and run.origin:
            run.origin.reused.append(write.source)


@_rule
def _requested(run: RunState, event: e.Requested, at: float) -> None:
    run.journal[event.id].request = Request(event.request, event.expires_at)


@_rule
def _decided(run: RunState, event: e.Decided, at: float) -> None:
    op = run.journal[event.id]
    assert op.request
    op.request, run.waiting = Request(op.request.id, op.request.expires_at, event.decision), False
    run.fresh_after = 0


@_rule
def _attempt_started(run: RunState, event: e.Started, at: float) -> None:
    op = _move(run, event, "started")
    if not op.attempts and not op.intent.undoes:
        run.usage += ONE_CALL
    _note_write(run, op)
    op.attempts, op.started_at, op.ended_at, op.due = event.attempt, at, None, None


@_rule
def _streamed(run: RunState, event: e.Streamed, at: float) -> None:
    op = run.journal[event.id]
    op.streamed = True
    op.output = [*op.output, *event.chunks]  # A new list, since a turn may keep the old one.


@_rule
def _superseded(run: RunState, event: e.Superseded, at: float) -> None:
    op = run.journal[event.id]
    op.streamed, op.output = False, ()


@_rule
def _noted(run: RunState, event: e.Noted, at: float) -> None:
    if event.charge:
        run.usage += event.charge
    if op := run.journal.get(event.id):
        op.external_id = event.external_id or op.external_id
        op.versions = op.versions | event.versions


@_rule
def _succeeded(run: RunState, event: e.Succeeded, at: float) -> None:
    op = _move(run, event, "succeeded")
    if event.signals:
        _reserve(run, op, event.signals)
    if type(event) is e.Deduplicated:
        op.source = event.source
        _note_write(run, op)
    _succeed(run, op, event, at)
    if undone := run.journal.get(op.intent.undoes or ""):
        undone.status = "compensated"


@_rule
def _operation_failed(run: RunState, event: e.Failed, at: float) -> None:
    op = _move(run, event, "failed")
    op.error, op.ended_at, op.doubt = event.error, at, False


@_rule
def _deferred(run: RunState, event: e.Deferred, at: float) -> None:
    op = _move(run, event, "pending")
    op.error, op.due, op.doubt, op.ended_at = event.error or op.error, event.due, False, at
    op.excused, op.clock = op.excused + event.excused, event.clock


@_rule
def _unknown(run: RunState, event: e.Unknown, at: float) -> None:
    op = _move(run, event, "unknown")
    op.error, op.due, op.doubt, op.overdue, op.ended_at = event.error, event.due, True, event.overdue, at
    op.check_at, op.believe_at, op.failed_checks, op.clock = 0.0, event.believe_at, 0, event.clock
    op.excused, op.settled_again = min(op.excused + event.excused, op.attempts), False


@_rule
def _checked(run: RunState, event: e.Checked, at: float) -> None:
    op = run.journal[event.id]
    op.check_at = event.check_at
    op.failed_checks += event.error is not None


@_rule
def _rescheduled(run: RunState, event: e.Rescheduled, at: float) -> None:
    op = run.journal[event.id]
    times = op.due, op.check_at, op.believe_at
    op.due, op.check_at, op.believe_at = (when and when + event.seconds for when in times)
    op.clock, op.settled_again = event.clock, op.settled_again or event.settling_again


@_rule
def _stuck(run: RunState, event: e.Stuck, at: float) -> None:
    run.journal[event.id].stuck = event.reason


@_rule
def _reopened(run: RunState, event: e.Reopened, at: float) -> None:
    op = _move(run, event, "unknown" if event.doubt else "pending")
    op.excused, op.doubt, op.due, op.check_at, op.failed_checks = op.attempts, event.doubt, None, 0.0, 0
    op.result = ABSENT


@_rule
def _dropped(run: RunState, event: e.Dropped, at: float) -> None:
    run.dropped.append(event.id)


@_rule
def _revived(run: RunState, event: e.Revived, at: float) -> None:
    run.dropped.remove(event.id)


@_rule
def _withdrawn(run: RunState, event: e.Withdrawn, at: float) -> None:
    op = run.journal.pop(event.id)
    run.open.pop(op.id, None)
    if op.signals:
        _release(run, op)


@_rule
def _rekeyed(run: RunState, event: e.Rekeyed, at: float) -> None:
    run.journal[event.id].edited_key = event.hash, event.digest


def _move(run: RunState, event: e.OperationEvent, status: Progress) -> Operation:
    op = run.journal[event.id]
    op.status, op.changed, op.stuck, op.overdue, run.waiting = status, run.seq, None, False, False
    if run.fresh_after and op.intent.kind != "effect" and op.id in run.awaited:
        run.fresh_after = 0
    if op.final:
        run.open.pop(op.id, None)
    else:
        run.open[op.id] = None
    return op


def _note_write(run: RunState, op: Operation) -> None:
    if op.intent.effect != "read" and op.intent.scope == "step":
        run.last_write = run.seq


def _succeed(run: RunState, op: Operation, event: e.Succeeded | e.Recorded, at: float) -> None:
    op.status, op.result, op.error, op.ended_at = "succeeded", event.result, event.error, at
    op.doubt, op.output = False, ()
    # Reads and values can differ on every entry, so they would let a crashing step count as progress.
    if op.intent.effect != "read" or op.intent.kind not in ("effect", "value", "receive") or op.signals:
        run.crashes = run.deaths = 0


# What the whole database shares


@_rule
def _permit_asked(run: RunState, event: e.PermitAsked, at: float) -> None:
    run.permits[event.purpose] = Permit(event.limit)


@_rule
def _permit_granted(run: RunState, event: e.PermitGranted, at: float) -> None:
    # A run joins its queue as it is created, so it may be granted a place that it has not asked for.
    run.permits.setdefault(event.purpose, Permit("")).granted = True
    run.waiting &= event.purpose == PLACE


@_rule
def _permit_revoked(run: RunState, event: e.PermitRevoked, at: float) -> None:
    (permit := run.permits[event.purpose]).granted = False
    if not permit.limit:  # It has not asked yet, and learns the queue's name when it does.
        del run.permits[event.purpose]


@_rule
def _permit_used(run: RunState, event: e.PermitUsed, at: float) -> None:
    run.permits[event.purpose].attempt = event.attempt


@_rule
def _permit_released(run: RunState, event: e.PermitReleased, at: float) -> None:
    run.waiting &= event.purpose not in run.awaited or not run.waits_for_limit(event.purpose)  # It asks anew.
    del run.permits[event.purpose]


@_rule
def _key_changed(run: RunState, event: e.KeyChanged, at: float) -> None:
    run.waiting &= not run.waits_for_key(event.id)
    if event.state is None:
        del run.keys[event.id]
    else:
        settled = run.journal[event.id].changed if event.state == "done" else 0
        run.keys[event.id] = BusinessKey(event.hash, event.state, settled)
