"""A rollback is a visit of a built-in step, so the ledger makes it as safe under a kill as any other."""

import contextlib

import msgspec

from perdure.agents.registry import IncompatibleCode
from perdure.agents.toolbox import ToolCode, Undo
from perdure.core import events as e
from perdure.core.live import Ask, Moved
from perdure.core.operations import NULL, Inherited, Operation
from perdure.core.reports import Fitted
from perdure.errors import InvalidValue
from perdure.steps import calls, finding
from perdure.steps.port import Port
from perdure.steps.rehearsal import Enter
from perdure.stored import reading
from perdure.stored.ledger import Ledger


async def roll_back(port: Port, enter: Enter) -> Moved:
    """Undo the writes made after the checkpoint, newest first, then go back to it."""
    run, port.scope = port.run, "rollback"
    assert run.rollback
    to = run.rollback.to
    ledger = await port.use_store(lambda store: Ledger.read(store, run.id))
    target = ledger.checkpoints[to]
    writes = sorted(ledger.writes(after=to), key=lambda op: op.changed)
    own = [op for op in writes if op.intent.kind == "effect" and op.intent.findable and not op.source]
    tools = await port.use_store(lambda _: finding.in_history(port.services, enter, run, own))
    for op in own:
        if op.id not in tools:
            code, why = finding.lack(op)
            raise IncompatibleCode(code, f"Cannot undo {op.intent}: {why}.")
    plan = [(op, tools[op.id].compensation if op.id in tools else None) for op in writes]
    if run.hold:
        await port.tell(Fitted(run.version, run.step, {}))
    for op, undo in reversed(plan):
        if undo:
            await _compensate(port, op, undo)
    # What could not be undone has still happened, so a step that asks for it again gets its result.
    undone = ledger.compensated | {op.id for op, undo in plan if undo}
    # But the result of another call with the same business key is asked for anew, since that may be undone.
    stands = [op for op, undo in plan if not undo and not (op.intent.once and op.source)]
    kept = [*target.inherited, *(_kept(ledger, op) for op in stands)]
    remaining = {write.source: write for write in kept if write.source not in undone and not write.foreign}
    stored, _ = await port.use_store(lambda store: reading.document(store, run.id, target.base, to))
    checkpoint = e.RollbackCompleted(
        run.step,
        target.next,
        carried=[*remaining.values()],
        to=to,
        version=target.version,
        draft=port.pack(stored),
    )
    return Moved(checkpoint, pause=True)


def _kept(ledger: Ledger, op: Operation) -> Inherited:
    group = ledger.child_groups.get(op.source or op.id)
    return Inherited.of(op, partial=bool(group and group.cut_short))


async def _compensate(port: Port, op: Operation, undo: ToolCode) -> None:
    arguments = msgspec.Raw(e.encode(Undo(op.result or NULL, op.arguments)))
    intent = undo.intent(port.id_of("rollback", op.id), op.id, arguments, "rollback", op.id)
    done = await port.perform(Ask(intent), undo)
    with contextlib.suppress(InvalidValue):  # Nobody needs its result.
        await calls.result(port, undo, done)
