"""How an entry closes, how a visit ends, and how a run ends."""

import msgspec

from perdure.core import budget, matcher, waits
from perdure.core import events as e
from perdure.core.calls import unsettled
from perdure.core.fold import ONE_STEP
from perdure.core.live import Entry, Incompatible, Live, Moved, Raised
from perdure.core.messages import Ended
from perdure.core.operations import ABSENT, Failure, Inherited, Reason
from perdure.core.outputs import CancelFamily, Outputs, Send
from perdure.core.state import RunState
from perdure.core.status import held
from perdure.core.steers import STEER
from perdure.core.timing import in_flight, is_wait, reads_in_line, stale

MAX_CHURN = 3


def conclude(run: RunState, live: Live, entry: Entry, now: float) -> Outputs:
    """The step's code has finished. The visit ends once every write has a known outcome."""
    ending = entry.ending
    if type(ending) is Incompatible:
        yield e.RunParked(ending.reason)
    elif live.running or (run.open and in_flight(run, live, now)):
        return
    elif type(ending) is Raised:
        if ending.reason:
            yield from fail(run, ending.reason, ending.error, ending.escaped)
        else:
            yield e.ActorCrashed(ending.error, ending.escaped)
    elif type(ending) is Moved:
        completed = isinstance(ending.checkpoint, e.StepCompleted)
        why = matcher.divergence(run, entry) if entry.owed or run.open else None
        if why := why or (budget.refusal(run, live, ONE_STEP, None) if completed else None):
            yield e.RunParked(why)
        if why or (run.open and any(op.status == "unknown" for op in run.unfinished())):
            yield from _strand(run, live)
        elif ending.gives_way and ending.result and STEER in run.signals:
            yield e.RunSuspended()  # The next entry finds the steer.
        else:
            yield from _end_visit(run, ending)


def suspend(run: RunState, live: Live, entry: Entry, now: float) -> Outputs:
    """Close the entry of a step that is blocked, and record what it waits for."""
    if live.halted or held(run) or not entry.asks:
        yield e.RunSuspended()
        return
    early = reads_in_line(run, entry)
    if not early and (why := matcher.divergence(run, entry)):
        if not live.stopping:
            yield e.RunParked(why)
        yield e.RunSuspended()
        return
    dropped = [] if early else stale(run, entry)
    for op in dropped:
        yield from waits.withdraw(op)
    yield from waits.settle(run, now)
    asked = [run.journal.get(id_) for id_ in entry.asks]
    if any(op and op.final for op in asked):
        return  # A released signal has reached the step.
    awaited = [op for op in asked if op and is_wait(run, op, now)]
    if len(awaited) < len(asked):
        yield e.RunSuspended()
        return
    # A step that swaps its wait for a new one on each entry, as by sleeping for a random time, would never
    # finish. Count such entries in a row, and park the run after a few.
    before = {(op.intent.kind, op.intent.name) for op in dropped if op.id in run.awaited}
    new = [op.intent for op in awaited if op.opened > entry.since and op.intent.kind != "receive"]
    replaced = [intent for intent in new if (intent.kind, intent.name) in before or intent.id in run.awaited]
    unclaimed = [op for op in stale(run, entry) if op.final] if early else []
    in_line = any(run.waits_for_limit(op.id) for op in awaited)
    fresh_after = (run.fresh_after or entry.since) if in_line else 0
    yield e.RunSuspended([op.id for op in awaited + unclaimed], run.churn + 1 if replaced else 0, fresh_after)
    if run.churn > MAX_CHURN:
        message = (
            f"Step {run.step!r} waits for something different each time it is re-entered, now {replaced[0]}."
            " Take changing values from ctx.now(), ctx.uuid() or a tool, then redrive."
        )
        yield e.RunParked(Reason("unstable_wait", message))


def fail(run: RunState, reason: Reason, error: Failure | None, escaped: list[str]) -> Outputs:
    if run.rollback:
        message = f"The rollback has stopped: {reason.message.rstrip('.')}. Redrive to try again."
        yield e.RunParked(Reason("rollback_failed", message), escaped)
        yield e.RunSuspended()
    else:
        yield from end(run, e.RunFailed(reason, error, escaped))


def end(run: RunState, event: e.RunEnd) -> Outputs:
    """End the run, stop its attached children, and tell whoever waits for it."""
    if run.open:
        yield from waits.withdraw_pending(run)
    parent, watchers = run.parent, run.watchers
    event.unreceived = sum(map(len, run.signals.values()))
    yield event
    assert run.outcome
    if parent:
        brief = msgspec.structs.replace(run.outcome, result=ABSENT, error=None)
        yield Send(parent[0], Ended(run.id, brief, spawn=parent[1]))
    for watcher in watchers:
        yield Send(watcher, Ended(run.id, run.outcome))
    if any(group.attached and group.ended < group.count for group in run.broods.values()):
        yield CancelFamily([run.id])


def _strand(run: RunState, live: Live) -> Outputs:
    """Close the entry without ending the visit."""
    unknown = [op for op in run.unfinished() if op.status == "unknown" and op.id not in live.equipped]
    for op in unknown if not held(run) and not live.stopping else ():
        if op.intent.effect == "idempotent" and not op.exhausted:  # Only the step could run it again.
            code, why = "tool_missing", "its step no longer asks for it, and its tool cannot be found"
            if op.intent.step_only:
                code, why = "unknown_outcome", "its step has not asked for it again"
            yield e.Stuck(op.id, op.intent.name, unsettled(op, code, why))
    yield e.RunSuspended()


def _end_visit(run: RunState, moved: Moved) -> Outputs:
    """The one way out of a visit, which settles its requests, children, writes and signals."""
    checkpoint = moved.checkpoint
    if run.open:
        yield from waits.withdraw_pending(run)
    if type(checkpoint) is e.StepAbandoned:
        for id_ in run.journal:
            if (group := run.broods.get(id_)) and group.attached and run.journal[id_].intent.scope == "step":
                yield from waits.cancel_children(
                    group, Reason("abandoned", "The visit that spawned it was abandoned.")
                )
        # The next visit must repeat these writes exactly, unless `on_interrupt` has redirected the run.
        checkpoint.carried = _carried(run, strict=checkpoint.cause == "replan" or moved.pause)
    elif moved.failure:
        unused = [write for write in run.inherited if write.step == run.step]
        checkpoint.carried = unused + _carried(run, strict=True)  # So that a redrive repeats none.
    if moved.partial_spawns:
        others = [write for write in checkpoint.carried if write.source not in moved.partial_spawns]
        spawns = [op for op in run.journal.values() if op.id in moved.partial_spawns]
        checkpoint.carried = others + [Inherited.of(op, partial=True) for op in spawns]
    if not checkpoint.draft:
        checkpoint.base = run.base
    yield checkpoint
    if moved.result:
        yield from end(run, e.RunCompleted(moved.result))
    elif moved.failure:
        yield from end(run, e.RunFailed(moved.failure))
    elif moved.pause and not (run.outcome or run.paused or run.resumed):
        yield e.RunPaused()


def _carried(run: RunState, *, strict: bool) -> list[Inherited]:
    """The confirmed writes that the step's next visit must not make again."""
    partial = {id_ for id_, group in run.broods.items() if group.cut_short}
    return [
        Inherited.of(op, step=run.step, strict=strict, partial=op.id in partial)
        for op in run.journal.values()
        if op.status == "succeeded" and op.possibly_applied and op.intent.scope == "step"
    ]
