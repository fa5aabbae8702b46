"""Reading a run, its draft and its large values from the store."""

import hashlib
from collections.abc import AsyncIterator, Collection, Iterable, Sequence

import msgspec
from msgspec import Raw

from perdure.core import events as e
from perdure.core import fold
from perdure.core.state import Outcome, RunState
from perdure.errors import NotFound, PerdureError, RunCancelled, RunFailed
from perdure.values import blobs, delta
from perdure.values.document import LINK_COST_BYTES
from perdure_storage.records import EventRow, RunRow, Stored
from perdure_storage.store import Store

PAGE_EVENTS = 1000
PRUNED = b"null"
"""What stands in place of a draft once the run's payloads have been pruned."""

_splices = msgspec.json.Decoder(list[delta.Splice]).decode


async def missing(store: Store, run_id: str) -> NotFound:
    if await store.is_tombstone(run_id):
        return NotFound(
            f"Run {run_id!r} has been deleted or pruned, and starting its id again runs nothing."
            " To use the id again, call delete(free_id=True) on this run."
        )
    return NotFound(
        f"There is no run {run_id!r} in this database. Check the id; it may also have been pruned or deleted."
    )


class Damaged(PerdureError):
    """One run's record cannot be read. Unlike a storage fault, waiting will not help."""

    def __init__(self, run_id: str | None, error: object) -> None:
        run = "this run" if run_id is None else f"run {run_id!r}"
        super().__init__(f"The record of {run} is damaged ({error}). Restore a backup, or delete the run.")


def restored(stored: Stored) -> RunState:
    try:
        return fold.restore(stored)
    except Exception as error:
        raise Damaged(stored.row.id, error) from error


async def stored(store: Store, run_id: str) -> Stored:
    if (found := await store.load(run_id)) is None:
        raise await missing(store, run_id)
    return found


async def load(store: Store, run_id: str) -> tuple[RunRow, RunState]:
    found = await stored(store, run_id)
    return found.row, restored(found)


async def pages(
    store: Store, run_id: str, after: int = 0, kinds: Collection[str] = (), until: int | None = None
) -> AsyncIterator[list[EventRow]]:
    """The events that are there now, a page at a time."""
    while page := await store.events(run_id, after, until, kinds, PAGE_EVENTS):
        yield page
        if len(page) < PAGE_EVENTS:
            return
        after = page[-1].seq


async def fetch(
    store: Store, packed: Iterable[Raw | bytes], large: dict[str, bytes] | None = None
) -> dict[str, bytes]:
    """The large values that these refer to. Given `large`, add to it those that it lacks."""
    large = {} if large is None else large
    if lacking := {sha256 for data in packed for sha256 in blobs.references(bytes(data))} - large.keys():
        found = await store.blobs(lacking)
        for sha256 in lacking:
            if hashlib.sha256(found.get(sha256, b"")).hexdigest() != sha256:
                raise Damaged(None, f"the large value {sha256[:12]} is missing or altered")
        large |= found
    return large


async def unpack(store: Store, packed: Raw | bytes, large: dict[str, bytes] | None = None) -> bytes:
    """`packed` with the large values that it refers to."""
    if not blobs.refers(data := bytes(packed)):
        return data
    return blobs.unpack(data, await fetch(store, [data], large))


async def document(
    store: Store, run_id: str, base: int, checkpoint: int, at_hand: Sequence[EventRow] = ()
) -> tuple[bytes, int]:
    """The draft at a checkpoint, and what it cost to load. `at_hand` are some of its events in a row."""
    if at_hand and at_hand[0].seq <= base and checkpoint <= at_hand[-1].seq:
        rows = [row for row in at_hand if base <= row.seq <= checkpoint and row.kind in e.CHECKPOINT_KINDS]
    else:
        rows = await store.events(run_id, base - 1, checkpoint, e.CHECKPOINT_KINDS)
    large = await fetch(store, (row.body for row in rows))
    built, cost = bytearray(), 0
    try:
        for row in rows:
            event = e.decode(row.kind, row.body)
            assert isinstance(event, e.Checkpoint)
            cost += rebuild(built, event, large)
    except (ValueError, TypeError) as error:
        raise Damaged(run_id, error) from error
    return bytes(built), cost


def rebuild(built: bytearray, checkpoint: e.Checkpoint, large: dict[str, bytes]) -> int:
    """Bring a draft up to the next checkpoint, and return the cost."""
    data = blobs.unpack(checkpoint.draft or checkpoint.delta, large)
    if checkpoint.draft:
        built[:] = data
        return len(data)
    delta.patch(built, _splices(data))
    return len(data) + LINK_COST_BYTES


def no_result(run_id: str, outcome: Outcome) -> RunFailed | RunCancelled:
    error = RunFailed if outcome.status == "failed" else RunCancelled
    return error(
        run_id,
        outcome.reason.code,
        outcome.reason.message,
        outcome.error.traceback if outcome.error else None,
    )
