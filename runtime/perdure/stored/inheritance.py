"""What a fork must know of its original, so that it repeats none of its writes.

A fork of a fork reads every original up the line, since the one in between may not have learnt of their
writes yet. A deleted original may have made writes that nobody knows of, so it is treated as one that may
still write.
"""

from perdure.core.operations import Inherited
from perdure.core.reports import Inherit
from perdure.core.state import RunState
from perdure.stored.ledger import Ledger
from perdure_storage.records import RunRow
from perdure_storage.store import Store


async def news(store: Store, fork: RunState) -> Inherit | None:
    """The writes after the fork's checkpoint, if an original has changed since they were last read."""
    if not (origin := fork.origin) or not origin.reuse:
        return None
    line = (await _line(store, fork.id))[1:]
    if (seq := sum(row.seq for row in line)) == origin.seq:
        return None
    known = {write.source: write for write in fork.inherited if write.foreign}
    inherited: dict[str, Inherited] = {}
    spent: set[str] = set()
    unsettled = accepted = False
    for row in line:
        original = await Ledger.read(store, row.id, row.seq)
        known = {source: write for source, write in known.items() if source not in original.compensated}
        writes = {write.source: write for write in _after(original, origin.checkpoint)}
        inherited = {source: write for source, write in writes.items() if source not in spent} | inherited
        inherited = {
            source: write for source, write in inherited.items() if source not in original.compensated
        }
        unsettled |= not accepted and (not original.run.ended or bool(original.uncertain()))
        if not (earlier := original.run.origin) or not earlier.reuse:
            break
        spent |= set(earlier.reused) - writes.keys()
        origin, accepted = earlier, accepted or earlier.accepted
    else:  # An original has been deleted, so keep what was already known of its writes.
        inherited, unsettled = known | inherited, unsettled or not accepted
    return Inherit(list(inherited.values()), seq, unsettled)


async def _line(store: Store, run_id: str | None) -> list[RunRow]:
    """A run, its original, and so on, while they exist. A newer run that reuses an id is no original."""
    line: list[RunRow] = []
    while run_id and (rows := await store.rows([run_id])) and not (line and rows[0].key >= line[-1].key):
        line += rows
        run_id = rows[0].origin
    return line


def _after(original: Ledger, checkpoint: int) -> list[Inherited]:
    # Include the writes that the original inherited and never reused, since they have happened too.
    return [
        *original.checkpoints[checkpoint].inherited,
        *map(Inherited.of, original.writes(after=checkpoint)),
        *(write for write in original.run.inherited if write.foreign),
    ]
