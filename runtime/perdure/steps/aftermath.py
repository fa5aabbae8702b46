"""What a child that did not complete has left behind."""

import msgspec

from perdure.core.operations import Operation, Reason
from perdure.errors import NotFound
from perdure.steps import waits
from perdure.steps.port import Port
from perdure.stored.ledger import Ledger
from perdure.values.digest import digest
from perdure_storage.records import NO_LIMIT, Filter
from perdure_storage.store import Store

LOOK_AGAIN_SECONDS = 1.0


async def writes_of(port: Port, run_id: str) -> list[str]:
    """The writes of a run that has ended, of those spawned with it, and of their descendants.

    It waits until each has a known outcome. If there are any, a later visit that spawns the same agent parks
    as diverged, since the new child might repeat them.
    """
    spawn, run_ids = None, [run_id]
    for id_, group in port.run.broods.items():
        if id_ in port.run.journal and run_id in (ids := [*map(group.child, range(group.count))]):
            spawn, run_ids = id_, ids

    async def look() -> bytes:
        while True:
            writes = await port.use_store(lambda store: _writes(store, run_ids))
            if not (doubtful := [(owner, op) for owner, op in writes if not op.final]):
                return msgspec.json.encode([str(_as_sent(op)) for _, op in writes])
            for owner, op in doubtful:
                if op.stuck:
                    await port.give_up(_in_doubt(owner, op))
            await waits.sleep(port, LOOK_AGAIN_SECONDS)

    made = msgspec.json.decode(await port.remember("writes", digest(run_id), look), type=list[str])
    if made and spawn:
        port.partial_spawns.add(spawn)
    return made


async def _writes(store: Store, run_ids: list[str]) -> list[tuple[str, Operation]]:
    found = []
    for run_id in (family := list(run_ids)):
        try:
            ledger = await Ledger.read(store, run_id)
        except NotFound:
            continue
        found += [(run_id, op) for op in ledger.calls() if op.possibly_applied and not op.intent.undoes]
        family += [row.id for row in reversed(await store.runs(Filter(parent=run_id, limit=NO_LIMIT)))]
    return found


def _as_sent(op: Operation) -> object:
    return msgspec.structs.replace(op.intent, arguments=op.arguments)


def _in_doubt(run_id: str, op: Operation) -> Reason:
    message = (
        f"The descendant run {run_id!r} has ended, and the outcome of its {op.intent} is unknown."
        f" Resolve effect {op.id!r} in that run, then redrive this one."
    )
    return Reason("child_in_doubt", message)
