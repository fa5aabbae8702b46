"""What each command does to a run, or why it is refused.

These rules run twice: in the transaction that stores a command, so that its sender hears of
a refusal whether or not a worker is up, and again in the actor that reads it.
"""

from msgspec import Raw

from perdure.bounds import MAX_WAITING_SIGNALS
from perdure.core import budget, calls, once, permits, waits
from perdure.core import events as e
from perdure.core import messages as m
from perdure.core.operations import Decision, Failure, Reason
from perdure.core.outputs import Broadcast, Outputs, Send
from perdure.core.state import RunState
from perdure.core.status import Status, redrivable, status
from perdure.core.steers import STEER
from perdure.errors import Conflict, NotFound, RequestClosed, RunEnded

_REFUSALS = ("denied", "revoked")


def obey(run: RunState, command: m.Command) -> Outputs:
    match command:
        case m.Signal():
            yield e.SignalReceived(
                command.name,
                command.payload,
                command.sent,
                command.message_id,
                command.wants_reply,
                command.by,
            )
            if command.name == STEER and run.waiting:
                yield e.RunWoken()  # Only the step knows which of its waits give way.
        case m.Duplicate():
            yield e.SignalConflicted(command.name, command.message_id, command.by)
        case m.Late():
            yield from calls.heard_late(run, command)
        case m.Grant():
            yield from permits.heard(run, command)
        case m.KeyNews():
            yield from once.heard(run, command)
        case m.Decide():
            yield from _decide(run, command)
        case m.Ended():
            yield from _hear_of_end(run, command)
        case m.Watch():
            if run.outcome:
                yield Send(command.watcher, m.Ended(run.id, run.outcome))
            elif command.watcher not in run.watchers:
                yield e.RunWatched(command.watcher)
        case m.Dequeue() if run.queued:
            yield e.RunDequeued()
        case m.Pause():
            _require_unended(run)
            if not run.paused:
                yield e.RunPaused(command.by)
        case m.Resume() if run.paused or (run.interrupts and not run.resumed):
            yield e.RunResumed(command.by)
        case m.Cancel() if not run.ended and not run.cancelling:
            yield e.RunCancelling(command.reason, command.by)
        case m.Park() if not run.ended and run.hold != command.reason:
            yield e.RunParked(command.reason)
        case m.Crash():
            _require_unended(run)
            yield e.ActorCrashed(Failure("ActorKilled", "crash() was called"))
        case m.Interrupt():
            _require_unended(run)
            if run.rollback:
                raise Conflict(f"Run {run.id!r} is rolling back. Wait for that, or cancel it.")
            yield e.RunInterrupted(command.payload, command.by)
            yield from waits.withdraw_pending(run) if len(run.interrupts) == 1 else ()
        case m.Resolve():
            yield from _resolve(run, command)
        case m.Redrive():
            yield from _redrive(run, command)
        case m.RollBack():
            yield from _roll_back(run, command)
        case m.SetBudget() | m.Recheck():
            if isinstance(command, m.SetBudget):
                yield e.BudgetSet(command.budget, command.by)
                yield Broadcast(m.Recheck())
            if run.hold and run.hold.code == budget.CODE:
                yield e.RunUnparked()


def admit_signal(run: RunState, unread: int) -> None:
    """Raise if the run cannot take another signal. Once stored, it is recorded even if the run ends."""
    _require_unended(run)
    if unread + sum(map(len, run.signals.values())) >= MAX_WAITING_SIGNALS:
        raise Conflict(f"Run {run.id!r} has {MAX_WAITING_SIGNALS:,} signals waiting. Let it catch up.")


def judge(request_id: str, earlier: Decision, later: Decision) -> None:
    """Raise, unless the later decision on a closed request only repeats the earlier."""
    if earlier.verdict in ("expired", "withdrawn"):
        was = "has expired" if earlier.verdict == "expired" else "was withdrawn"
        raise RequestClosed(f"Request {request_id!r} {was}. See pending() for those that are open.")
    if earlier.verdict == "approved" and later.verdict == "revoked":
        raise RequestClosed(f"The call of request {request_id!r} has gone out. It is too late to revoke it.")
    same = (earlier.verdict, bytes(earlier.value)) == (later.verdict, bytes(later.value))
    if not same and not (earlier.verdict in _REFUSALS and later.verdict in _REFUSALS):
        how = " differently" if earlier.verdict == later.verdict else ""
        advice = " Use revoke() to take that back." if later.verdict == "denied" else ""
        who = earlier.by or "someone"
        raise Conflict(f"Request {request_id!r} was already {earlier.verdict}{how} by {who}.{advice}")


def _require_unended(run: RunState) -> None:
    if run.outcome and run.ended:
        raise RunEnded(f"Run {run.id!r} has ended: it is {run.outcome.status}.")


def _decide(run: RunState, command: m.Decide) -> Outputs:
    asked = (op for op in run.journal.values() if op.request and op.request.id == command.request)
    op = next(asked, None)
    if op is None or op.request is None:
        raise RequestClosed(
            f"Request {command.request!r} was withdrawn. See pending() for those that are open."
        )
    decision, earlier = command.decision, op.request.decision
    if earlier and not (decision.verdict == "revoked" and op.status == "pending" and not op.attempts):
        judge(command.request, earlier, decision)
        return
    if run.cancelling:
        raise RequestClosed(f"Run {run.id!r} is being cancelled, so it takes no more decisions.")
    yield e.Decided(op.id, op.intent.name, command.request, decision)
    if decision.verdict == "answered":
        yield e.Succeeded(op.id, op.intent.name, decision.value)
    elif decision.verdict in _REFUSALS:
        yield e.Failed(op.id, op.intent.name, Failure("ApprovalDenied", decision.note or ""))


def _hear_of_end(run: RunState, news: m.Ended) -> Outputs:
    if news.spawn is None:
        for op in run.unfinished():
            if op.intent.kind == "join" and op.intent.name == news.run_id:
                yield e.Succeeded(op.id, op.intent.name, Raw(e.encode(news.outcome)))
    elif group := run.broods.get(news.spawn):
        next_child = group.child(group.released) if group.released < group.count else None
        yield e.ChildEnded(news.spawn, news.run_id, news.outcome.status)
        if next_child and not run.ended:
            yield Send(next_child, m.Dequeue())


def _resolve(run: RunState, command: m.Resolve) -> Outputs:
    op = run.journal.get(command.effect)
    if op is None or op.intent.kind != "effect":
        raise NotFound(f"Run {run.id!r} has no effect {command.effect!r}. See effects() for its ids.")
    if command.attempt not in (None, op.attempts):
        raise Conflict(
            f"Effect {op.id!r} is at attempt {op.attempts}, and you are resolving attempt"
            f" {command.attempt}. Find out what became of attempt {op.attempts}, and resolve that."
        )
    unusable = op.status == "succeeded" and op.id in run.escaped and bool(command.result)
    if not (op.status == "unknown" or op.stuck or unusable):
        raise Conflict(f"Effect {op.id!r} is {op.status}. Only an unknown outcome can be resolved.")
    if command.result:
        yield e.Resolved(op.id, op.intent.name, command.result, by=command.by)
    elif op.overdue:
        raise Conflict(
            f"Effect {op.id!r} is still running in its thread, so it may yet be applied. Wait for it."
        )
    else:
        yield e.Reopened(op.id, op.intent.name, by=command.by)


def _redrive(run: RunState, command: m.Redrive) -> Outputs:
    if not redrivable(run):
        raise Conflict(f"Run {run.id!r} is {status(run)[0]}. Only a failed or parked run can be redriven.")
    escaped = [run.journal[id_] for id_ in run.escaped if id_ in run.journal]
    yield e.RunRedriven(command.accept_divergence, command.by)
    for op in escaped:
        if op.status == "failed" and op.attempts:
            yield e.Reopened(op.id, op.intent.name)
        elif not op.possibly_applied:
            yield from waits.withdraw(op)  # So that it is asked anew, with a new request or deadline.
    for op in run.unfinished():
        if (op.stuck or (op.exhausted and op.status != "started")) and not op.overdue:
            yield e.Reopened(op.id, op.intent.name, doubt=op.doubt)


def _roll_back(run: RunState, command: m.RollBack) -> Outputs:
    if doubtful := [op for op in run.unfinished() if op.possibly_applied]:
        op = doubtful[0]
        raise Conflict(
            f"The outcome of {op.intent} is not known. Resolve effect {op.id!r} before a rollback."
        )
    if run.rollback and run.rollback.to == command.to:
        return
    if run.rollback or status(run)[0] == Status.RUNNING:
        raise Conflict(f"Run {run.id!r} is running. Pause or cancel it before a rollback.")
    yield e.RollbackStarted(command.to, command.by)
    yield from waits.withdraw_pending(run)
    for group in run.broods.values():
        if group.attached and group.spawned > command.to:
            yield from waits.cancel_children(group, Reason("rolled_back", "Its parent was rolled back."))
