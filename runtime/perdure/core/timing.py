"""When to enter the step, how long to wait for it, when to wake, and when to let the run go."""

from perdure.core import budget, calls, matcher, waits
from perdure.core.live import Entry, Live
from perdure.core.operations import Intent, Operation
from perdure.core.state import PLACE, RunState
from perdure.core.status import CODE_REASONS, held

LINGER_SECONDS = 10.0
"""A retry or reconcile due sooner than this is waited for in memory; a later one, on disk."""
DIVERGENCE_SECONDS = 2.0
"""How long a blocked step gets to ask for its earlier writes again, before the run parks as diverged."""
CATCH_UP_SECONDS = 0.25
"""How long a re-entered step gets to ask for its earlier waits again, before they are withdrawn."""
GRANT_SECONDS = 0.05
"""How long a step stays in memory for a permit, so that a limit with room does not cost a re-entry."""
SETTLING_SPINS = 25
"""How many turns of the event loop a step gets to ask for something, before it is taken to be blocked."""


def is_wait(run: RunState, op: Operation, now: float) -> bool:
    """Whether the run can wait for this operation on disk, with no actor."""
    if not op.final and calls.waits_its_turn(run, op):
        return True
    if op.status != "pending":
        return False
    return op.intent.kind != "effect" or op.undecided or (op.due or 0) > now + LINGER_SECONDS


def stale(run: RunState, entry: Entry) -> list[Operation]:
    """The waits that an earlier entry left, and this one has not asked for."""
    ids = dict.fromkeys((*run.awaited, *run.open)) if entry.in_step else ()
    ops = [run.journal[id_] for id_ in ids if id_ not in entry.claimed and id_ in run.journal]
    return [op for op in ops if not op.possibly_applied and op.status != "started"]


def reads_in_line(run: RunState, entry: Entry) -> bool:
    """Whether nothing that the step asks for is held back, and it waits for a limit to let a read through.

    That may be a read that it makes again on its way back to where it was. So it is too early to tell which
    of its earlier writes and waits it has left out.
    """
    if not run.permits or not all(id_ in run.journal for id_ in entry.asks):
        return False
    return any(run.waits_for_limit(id_) and ask.intent.effect == "read" for id_, ask in entry.asks.items())


def to_reconcile(run: RunState, live: Live) -> list[Operation]:
    """The unknown outcomes that only a reconcile can settle."""
    unknown = [op for op in run.unfinished() if op.status == "unknown" and op.id not in live.running]
    return [op for op in unknown if not op.stuck and not calls.repeatable(run, op)]


def attempt_times(run: RunState, live: Live) -> list[float]:
    """When this actor has a tool or a reconcile to run."""
    if live.stopping or not live.admitted:
        return []
    times = [op.check_at or 0 for op in to_reconcile(run, live)]
    if not held(run):
        times += [op.due or 0 for op in run.unfinished() if calls.wanted(run, live, op)]
    return times


def in_flight(run: RunState, live: Live, now: float) -> bool:
    """Whether a call is running, or about to."""
    if live.running or any(op.status == "started" for op in run.unfinished()):
        return True
    return any(when <= now + LINGER_SECONDS for when in attempt_times(run, live))


def revivable(run: RunState, live: Live, entry: Entry, now: float) -> list[Intent]:
    """The dropped operations that the re-entered step asks for, which may go on once it is quiet.

    A write also waits until no call is in flight, since the result of any could make the step drop the write
    again.
    """
    if entry.ending or held(run):
        return []
    asked = [entry.asks[id_].intent for id_ in run.dropped if id_ in entry.asks]
    busy = bool(asked) and in_flight(run, live, now)
    return [intent for intent in asked if intent.effect == "read" or not busy]


def patience(run: RunState, live: Live, entry: Entry, now: float) -> float | None:
    """How many seconds the step may do nothing before it counts as quiet, or blocked. None means no limit."""
    if run.dropped and revivable(run, live, entry, now):
        return 0.0
    if entry.ending or not (entry.asks or live.stopping or held(run)) or in_flight(run, live, now):
        return None
    if not entry.asks:
        return CATCH_UP_SECONDS if live.stopping else DIVERGENCE_SECONDS
    if held(run):
        return 0.0
    if reads_in_line(run, entry):
        return GRANT_SECONDS
    if matcher.divergence(run, entry):
        return 0.0 if live.stopping else DIVERGENCE_SECONDS
    if stale(run, entry):
        return CATCH_UP_SECONDS
    return GRANT_SECONDS if run.permits and any(map(run.waits_for_limit, entry.asks)) else 0.0


def ready(run: RunState) -> bool:
    """Whether the step has something to do."""
    return not (run.waiting or run.queued or run.crash or held(run) or run.waits_for_limit(PLACE))


def refit_due(run: RunState, live: Live) -> bool:
    """Whether the run is parked for want of code, and this process's has not been tried."""
    if live.refitted or run.ended or run.cancelling or run.paused:
        return False
    reasons = [run.hold, *(op.stuck for op in run.unfinished())]
    return any(reason and reason.code in CODE_REASONS for reason in reasons)


def may_enter(run: RunState, live: Live) -> bool:
    """Whether the actor should begin an entry of the step now."""
    if not live.admitted or live.stopping or live.running or live.current(run):
        return False
    if not ready(run):
        return bool(run.hold and run.hold.code in CODE_REASONS and refit_due(run, live) and not run.crash)
    if not run.open:
        return True
    # An idempotent call whose tool is not at hand is left for the step to make again.
    unknown = [op for op in run.unfinished() if op.status in ("unknown", "started")]
    return all(calls.repeatable(run, op) and op.id not in live.equipped for op in unknown)


def may_rest(run: RunState, live: Live, now: float) -> bool:
    """Whether the actor has nothing left to do, and so may release the run."""
    if live.current(run) or may_enter(run, live) or run.crash or run.cancelling:
        return False
    if live.admitted and not live.stopping and refit_due(run, live):
        return False
    return not (live.running or (run.open and in_flight(run, live, now)))


def next_deadline(run: RunState, live: Live) -> float | None:
    """When time alone will next change the run."""
    times = [waits.deadline(run, op) for op in run.unfinished() if op.status == "pending"]
    if run.waiting and not held(run):
        times.append(budget.deadline(run, live))
    return min((when for when in times if when is not None), default=None)


def alarm(run: RunState, live: Live, now: float) -> float | None:
    """When a working actor must take its next turn, if no message comes first."""
    times = [next_deadline(run, live), *(when for when in attempt_times(run, live) if when > now)]
    return min((when for when in times if when is not None), default=None)


def wake_at(run: RunState, live: Live, now: float) -> float | None:
    """When a resting run needs an actor again, if no command comes first."""
    times = [next_deadline(run, live), *(op.check_at for op in to_reconcile(run, live))]
    unknown = [op for op in run.unfinished() if op.status == "unknown"]
    if refit_due(run, live) or (ready(run) and not unknown):
        times.append(now)
    elif ready(run):
        again = [op for op in unknown if calls.repeatable(run, op) and not run.waits_for_limit(op.id)]
        times += [op.due or now for op in again]
    return min((when for when in times if when is not None), default=None)


def waits_for_clock(run: RunState, live: Live, now: float) -> bool:
    """Whether nothing but time keeps the actor from going on, so that a test may skip ahead."""
    ops = [op for op in run.unfinished() if op.intent.kind == "effect"]
    # A reconcile counts as running while it queues for its tool's limit.
    if live.running - {op.id for op in ops if op.status == "unknown" and live.equipped.get(op.id)}:
        return False
    later = any(max(op.due or 0, op.check_at or 0) > now for op in ops)
    return bool(later or run.crash or live.queued or live.running)
