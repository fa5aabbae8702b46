"""The life of a call: when it may start, and what each way of ending means.

A write is `unknown` from any attempt that may have been applied until a success, a
reconcile or an operator says otherwise. Nothing here lets an unknown write start again
unless its destination removes duplicates.
"""

from perdure.core import budget, matcher, once, permits
from perdure.core import events as e
from perdure.core.fold import ONE_CALL
from perdure.core.live import Live
from perdure.core.messages import Late
from perdure.core.operations import CLIENT, MIN_STEP_SECONDS, Failure, Operation, Reason
from perdure.core.outputs import Outputs
from perdure.core.reports import Attempted, Equipped, ReconcileReport
from perdure.core.state import RunState
from perdure.core.status import held

MAX_FAILED_CHECKS = 3
_STILL_RUNNING = Failure("Interrupted", "the worker lost the run while it was making the call")
RESOLVE = "Find out whether it happened, then resolve({0}, result=...) or resolve({0}, applied=False)."


def wanted(run: RunState, live: Live, op: Operation) -> bool:
    """Whether the call should be attempted, once it is due."""
    id_ = op.intent.id
    if id_ not in live.equipped or id_ in live.running or op.stuck or waits_its_turn(run, op):
        return False
    if op.status == "unknown":
        return repeatable(run, op)
    entry = live.current(run)
    if op.status != "pending" or op.undecided or not entry or entry.ending or id_ not in entry.asks:
        return False
    if op.intent.gated and not op.request:
        return False
    return id_ not in run.dropped and not matcher.obstacle(run, entry, op.intent)


def waits_its_turn(run: RunState, op: Operation) -> bool:
    """Whether the call waits for a shared limit, or for another call that holds its business key."""
    return bool(run.permits or run.keys) and (run.waits_for_limit(op.id) or run.waits_for_key(op.id))


def repeatable(run: RunState, op: Operation) -> bool:
    """Whether an unknown outcome is settled by running again, rather than by reconciling."""
    return op.intent.effect == "idempotent" and not (op.exhausted or run.ended or run.cancelling)


def startable(run: RunState, live: Live, now: float) -> list[Operation]:
    if live.stopping or held(run):
        return []
    return [op for op in run.unfinished() if wanted(run, live, op) and (op.due or 0) <= now]


def dispatch(run: RunState, live: Live, now: float) -> Outputs:
    for op in startable(run, live, now):
        id_, name = op.id, op.intent.name
        if op.exhausted:
            last = f" The last ended with {op.error.type}: {op.error.message}." if op.error else ""
            message = f"{name} has used all {op.intent.attempts} of its attempts.{last} Redrive to try again."
            yield e.Stuck(id_, name, Reason("attempts_exhausted", message))
            return
        if live.equipped[id_] and not live.queued.get(id_):
            continue
        if not op.attempts and not op.intent.undoes and (why := budget.refusal(run, live, ONE_CALL, now)):
            yield e.RunParked(why)
            return
        if op.intent.once and op.status == "pending" and (standing := once.state(run, op)) != "held":
            yield from once.ask(run, op, "take") if standing != "asked" else ()
            continue
        if quota := live.quotas.get(id_):
            if not permits.has_permit(run, op):
                yield from permits.ask(run, id_, quota, harmless=op.intent.effect == "read")
                continue
            yield from permits.use(id_, op.attempts + 1)
        if op.streamed:
            yield e.Superseded(id_, name, op.attempts)
        yield e.Started(id_, name, op.attempts + 1)


def attempted(run: RunState, live: Live, report: Attempted, now: float) -> Outputs:
    op = run.journal.get(report.id)
    if op is None or op.attempts != report.attempt or op.status not in ("started", "unknown"):
        return
    id_, name, cut = op.id, op.intent.name, report.how in ("cut", "not_begun")
    if report.how == "returned":
        yield e.Succeeded(id_, name, report.result, report.error)
        return
    assert report.error
    due = now + report.backoff
    harmless = op.intent.effect == "read" or (report.how in ("not_applied", "not_begun") and not op.doubt)
    if not (harmless or report.how == "never_applied"):
        overdue = report.how == "overdue"
        yield e.Unknown(id_, name, report.error, due, now + op.intent.settle, cut, overdue, live.clock)
        if overdue:
            message = f"{name} has outlived its timeout and is still running. Its outcome will be recorded."
            yield e.Stuck(id_, name, Reason("overdue", message))
    elif cut:
        yield e.Deferred(id_, name, excused=True)
    elif report.retry and not op.exhausted:
        yield e.Deferred(id_, name, report.error, due, clock=live.clock)
    else:
        yield e.Failed(id_, name, report.error)


def lost(live: Live, op: Operation, now: float, *, certain: bool, running: bool, excused: bool) -> Outputs:
    """Record an attempt whose actor has gone, and so will never report its outcome.

    A read is tried again, and a write becomes unknown. `certain`: the process that made the attempt is known
    to have stopped. `running`: a thread of this process is still making it. `excused`: the attempt does not
    count against the tool's limit.
    """
    intent = op.intent
    error = Failure("Interrupted", "the process stopped before the outcome was recorded")
    if intent.effect == "read":
        yield e.Deferred(op.id, intent.name, error, excused=excused)
        return
    # A reconcile that finds nothing can be trusted only once the attempt is surely over.
    if certain and not running:
        believe_at = now + intent.settle
    elif intent.timeout is not None and not (op.overdue or running):
        believe_at = max(now, (op.started_at or now) + intent.timeout) + intent.settle
    else:
        believe_at = None
    yield e.Unknown(op.id, intent.name, error, believe_at=believe_at, excused=excused, clock=live.clock)


def reconciled(run: RunState, live: Live, report: ReconcileReport, now: float) -> Outputs:
    """Act on what a reconcile found. The write runs again only if it found nothing after `believe_at`."""
    op = run.journal.get(report.id)
    if op is None or op.status != "unknown" or op.attempts != report.attempt or report.cut:
        return
    id_, name = op.id, op.intent.name
    if report.found:
        yield e.Reconciled(id_, name, report.result, report.error)
    elif report.error:
        yield e.Checked(id_, name, now + 0.25 * 2**op.failed_checks, report.error)
        if op.failed_checks >= MAX_FAILED_CHECKS:
            why = f"its reconcile failed with {report.error.type}: {report.error.message}"
            yield e.Stuck(id_, name, unsettled(op, "reconcile_failed", why))
    elif op.believe_at is None:
        why = "its reconcile finds nothing, but the worker that sent it may be alive and it has no timeout"
        yield e.Stuck(id_, name, unsettled(op, "owner_may_live", why))
    elif report.settled != op.changed:
        yield e.Checked(id_, name, op.believe_at)
    elif live.clock and not op.settled_again and (op.clock and op.clock.process) != live.clock.process:
        # Another process set `believe_at`, so a jump of the clock since then cannot be measured. Wait
        # `settle` by our own. Only once, or workers that take turns would put it off for ever.
        seconds = now + op.intent.settle - op.believe_at
        yield e.Rescheduled(id_, name, seconds, live.clock, settling_again=True)
        yield e.Checked(id_, name, now + op.intent.settle)
    else:
        yield e.Deferred(id_, name, due=op.due, clock=op.clock)


def heard_late(run: RunState, news: Late) -> Outputs:
    """Record what the run's former owner says of a write: that it is still running, or how it ended."""
    op = run.journal.get(news.effect)
    if op is None or op.attempts != news.attempt or op.status not in ("pending", "unknown"):
        return
    if news.returned:
        yield e.Succeeded(op.id, op.intent.name, news.result, news.error)
    elif news.error:
        yield e.Unknown(op.id, op.intent.name, news.error, believe_at=news.at + op.intent.settle)
    elif op.believe_at is not None or op.status == "pending":
        yield e.Unknown(op.id, op.intent.name, _STILL_RUNNING)


def retime(run: RunState, live: Live, now: float) -> Outputs:
    """Keep each retry delay and `settle` as long as it was meant to be, whatever the system clock does."""
    for op in run.unfinished():
        if (then := op.clock) is None or op.status == "started":
            continue
        if then == CLIENT and live.clock != CLIENT:
            yield e.Rescheduled(op.id, op.intent.name, now - (op.ended_at or now), live.clock)
        elif live.clock and live.clock.process == then.process:
            step = live.clock.offset - then.offset
            if abs(step) >= MIN_STEP_SECONDS:
                yield e.Rescheduled(op.id, op.intent.name, step, live.clock)


def equipped(run: RunState, report: Equipped) -> Outputs:
    """Park an unknown write that this process has no code to settle, or unpark one for which it has."""
    op = run.journal.get(report.id)
    if op and op.status == "unknown" and op.stuck != report.lack:
        name = op.intent.name
        yield e.Stuck(op.id, name, report.lack) if report.lack else e.Reopened(op.id, name, doubt=True)


def unsettled(op: Operation, code: str, why: str) -> Reason:
    advice = RESOLVE.format(f"{op.id!r}, attempt={op.attempts}")
    cause = f" ({op.error.type}{op.error.message and ': '}{op.error.message[:200]})" if op.error else ""
    return Reason(code, f"The outcome of {op.intent} is unknown{cause}, and {why}. {advice}")
