"""Settling waits: signals reach receives, children reach gathers, and deadlines pass."""

from msgspec import Raw

from perdure.core import events as e
from perdure.core.operations import Decision, Failure, Operation, Reason
from perdure.core.outputs import CancelFamily, Outputs
from perdure.core.reports import Dropped
from perdure.core.state import ChildGroup, RunState

EAGER = "first_failure"
"""The name of a gather that ends at the first child that does not complete."""


def settle(run: RunState, now: float) -> Outputs:
    """End each wait that can end. Signals are checked before deadlines, so one stored in time always wins."""
    for op in run.unfinished():
        if op.status != "pending":
            continue
        id_, name, kind = op.id, op.intent.name, op.intent.kind
        if kind == "receive" and (signals := available(run, op.intent.accepts, 1)):
            yield e.Succeeded(id_, name, signals=signals)
        elif kind == "gather":
            yield from _gather(run, op)
        elif (when := deadline(run, op)) is None or now < when:
            continue
        elif op.request and not op.attempts:
            yield e.Decided(id_, name, op.request.id, Decision("expired"))
            yield e.Failed(id_, name, Failure("ApprovalExpired" if kind == "effect" else "TimeoutError", ""))
        elif kind == "effect":
            yield e.RunWoken()
        elif kind == "timer":
            yield e.Succeeded(id_, name)
        else:
            yield e.Failed(id_, name, Failure("TimeoutError", ""))


def deadline(run: RunState, op: Operation) -> float | None:
    """When `settle` has something to do for a pending operation."""
    if op.request and not op.attempts:
        return op.request.expires_at
    if op.intent.kind != "effect":
        return op.due
    if not (run.waiting and op.id in run.awaited):
        return None
    return None if run.waits_for_limit(op.id) or run.waits_for_key(op.id) else op.due


def available(run: RunState, names: tuple[str, ...], limit: int | None) -> list[tuple[str, int]]:
    """The oldest unreserved signals of these names."""
    found = [(name, seq) for name in names for seq in run.signals.get(name, [])[:limit]]
    return sorted(found, key=lambda signal: signal[1])[:limit]


def withdraw(op: Operation) -> Outputs:
    """Forget an operation that changed nothing, and free its request and its signals."""
    request = op.request
    if request and op.status == "pending" and not op.attempts:
        yield e.Decided(op.id, op.intent.name, request.id, Decision("withdrawn"))
    yield e.Withdrawn(op.id, op.intent.name)


def drop(run: RunState, dropped: Dropped) -> Outputs:
    """Record that the step has stopped waiting for an operation.

    A wait is withdrawn at once, so that it cannot take a signal from the next receive. A call stays in the
    journal, because its outcome must still be recorded.
    """
    op = run.journal.get(dropped.id)
    is_call = op is not None and op.intent.kind not in ("receive", "timer", "question", "join")
    if dropped.id not in run.dropped and not (op and is_call and op.final):
        yield e.Dropped(dropped.id, op.intent.name if op else dropped.name)
    if op and not is_call:
        yield from withdraw(op)


def withdraw_pending(run: RunState) -> Outputs:
    for op in run.unfinished():
        if op.status == "pending":
            yield from withdraw(op)


def cancel_children(group: ChildGroup, reason: Reason) -> Outputs:
    if group.ended < group.count:
        yield CancelFamily([group.child(index) for index in range(group.count)], reason)


def _gather(run: RunState, op: Operation) -> Outputs:
    group = run.broods.get(op.intent.accepts[0])
    if group and group.failed and op.intent.name == EAGER:
        yield e.Succeeded(op.id, op.intent.name, result=Raw(e.encode(group.failed)))
        yield from cancel_children(
            group, Reason("sibling_failed", f"Its sibling {group.failed!r} did not complete.")
        )
    elif not group or group.ended == group.count:
        yield e.Succeeded(op.id, op.intent.name)
