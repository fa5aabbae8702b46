"""Matches what a step asks for with what the journal holds.

An ask is answered from its recorded operation, reuses an inherited write, or opens a new
operation. A new write waits while the step still owes an earlier one, because it might be
that same write with other arguments.
"""

from collections.abc import Iterator

from msgspec import Raw

from perdure.core import events as e
from perdure.core import once, steers, waits
from perdure.core.live import Ask, Entry
from perdure.core.messages import Ended, Watch
from perdure.core.operations import REPEATED, Inherited, Intent, Operation, Reason
from perdure.core.outputs import CancelFamily, Create, Outputs, Send
from perdure.core.state import Outcome, RunState


def owed(run: RunState) -> set[str]:
    """The writes that an entry begun now must ask for again."""
    scope = "on_interrupt" if run.interrupts else "step"
    writes = {op.id for op in run.journal.values() if op.possibly_applied and op.intent.scope == scope}
    return writes.difference(run.waived)


def match(run: RunState, entry: Entry, ask: Ask, now: float) -> Outputs:
    intent = ask.intent
    if intent.id in run.dropped:
        return
    op = run.journal.get(intent.id)
    if op and op.status == "pending" and not op.attempts and op.intent.digest != intent.digest:
        yield from waits.withdraw(op)  # A keyed call, asked again with other arguments.
    elif op and steers.overtakes(run, ask):
        yield from steers.withdraw(run, ask)
        return
    elif op:
        if ask.amends and not (op.final or op.attempts) and op.intent.arguments != intent.arguments:
            yield e.Amended(op.id, intent.name, intent.arguments)
        if outdated(run, entry, ask, op):
            yield _record(ask) if intent.kind == "value" else e.Reopened(op.id, intent.name)
        elif op.intent.gated and op.status == "pending" and not op.request:
            yield from _request_if_free(run, ask, op, now)
        return
    if intent.effect == "read":
        yield from _open(run, ask, now)
    elif run.inherited and (write := next((w for w in _inheritance(run, intent) if w.serves(intent)), None)):
        yield e.Reused(intent.id, intent.name, intent, write.result, write.error, write.source)
    elif not obstacle(run, entry, intent):
        yield from _open(run, ask, now)


def outdated(run: RunState, entry: Entry, ask: Ask, op: Operation) -> bool:
    """Whether a recorded read must be made again before the step sees it."""
    if ask.fresh == "no" or not op.final or (op.request and not op.attempts):
        return False
    if op.changed > (run.fresh_after or entry.since):
        return False
    return ask.fresh == "always" or not (run.last_write > op.changed or ask.successor in run.journal)


def obstacle(run: RunState, entry: Entry, intent: Intent) -> str | None:
    """Why this write may not go out yet."""
    if intent.effect == "read" or intent.scope == "rollback":
        return None
    if entry.owed and intent.scope in REPEATED:
        return _unclaimed(run, entry)
    if run.inherited and (rival := next((w for w in _inheritance(run, intent) if w.forbids(intent)), None)):
        how = (
            "was spawned before, did not complete and may have written"
            if rival.partial
            else "was written before"
        )
        return f"{rival.shown} {how}"
    if (origin := run.origin) and origin.reuse and origin.unsettled and not origin.accepted:
        return f"the original run {origin.run_id!r} may still write, or some of its history has been deleted"
    return None


def divergence(run: RunState, entry: Entry) -> Reason | None:
    """Why the step, having returned or stalled, has left the path that it took before."""
    problem = None
    if entry.in_step and entry.owed:
        problem = f"{_unclaimed(run, entry)}."
    elif entry.in_step and not run.interrupts and (forgotten := _forgotten_approval(run, entry)):
        problem = f"{forgotten.intent} was approved, and the step no longer asks for it."
    for ask in entry.asks.values():
        op = run.journal.get(ask.intent.id)
        if (op is None or op.status == "pending") and (why := obstacle(run, entry, ask.intent)):
            problem = f"It asks for {ask.intent}, but {why}."
            break
    if problem is None:
        return None
    advice = (
        "No new write has gone out. To go on regardless, and send whatever it now asks for besides the"
        " earlier writes, use redrive(accept_divergence=True)."
    )
    return Reason("diverged", f"Step {run.step!r} has diverged. {problem} {advice}")


def _forgotten_approval(run: RunState, entry: Entry) -> Operation | None:
    """An approved call that the step has left out for no visible reason, as after a change of its code.

    It has a reason if it has looked at the world again, or has asked for another call of that tool instead.
    """
    for op in run.unfinished():
        if not op.request or op.undecided or op.status != "pending" or op.id in entry.claimed:
            continue
        if op.id in run.dropped or op.id in run.waived or op.intent.scope != "step":
            continue
        new = (other for other in run.journal.values() if other.opened > entry.since)
        replaced = any(other.intent.name == op.intent.name for other in new)
        if not (replaced or entry.saw_news):
            return op
    return None


def _unclaimed(run: RunState, entry: Entry) -> str:
    ops = [op for op in run.journal.values() if op.id in entry.owed]
    shown = ", ".join(str(op.intent) for op in ops[:3]) + (f" and {len(ops) - 3} more" if ops[3:] else "")
    return f"{shown} went out earlier and has not been asked for again"


def _inheritance(run: RunState, intent: Intent) -> Iterator[Inherited]:
    for write in run.inherited if intent.scope != "rollback" else ():
        alike = write.name == intent.name and write.kind == intent.kind
        if alike and (write.foreign or (intent.scope == "step" and write.step in (None, run.step))):
            yield write


def _record(ask: Ask) -> e.Recorded:
    return (e.Emitted if ask.emits else e.Recorded)(ask.intent.id, ask.intent.name, ask.intent, ask.result)


def _open(run: RunState, ask: Ask, now: float) -> Outputs:
    intent = ask.intent
    id_, name = intent.id, intent.name
    due = ask.until if ask.timeout is None else now + ask.timeout
    if steers.overtakes(run, ask):
        yield from steers.withdraw(run, ask)
    elif intent.kind == "value":
        yield _record(ask)
        if ask.memory:
            yield ask.memory
    elif intent.kind == "reply":
        yield from _reply(run, ask)
    elif ask.group:
        yield e.Spawned(id_, name, intent, Raw(e.encode(ask.group.name)), brood=ask.group)
        yield Create(ask.children)
    elif intent.gated:
        yield e.Opened(id_, name, intent)
        yield from _request_if_free(run, ask, run.journal[id_], now)
    elif ask.schema:
        yield e.Opened(id_, name, intent)
        yield _request(run, ask, now)
    else:
        yield e.Opened(id_, name, intent, due)
        if ask.drain:
            yield e.Succeeded(id_, name, signals=waits.available(run, intent.accepts, None))
        elif intent.kind == "join" and ask.result:
            yield e.Succeeded(id_, name, ask.result)
        elif intent.kind == "join":
            gone = Outcome("failed", Reason("deleted", "It has been deleted."), ("", 0))
            yield Send(name, Watch(run.id), bounce=Ended(name, gone))
            if ask.cancels:
                yield CancelFamily([name], Reason("abandoned", "Its parent's turn was stopped."))


def _request(run: RunState, ask: Ask, now: float) -> e.Requested:
    id_, expires_at = ask.intent.id, ask.until if ask.timeout is None else now + ask.timeout
    return e.Requested(
        id_, ask.intent.name, f"{id_[:20]}-{run.seq + 1}", expires_at, ask.schema, ask.approvers
    )


def _request_if_free(run: RunState, ask: Ask, op: Operation, now: float) -> Outputs:
    """Nobody is asked to approve a write that has been made, or is being made, for the same business key."""
    if (standing := once.state(run, op)) is None:
        yield from once.ask(run, op, "look")
    elif standing == "free":
        yield _request(run, ask, now)


def _reply(run: RunState, ask: Ask) -> Outputs:
    waiting = dict(run.unanswered)
    yield e.Recorded(ask.intent.id, ask.intent.name, ask.intent)
    if ask.rejection:
        for seq in (ask.reply_to or list(waiting))[:1]:
            yield e.SignalRejected(seq, waiting.get(seq), error=ask.rejection)
        return
    found = [seq for seq in ask.reply_to if seq in waiting]
    if not found and ask.or_latest:
        # A branch that receives signals of its own must not answer those that other branches received.
        found = [seq for seq in waiting if not (ask.reply_to and seq in run.wants_reply)]
    if found:
        yield e.SignalReplied(found[0], waiting[found[0]], ask.result)
